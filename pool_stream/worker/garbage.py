"""When a worker's process collects its garbage."""

import gc
import threading
import time
from typing import NoReturn

_PERIOD_S = 30.0
_YOUNG_OBJECTS = 200_000


def collect_seldom(period_s: float = _PERIOD_S) -> None:
    """A batch makes many short-lived objects and no cycles, so frequent collections would find nothing.

    But a count of objects is not enough. A closed Redis connection leaves a cycle of three, with a buffer of 1 MB.
    """
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 10, 10)
    threading.Thread(target=_collect_every, args=(period_s,), name="garbage", daemon=True).start()


def _collect_every(period_s: float) -> NoReturn:
    while True:
        time.sleep(period_s)
        gc.collect()
