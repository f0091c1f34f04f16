"""Real Kafka and Redis on this machine, with no manual set-up."""

from pool_stream.demo.servers.broker import LocalKafka
from pool_stream.demo.servers.store import LocalRedis

__all__ = ["LocalKafka", "LocalRedis"]
