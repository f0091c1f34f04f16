"""The demo's worker: `pool-stream run` as a process of its own, guarded like a server."""

import sys
from importlib.resources import files
from pathlib import Path
from string import Template

from pool_stream.demo.servers.cache import Progress
from pool_stream.demo.servers.process import HOST, LocalServer


class LocalWorker(LocalServer):
    title = "Worker"

    def __init__(self, kafka: str, redis: str, progress: Progress) -> None:
        super().__init__(progress)
        self.http = f"{HOST}:{self.reserve_port()}"
        self.config_path = self.folder / "pool-stream.yaml"
        template = Template((files("pool_stream.demo") / "pool-stream.yaml").read_text(encoding="utf-8"))
        self.config_path.write_text(template.substitute(kafka=kafka, redis=redis, http=self.http), encoding="utf-8")

    def _prepare(self) -> list[str | Path]:
        return [sys.executable, "-m", "pool_stream", "run", "-c", self.config_path, "--worker-id", "demo"]

    def _is_ready(self) -> bool:
        return b"owned pools changed" in self.log.read_bytes()
