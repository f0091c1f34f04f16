"""Asks for checkpoints all through a campaign. Its pools are so small that they would get one an hour."""

import threading
from contextlib import suppress
from random import Random

from pool_stream.background import in_background
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from pool_stream.store.link import StoreTrouble
from tests.support.deployment import now_ms

_EVERY_S = 2.0


def ask_for_a_checkpoint(deployment, pool_id):
    run(upkeep.position(deployment.stored(pool_id), Positioning(wants_checkpoint=True), now_ms()))


class Requests:
    def __init__(self, deployment, seed):
        self._deployment, self._random = deployment, Random(seed)
        self._stop = threading.Event()
        self._running = in_background(self._run)

    def check(self):
        if self._running.done():
            self._running.result()

    def close(self):
        self._stop.set()
        self._running.result(30)

    def _run(self):
        while not self._stop.wait(_EVERY_S):
            with suppress(StoreTrouble):
                ask_for_a_checkpoint(self._deployment, self._random.choice(list(self._deployment.config.pools)))
