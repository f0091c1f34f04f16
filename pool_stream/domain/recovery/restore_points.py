"""How a shard picks its restore point: the latest cursors from which all that it holds can be read again.

A shard takes a snapshot of its cursors when it is set up, and before each sweep. What it
learnt after a snapshot, it learnt from records past those cursors. After the sweep it picks
one snapshot for each role of topic:

- Recalls: the last from before the oldest item, or withdrawal, that the shard still has.
- Outcomes: the one before the last whose dispatches have all ended. An outcome can be read
  before its dispatch is settled, so the last itself could pass over one.
- The journal: the last whose dispatches have all ended, and whose marks refuse no recall
  that could still be held. The horizon then stands in for those marks.

A pool that follows its dispatches acts on timeouts. For it, a dispatch has ended only once it
is no longer open, and outcomes are read from as far back as the journal: a dispatch whose
outcome was passed over would be retried.

This is the specification. `store/lua/sweep.lua` does the same inside Redis, where the choice
can't be overtaken by a replay, and `tests/store/test_same_as_memory.py` holds it to this.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.domain.pool.state import FOREVER, Item, Mark
from pool_stream.domain.recovery.checkpoints import Seal
from pool_stream.domain.rules import PoolRules


class Snapshot(NamedTuple):
    cursors: dict[str, int]
    arrival: int  # of the last recall so far
    latest_until: int  # of any mark so far
    latest_expiry: int  # of any dispatch so far


class RestorePoint(NamedTuple):
    """An empty shard is whole again after reading from `cursors`, if it refuses recalls from before `horizon`."""

    horizon: int
    cursors: dict[str, int]
    seals: Sequence[Seal] = ()  # of the checkpoints that spare it most of that reading, the newest first


def pick(
    rules: PoolRules,
    snapshots: Sequence[Snapshot],
    items: Collection[Item],
    kept: Collection[Item],
    marks: Collection[Mark],
    now: int,
) -> tuple[RestorePoint, list[Snapshot]]:
    """`items`, `kept` and `marks` are what a sweep has left, remembered and unmatched ones too.

    Also gives the snapshots that a later pick may need.
    """
    arrivals = [item.arrival for item in (*items, *kept)]
    arrivals += [mark.withdrawal.arrival for mark in marks if mark.withdrawal]
    oldest_arrival = min(arrivals, default=FOREVER)
    oldest_recall = min([now - rules.max_age_ms, *(item.first_recalled_at for item in items)])
    ended_by = now
    if rules.follows_dispatches:
        ended_by = min([now, *(sent.expires_at - 1 for mark in marks for sent in mark.open())])

    picked = {RECALLS: 0, OUTCOMES: 0, JOURNAL: 0}
    for index, snapshot in enumerate(snapshots):
        if snapshot.arrival < oldest_arrival:
            picked[RECALLS] = index
        if snapshot.latest_expiry <= ended_by:
            picked[OUTCOMES] = max(0, index - 1)
            if snapshot.latest_until <= oldest_recall:
                picked[JOURNAL] = index
    if rules.follows_dispatches:
        picked[OUTCOMES] = max(0, picked[JOURNAL] - 1)

    cursors = {
        name: offset
        for role, index in picked.items()
        for name, offset in snapshots[index].cursors.items()
        if Partition.named(name).role == role
    }
    horizon = snapshots[picked[JOURNAL]].latest_until
    return RestorePoint(horizon, cursors), list(snapshots[min(picked.values()) :])
