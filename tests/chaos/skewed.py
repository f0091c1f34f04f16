"""A worker whose clock is off by the milliseconds in the file that $CLOCK_SKEW_FILE names, which may change."""

import argparse
import os
import time
from functools import lru_cache
from pathlib import Path

from pool_stream.cli.process import serve
from pool_stream.config.loader import load
from pool_stream.worker.context import wall_clock


@lru_cache(maxsize=1)
def skew_ms(_tick):
    return int(Path(os.environ["CLOCK_SKEW_FILE"]).read_text())


def now():
    return wall_clock() + skew_ms(int(time.monotonic() * 5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["run"])
    parser.add_argument("-c", dest="config")
    parser.add_argument("--worker-id")
    options = parser.parse_args()
    serve(load(options.config), options.worker_id, as_json=True, now=now)
