apiVersion: 1
providers:
  - name: pool-stream
    options: {path: /etc/grafana/dashboards}
