"""A real Prometheus scrapes two workers, and answers the queries of the dashboard, the alerts and the docs."""

import json
import re
import shutil
from urllib.parse import urlencode

from confluent_kafka.admin import AdminClient, NewPartitions

from pool_stream.demo.servers.cache import quiet
from pool_stream.demo.servers.process import HOST, LocalServer
from tests.support import manual
from tests.support.deployment import pool, recall
from tests.support.http import Served, fetch
from tests.support.waiting import wait_for

DEPLOY = manual.ROOT / "deploy"
PARTITIONS = 24  # more than all the other topics have, so that each worker gets some


class Prometheus(LocalServer):
    """With the configuration in deploy/, but for the addresses and the intervals."""

    title = "Prometheus"

    def __init__(self, targets):
        super().__init__(quiet)
        self._targets, self._address = targets, f"{HOST}:{self.reserve_port()}"

    def _prepare(self):
        assert shutil.which("prometheus"), "install Prometheus (Debian and Homebrew: prometheus)"
        shutil.copy(DEPLOY / "prometheus/alerts.yml", self.folder)
        settings = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "2s")
        (self.folder / "prometheus.yml").write_text(re.sub(r"targets: .*", f"targets: {self._targets}", settings))
        options = {"config.file": "prometheus.yml", "storage.tsdb.path": "data", "web.listen-address": self._address}
        return ["prometheus", *(f"--{name}={value}" for name, value in options.items())]

    def _is_ready(self):
        return b"ready to receive web requests" in self.log.read_bytes()

    def api(self, path, **query):
        status, text = fetch(f"http://{self._address}/api/v1/{path}?{urlencode(query)}")
        assert status == 200, text
        return json.loads(text)["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def sum(self, selector):
        return sum(float(series["value"][1]) for series in self.query(f"sum(pool_stream_{selector})"))


def dashboard_queries():
    """With the labels that each one's legend needs."""
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel.get("targets", ())):
        expression = target["expr"].replace("$job", "pool-stream").replace("$pool", ".+")
        yield expression.replace("$__rate_interval", "1m"), set(re.findall(r"{{(\w+)}}", target["legendFormat"]))


def test_its_sums_are_the_topics_counts_and_every_query_finds_data(deployment):
    rules = pool(capacity=50, paused=True)
    fair = {"labels": {"risk": 0, "author": ""}, "fairness": {"by": "author", "limit": 1}}
    deployment.configure({"video": rules, "audio": rules | fair})
    admin = AdminClient({"bootstrap.servers": deployment.bootstrap})
    admin.create_partitions([NewPartitions(deployment.recalls, PARTITIONS)])[deployment.recalls].result(60)
    wait_for(lambda: deployment.cluster.layout().topics[deployment.recalls].partitions == PARTITIONS, "the partitions")
    workers = [Served(deployment), Served(deployment)]
    with Prometheus([worker.address for worker in workers]) as prometheus:
        partitions = "count by (instance) (pool_stream_consumer_lag_offsets{role='recalls'})"
        wait_for(lambda: len(prometheus.query(partitions)) == 2, "both workers to have partitions")
        for partition in range(PARTITIONS):
            numbers = range(partition, 400, PARTITIONS)
            recalls = [recall(n, n, name, labels={"author": "a"}) for n in numbers for name in ("video", "audio")]
            deployment.send(recalls, partition=partition)
        deployment.send([b"{"] * 4, partition=None)
        wait_for(lambda: len(deployment.drops()) == len(deployment.drops("audio")) == 350, "the evictions")
        deployment.change(paused=False)
        deployment.review(deployment.wait_for_dispatches(50))

        deployment.checkpoint()

        counts = {
            "recalls_total": len(deployment.messages(deployment.recalls)) - 4,
            "dispatches_total": len(deployment.dispatches()),
            "drops_total": len(deployment.drops()) + len(deployment.drops("audio")),
            "dead_letters_total": len(wait_for(deployment.dead_letters, "the dead letters")),
            "outcomes_total{result='reviewed'}": 50,
            "pool_items": 50,
        }
        assert list(counts.values()) == [800, 50, 700, 4, 50, 50]
        wait_for(lambda: {name: prometheus.sum(name) for name in counts} == counts, "Prometheus's sums")

        promql = [block for name in ("metrics", "runbook") for block in manual.blocks(manual.page(name), "promql")]
        documented = [(line, set()) for block in promql for line in block.splitlines()]
        for expression, legend in [*dashboard_queries(), *documented]:
            found = wait_for(lambda expression=expression: prometheus.query(expression), f"data for {expression}")
            assert legend <= found[0]["metric"].keys(), expression
        (group,) = prometheus.api("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        assert [rule["name"] for rule in group["rules"] if rule["state"] == "firing"] == []
