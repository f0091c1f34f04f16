"""Stops a worker's thread between two pages of a checkpoint, or two batches of a backfill, while a fault strikes.

Those windows last milliseconds, and a proxy stands only before a single Redis. So a trap is a file: the first worker
to pass renames it, and waits until it is gone. The worker's other threads go on.
"""

import time
import uuid
from contextlib import suppress
from typing import NamedTuple

from pool_stream.store import changes, checkpoints

WALK, LOAD, BACKFILL = "walk", "load", "backfill"
PAGE = 100  # entries, so that a campaign's small pools have many pages
_POLL_S = 0.01


class Catch(NamedTuple):
    worker_id: str
    id: str  # of the checkpoint that is being taken, or of the load


class Trap:
    """For one pool's primary copy. It is set at once, and lets its catch go at the end of a `with`."""

    def __init__(self, folder, place, pool_id):
        self._folder, self._name = folder, f"{place}.{pool_id}.{uuid.uuid4().hex}"
        (folder / f"{self._name}.set").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    @property
    def catch(self):
        return next((Catch(*path.name.split(".")[3:5]) for path in self._held()), None)

    def release(self):
        (self._folder / f"{self._name}.set").unlink(missing_ok=True)
        for path in self._held():
            path.unlink()

    def _held(self):
        return list(self._folder.glob(f"{self._name}.*.held"))


def install(folder, worker_id):
    """In a worker's process."""
    next_pages, add, backfill = checkpoints.Walk.next_pages, checkpoints.Load.add, changes.backfill

    def pass_by(place, pool, own_id):
        for trap in list(folder.glob(f"{place}.{pool.rules.pool_id}.*.set")) if pool.is_primary else ():
            with suppress(FileNotFoundError):  # another worker was first
                held = trap.rename(trap.with_suffix(f".{worker_id}.{own_id}.held"))
                while held.exists():
                    time.sleep(_POLL_S)

    def trapped_next_pages(walk, now):
        pages = yield from next_pages(walk, now)
        if walk.unfinished:
            pass_by(WALK, walk._pool, walk.id)
        return pages

    def trapped_add(load, pages, now):
        for page in pages:
            yield from add(load, [page], now)
            pass_by(LOAD, load.pool, load.id)

    def trapped_backfill(pool, spans, *arguments):
        applied = yield from backfill(pool, spans, *arguments)
        if spans:
            pass_by(BACKFILL, pool, "batch")
        return applied

    checkpoints.PAGE = PAGE
    checkpoints.Walk.next_pages, checkpoints.Load.add = trapped_next_pages, trapped_add
    changes.backfill = trapped_backfill
