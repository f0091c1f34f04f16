"""A Redis or Valkey server."""

import re
from collections.abc import Mapping
from pathlib import Path

from pool_stream.demo.servers.cache import Progress, quiet
from pool_stream.demo.servers.process import HOST, LocalServer
from pool_stream.demo.servers.programs import Flavor, redis_server

READY = re.compile(rb"Ready to accept connections|Sentinel ID is")


class LocalRedis(LocalServer):
    """`config` holds lines of redis.conf, as directive and arguments, and can be changed until the first start.

    Nothing is saved unless `config` or a `SAVE` asks for it; a start loads `data / "dump.rdb"` if it is there.
    """

    title = "Redis"

    def __init__(
        self,
        config: Mapping[str, object] | None = None,
        *,
        flavor: Flavor | None = None,
        sentinel: bool = False,
        progress: Progress = quiet,
    ) -> None:
        super().__init__(progress)
        self.port = self.reserve_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"redis://{self.address}/0"
        self.data = self.folder / "data"
        self.data.mkdir()
        self.config = {"bind": HOST, "port": self.port, "dir": self.data.name, "save": '""', **(config or {})}
        self._flavor = flavor
        self._options = ["--sentinel"] if sentinel else []

    def _prepare(self) -> list[str | Path]:
        file = self.folder / "redis.conf"
        if not file.exists():  # Sentinel keeps its state, and each node's role, by rewriting this file.
            file.write_text("".join(f"{key} {value}\n" for key, value in self.config.items()))
        return [redis_server(self._flavor, self._progress), file, *self._options]

    def _is_ready(self) -> bool:
        # The port opens before the data is loaded, and may ask for TLS or a password; the log is always readable.
        return READY.search(self.log.read_bytes()) is not None
