# The Compose stack's rules. Edit them while it runs. The defaults are for commands on the host.
kafka:
  bootstrap.servers: ${KAFKA_BOOTSTRAP_SERVERS:-127.0.0.1:9092}
redis:
  url: ${REDIS_URL:-redis://127.0.0.1:6379/0}

pools:
  video:
    labels: {risk: 0, views: 0, reports: 0, trusted_flagger: false}
    score: (risk + 0.1 * reports) * (10 + views)
    must_review: trusted_flagger
    capacity: 5000
    queues:
      main: {}
