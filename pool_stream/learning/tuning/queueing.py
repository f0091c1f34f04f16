"""A pool cut down to what a search needs, a hundred times quicker than the simulator.

Reviews come at fixed times, and each takes the best item. It knows `half_life`, `max_age`, `dedup_ttl`, withdrawals and
must-review, but not `capacity` or `fairness`: the simulator has those when the result is judged.
"""

from bisect import bisect_right
from heapq import heappop, heappush
from math import inf

import numpy as np

from pool_stream.learning.tuning.records import GONE, Numbers, Records
from pool_stream.simulation.world import World

_LEAST_SCORE = 1e-300
_MUST_REVIEW_LEAD = 1e9  # in doublings of the score


class Queue:
    def __init__(self, world: World, records: Records) -> None:
        self._records = records
        self._dedup_ttl_ms = world.rules.dedup_ttl_ms
        self._start = world.traffic.start
        self._slots = _slots(world)

    def reviews(self, scores: Numbers, half_life_ms: int, max_age_ms: int) -> dict[int, int]:
        """From each record's score, when each item's first review would end."""
        records = self._records
        doublings = (np.log2(np.maximum(scores, _LEAST_SCORE)) + _MUST_REVIEW_LEAD * records.must_review).tolist()
        must_review = records.must_review.tolist()
        fading = 1 / half_life_ms if half_life_ms else 0
        count = len(records.item_ids)
        latest_row = [-1] * count  # -1 while it is not in the pool
        first_recalled_at = [0] * count
        duplicate_before = [0] * count
        waiting: list[tuple[float, int]] = []
        reviewed_at: dict[int, int] = {}
        read = 0

        def has_expired(row: int, now: int) -> bool:
            return records.recalled_ats[row] < now - max_age_ms and not must_review[row]

        for now, ends_at in self._slots:
            arrived = bisect_right(records.arrivals, now, read)
            for row in range(read, arrived):
                item = records.items[row]
                recalled_at = records.recalled_ats[row]
                if recalled_at == GONE or recalled_at < duplicate_before[item]:
                    latest_row[item] = -1
                    continue
                if latest_row[item] < 0 or has_expired(latest_row[item], records.arrivals[row]):
                    first_recalled_at[item] = recalled_at
                latest_row[item] = row
                heappush(waiting, (-doublings[row] - fading * (first_recalled_at[item] - self._start), row))
            read = arrived
            while waiting:
                _, row = heappop(waiting)
                item = records.items[row]
                if latest_row[item] == row and not has_expired(row, now):
                    latest_row[item] = -1
                    duplicate_before[item] = now + self._dedup_ttl_ms
                    reviewed_at.setdefault(item, ends_at)
                    break
        return reviewed_at


def _slots(world: World) -> list[tuple[int, int]]:
    """When each item leaves the pool, and when its review ends: pacing keeps some waiting in the queues."""
    scenario = world.scenario
    least_backlog = sum(queue.min_backlog for queue in world.rules.queues.values() if not queue.paused)
    slots = []
    owed = 0.0
    for shift, end in scenario.spans(scenario.shifts):
        gap_ms = scenario.handling / shift.reviewers if shift.reviewers else inf
        wait_ms = max(world.rules.pacing.target_wait_ms + scenario.handling, least_backlog * gap_ms)
        if 1000 / world.most_a_second > gap_ms:  # then nothing waits
            gap_ms = 1000 / world.most_a_second
            wait_ms = scenario.handling
        reviews, owed = divmod(owed + (end - shift.at) / gap_ms, 1)
        for index in range(int(reviews)):
            at = world.traffic.start + shift.at + int((index + 1) * (end - shift.at) / reviews)
            slots.append((at, at + int(wait_ms)))
    return slots
