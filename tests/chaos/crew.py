"""The three workers. Any end that a fault did not ask for fails the campaign."""

import multiprocessing
import os
import signal
import threading
from itertools import count

from tests.chaos import skewed
from tests.support.waiting import wait_for

SIZE = 3
_STOP_S = 60

# A campaign starts hundreds of workers. Forked from a process that has done their imports, they start in no time.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([skewed.__name__])
_POLLING = threading.Lock()  # an exit status can be read from the fork server only once


class Worker:
    def __init__(self, config_path, worker_id, skew_path, log_path):
        self.log_path = log_path
        log_path.touch()
        self._process = _PROCESSES.Process(target=skewed.main, args=(config_path, worker_id, skew_path, log_path))
        with _POLLING:
            self._process.start()
        self.pid = self._process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def status(self):
        with _POLLING:
            return self._process.exitcode

    def signal(self, number):
        if self.status is None:
            os.kill(self.pid, number)

    def wait(self):
        wait_for(lambda: self.status is not None, f"the worker of {self.log_path} to end; it seems to hang", _STOP_S)
        return self.status

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()


class Crew:
    def __init__(self, deployment):
        self._deployment, self._numbers = deployment, count()
        self._started = []
        self.running = {}  # by worker id

    def start(self, worker_id=None):
        """An id that is used again ends its predecessor's open transaction at once; a new one has to wait for that."""
        worker_id = worker_id or f"w{next(self._numbers):03}"
        self.set_skew(worker_id, 0)
        log_path = self._deployment.folder / f"worker-{len(self._started)}.log"
        self.running[worker_id] = Worker(self._deployment.path, worker_id, self._skew_file(worker_id), log_path)
        self._started.append(self.running[worker_id])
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
            assert worker.wait() == 0, f"{worker.log_path} ended with status {worker.status} when asked to stop"

    def set_skew(self, worker_id, skew_ms):
        draft = self._skew_file(worker_id).with_suffix(".draft")
        draft.write_text(str(skew_ms))
        draft.replace(self._skew_file(worker_id))

    def check(self):
        for worker_id, worker in list(self.running.items()):
            is_well = worker.status is None or self.running.get(worker_id) is not worker
            assert is_well, f"a healthy worker crashed: {worker.log_path} ends\n{worker.log[-3000:]}"

    def check_logs(self):
        for worker in self._started:
            _, traceback, rest = worker.log.partition("Traceback")
            assert not traceback, f"{worker.log_path} has a traceback{rest[:3000]}"

    def times_logged(self, text):
        return sum(worker.log.count(text) for worker in self._started)

    def close(self):
        for worker in self._started:
            worker.kill()

    def _skew_file(self, worker_id):
        return self._deployment.folder / f"{worker_id}.skew"
