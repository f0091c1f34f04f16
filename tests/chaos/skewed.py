"""A worker whose clock is off by the milliseconds in a file, which may change while it runs. It has `traps` too."""

import os
import time
from functools import lru_cache

from pool_stream.cli.process import serve
from pool_stream.clock import wall_clock
from pool_stream.config.loader import load
from tests.chaos import traps


def main(config_path, worker_id, skew_path, log_path):
    @lru_cache(maxsize=1)
    def skew_ms(_tick):
        return int(skew_path.read_text())

    with log_path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    traps.install(config_path.parent, worker_id)
    serve(load(config_path), worker_id, as_json=True, now=lambda: wall_clock() + skew_ms(int(time.monotonic() * 5)))
