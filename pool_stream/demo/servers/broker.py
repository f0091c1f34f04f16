"""A one-node Apache Kafka cluster."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from pool_stream.demo.servers.cache import Progress, quiet
from pool_stream.demo.servers.process import HOST, LocalServer
from pool_stream.demo.servers.programs import JAVA, kafka_jars

CLUSTER_ID = "pool-stream-local-nodA"
FAST_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]

ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "auto.create.topics.enable": "false",
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    # A start waits for some heartbeats and, after a kill, for the old session to run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
}


class LocalKafka(LocalServer):
    """`properties` are laid over the defaults, and can be changed until the next start.

    `format_options` go to `kafka-storage format`.
    `fast_start` trades top speed for a start that is some seconds sooner, so benchmarks turn it off.
    """

    title = "Kafka"

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        *,
        fast_start: bool = True,
        format_options: Sequence[str] = (),
        progress: Progress = quiet,
    ) -> None:
        super().__init__(progress)
        self.port = self.reserve_port()
        self.bootstrap = f"{HOST}:{self.port}"
        self.data = self.folder / "data"
        controller = f"{HOST}:{self.reserve_port()}"
        self.properties = {
            **ONE_NODE,
            "listeners": f"PLAINTEXT://{HOST}:{self.port},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.bootstrap}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.data.name,
            **(properties or {}),
        }
        self._java_options = ["-Xmx1g", "-XX:-UsePerfData", *(FAST_START if fast_start else [])]
        self._format_options = format_options

    def add_listener(self, name: str, protocol: str, *, advertised_port: int | None = None) -> int:
        """Listen on one more port from the next start, and return it. `advertised_port` is that of a proxy for it."""
        port = self.reserve_port()
        additions = {
            "listeners": f"{name}://{HOST}:{port}",
            "advertised.listeners": f"{name}://{HOST}:{advertised_port or port}",
            "listener.security.protocol.map": f"{name}:{protocol}",
        }
        for key, addition in additions.items():
            self.properties[key] = f"{self.properties[key]},{addition}"
        return port

    def _prepare(self) -> list[str | Path]:
        java: list[str | Path] = [JAVA.find(self._progress), *self._java_options, f"-Djava.io.tmpdir={self.folder}"]
        java += ["-cp", kafka_jars(self._progress) / "*"]
        file = self.folder / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        if not self.data.exists():
            self._run([*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", file, *self._format_options])
        return [*java, "kafka.Kafka", file]

    def _is_ready(self) -> bool:
        # The broker opens its port as the last step of its start.
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((HOST, self.port)) == 0
