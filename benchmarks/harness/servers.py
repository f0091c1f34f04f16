"""The Kafka and Redis that a benchmark runs on."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import redis
from confluent_kafka.admin import AdminClient

from benchmarks.harness.checks import require
from pool_stream.demo.servers import LocalKafka, LocalRedis

VARIABLES = ("POOL_STREAM_TEST_KAFKA", "POOL_STREAM_TEST_REDIS")


def connect(url):
    return redis.Redis.from_url(url, protocol=2, socket_timeout=120)


def cpu_s(node):
    info = node.info("cpu")
    return info["used_cpu_user"] + info["used_cpu_sys"]


@dataclass(frozen=True)
class Servers:
    bootstrap: str
    admin: AdminClient
    redis_url: str
    nodes: list[redis.Redis]

    def with_redis(self, url, *node_urls):
        return replace(self, redis_url=url, nodes=[connect(node_url) for node_url in node_urls or [url]])

    def redis_cpu_s(self):
        return sum(map(cpu_s, self.nodes))

    def redis_bytes(self):
        return sum(node.info("memory")["used_memory"] for node in self.nodes)

    def redis_version(self):
        info = self.nodes[0].info("server")
        return f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"


@contextmanager
def start_servers(flavor=None, existing=False, own_redis=False):
    with ExitStack() as stack:
        bootstrap, url = map(os.environ.get, VARIABLES) if existing else (None, None)
        require(bootstrap or url or not existing, f"--existing-servers needs {' or '.join(VARIABLES)}; set one")
        if not bootstrap:
            bootstrap = stack.enter_context(LocalKafka({"log.segment.delete.delay.ms": 0}, fast_start=False)).bootstrap
        if flavor or not url or own_redis:
            url = stack.enter_context(LocalRedis(flavor=flavor)).url
        yield Servers(bootstrap, AdminClient({"bootstrap.servers": bootstrap, "log_level": 0}), url, [connect(url)])
