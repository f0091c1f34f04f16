# A whole deployment on one machine, to try things out: one broker, no logins, every port on loopback.
# docker compose -f deploy/compose.yaml up --build
name: pool-stream

x-worker: &worker
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s
  # The folder, because a mounted file would miss an editor's replacing it, and so the reload.
  volumes: ["./compose:/etc/pool-stream:ro"]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-addresses: &addresses
  KAFKA_BOOTSTRAP_SERVERS: kafka:19092
  REDIS_URL: redis://redis:6379/0

services:
  kafka:
    image: apache/kafka:4.3.2
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  redis:
    image: redis:7.4
    # No persistence: workers rebuild it from Kafka.
    command: [redis-server, --save, "", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:9464:9464"]
    environment: {<<: *addresses, POOL_STREAM_WORKER_ID: worker-1}

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:9465:9464"]
    environment: {<<: *addresses, POOL_STREAM_WORKER_ID: worker-2}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pool-stream.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/pool-stream.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/pool-stream.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/pool-stream.json:ro

volumes:
  kafka:
