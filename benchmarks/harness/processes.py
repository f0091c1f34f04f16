"""A process under measurement."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.harness.checks import Failed

ROOT = Path(__file__).parents[2]
PEERS_BIN = ROOT / ".venv-bench" / "bin"


class Measured:
    def __init__(self, command, log_path):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = psutil.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.peak_bytes = 0

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def cpu_s(self):
        """Of all its threads, in user and system mode."""
        times = self.process.cpu_times()
        return times.user + times.system

    def memory_bytes(self):
        resident = self.process.memory_info().rss
        self.peak_bytes = max(self.peak_bytes, resident)
        return resident

    def watch(self):
        """Fails if it has exited, and notes its memory."""
        if (status := self.process.poll()) is not None:
            raise Failed(f"{self._log_path.stem} exited with status {status}. Its log ends:\n{self.log[-3000:]}")
        self.memory_bytes()

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()


def measure_command(*arguments):
    """Runs a command of pool-stream to its end. Gives its JSON answer, and what it took."""
    command = [sys.executable, "-m", "pool_stream", *arguments, "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        answer = json.loads(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
    return answer, {
        "wall_s": round(time.monotonic() - started, 1),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_memory_mb": usage.ru_maxrss // 1024,
        "written_to_disk_mb": usage.ru_oublock // 2048,
    }


@contextmanager
def in_background(work):
    """Runs `work(stop)` in a thread until the block ends, and raises what it raised."""
    stop, errors = threading.Event(), []

    def guarded():
        try:
            work(stop)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        if errors:
            raise errors[0]


@contextmanager
def sampling(measure, period_s):
    """Gives a list that gains `measure()` every period."""
    samples = []

    def work(stop):
        samples.append(measure())
        while not stop.wait(period_s):
            samples.append(measure())

    with in_background(work):
        yield samples
