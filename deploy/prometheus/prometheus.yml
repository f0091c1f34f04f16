global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: pool-stream  # one job for each deployment: the alerts and the dashboard group by it
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
