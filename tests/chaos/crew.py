"""The three workers. Any end that a fault did not ask for fails the campaign."""

import signal
import subprocess
from itertools import count
from pathlib import Path

import pool_stream

SIZE = 3
_STOP_S = 60
_ROOT = Path(pool_stream.__file__).parent.parent


class Crew:
    def __init__(self, deployment):
        self._deployment, self._numbers = deployment, count()
        self.running = {}  # by worker id

    def start(self, worker_id=None):
        """An id that is used again ends its predecessor's open transaction at once; a new one has to wait for that."""
        worker_id = worker_id or f"w{next(self._numbers):03}"
        self.set_skew(worker_id, 0)
        environment = {"CLOCK_SKEW_FILE": str(self._skew_file(worker_id)), "PYTHONPATH": str(_ROOT)}
        self.running[worker_id] = self._deployment.start(
            "--worker-id", worker_id, module="tests.chaos.skewed", environment=environment
        )
        return worker_id

    def fill(self):
        while len(self.running) < SIZE:
            self.start()

    def kill(self, *worker_ids):
        self.check()
        for worker_id in worker_ids:
            self.running.pop(worker_id).kill()

    def stop(self, *worker_ids):
        workers = [self.running.pop(worker_id) for worker_id in worker_ids]
        for worker in workers:
            worker.signal(signal.SIGTERM)
        for worker in workers:
            try:
                status = worker.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                raise AssertionError(f"a hung worker: {worker.log_path} did not stop within {_STOP_S} s") from None
            assert status == 0, f"{worker.log_path} ended with status {status} when asked to stop"

    def set_skew(self, worker_id, skew_ms):
        draft = self._skew_file(worker_id).with_suffix(".draft")
        draft.write_text(str(skew_ms))
        draft.replace(self._skew_file(worker_id))

    def check(self):
        for worker_id, worker in list(self.running.items()):
            is_well = worker.alive or self.running.get(worker_id) is not worker
            assert is_well, f"a healthy worker crashed: {worker.log_path} ends\n{worker.log[-3000:]}"

    def check_logs(self):
        for worker in self._deployment.workers:
            _, traceback, rest = worker.log.partition("Traceback")
            assert not traceback, f"{worker.log_path} has a traceback{rest[:3000]}"

    def close(self):
        for worker in self._deployment.workers:
            worker.kill()

    def _skew_file(self, worker_id):
        return self._deployment.folder / f"{worker_id}.skew"
