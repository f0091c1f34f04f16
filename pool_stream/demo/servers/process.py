"""A server process, with its ports and its folder, none of which outlives the process that asked for it."""

import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from pool_stream.demo.servers.cache import Progress
from pool_stream.domain.errors import PoolStreamError

HOST = "127.0.0.1"
START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 30
POLL_S = 0.02
LOG_TAIL_LINES = 12
LOG_LINE_CHARS = 300

# The guard reads the server's current pid from a pipe, and cleans up when the pipe ends. That happens however its
# owner dies, so no signal handler is needed, and, unlike with PDEATHSIG, any thread may start a server.
GUARD = """
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then kill -9 "$pid"; fi
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"""


class LocalServer(ABC):
    """`with` starts the server and in the end removes it. In between, its ports and data survive `stop` and `kill`."""

    title: str

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()
        self.folder = Path(tempfile.mkdtemp(prefix=f"pool-stream-{self.title.lower()}-"))
        self.log = self.folder / "server.log"
        self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._guard = self._cleanup.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", GUARD, "pool-stream-guard", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        )
        self._cleanup.callback(self._guard.kill)
        self._cleanup.callback(self.kill)

    @abstractmethod
    def _prepare(self) -> list[str | Path]:
        """Find the program, set up the folder, and return the command that runs the server."""

    @abstractmethod
    def _is_ready(self) -> bool: ...

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        if self._process is None:
            raise PoolStreamError(f"{self.title} is not running: start it first")
        return self._process.pid

    def reserve_port(self) -> int:
        """A free port. On Linux it stays bound, so that nothing else is given it while the server is down."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.bind((HOST, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        return port

    def start(self) -> None:
        """Return once the server takes requests. Does nothing if it is running."""
        if self._process is not None and self._process.poll() is None:
            return
        command = self._prepare()
        self._progress(f"Starting {self.title}")
        process = self._spawn(command)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(POLL_S)

    def check_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            raise self._failure("has stopped")

    def stop(self) -> None:
        """Shut down cleanly, or by force if that takes too long."""
        if self._process is not None:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            self._finish(STOP_TIMEOUT_S)

    def kill(self) -> None:
        self._finish(0)

    def close(self) -> None:
        """Kill the server, free its ports and delete its data."""
        self._cleanup.close()

    def _run(self, command: list[str | Path]) -> None:
        """Run a set-up step under the same guard as the server."""
        process = self._spawn(command)
        self._finish(START_TIMEOUT_S)
        if process.returncode:
            raise self._failure()

    def _spawn(self, command: list[str | Path]) -> subprocess.Popen[bytes]:
        # In a session of its own, the server misses Ctrl-C, so its clients can finish before it goes.
        try:
            with self.log.open("wb") as log:
                self._process = subprocess.Popen(
                    command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
        except OSError as error:
            raise PoolStreamError(f"could not run {self.title} ({error}): remove or reinstall {command[0]}") from error
        self._tell_guard(str(self._process.pid))
        return self._process

    def _finish(self, timeout_s: float) -> None:
        if self._process is None:
            return
        try:
            self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None
        self._tell_guard("")

    def _tell_guard(self, pid: str) -> None:
        if self._guard.stdin and self._guard.poll() is None:
            self._guard.stdin.write(f"{pid}\n".encode())

    def _failure(self, what: str = "did not start") -> PoolStreamError:
        self.kill()
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line and line[0] != "\t"]
        tail = "".join(f"\n  {line[:LOG_LINE_CHARS]}" for line in lines[-LOG_TAIL_LINES:])
        return PoolStreamError(f"{self.title} {what}. Its log, without stack frames, ends:{tail}")
