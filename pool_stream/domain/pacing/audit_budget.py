"""When a pool's audit sample is drawn, and how large the next one is. `pool.auditing` has the sample itself.

Each dispatch earns the audit its share of one, and each audit costs one. Nothing here depends on which items are in
the sample, so their chances stay equal.
"""

from math import exp
from typing import NamedTuple

from msgspec import Struct

from pool_stream.domain.limits import MAX_AUDIT_SAMPLE

# Items expire in sweeps, minutes apart, so credit is saved up. Saved for ever, it would all go on the next few drops.
SAVED_FOR_MS = 900_000


class SampleFigures(NamedTuple):
    """Summed over the shards."""

    size: int
    seen: int
    drawn: int


class AuditBudget(Struct, array_like=True):
    credit: float = 0
    earned: float = 0  # by the last round

    def next_size(self, sample: SampleFigures, shards: int) -> int | None:
        """Each shard's, if the sample is to be drawn now. An empty one is drawn only to change its size."""
        cost = min(sample.size, sample.seen)
        if sample.drawn or self.credit < cost:
            return None
        size = max(1, min(MAX_AUDIT_SAMPLE, int((self.credit - cost + self.earned) / shards)))
        return size if sample.seen or size * shards != sample.size else None

    def fade(self, elapsed_ms: int, shards: int) -> None:
        """While the pool lets nothing go."""
        if self.credit > shards:
            self.credit = shards + (self.credit - shards) * exp(-elapsed_ms / SAVED_FOR_MS)

    def charge(self, earned: float, audits: int, shards: int) -> None:
        self.earned = earned
        self.credit = min(self.credit + earned - audits, 2 * MAX_AUDIT_SAMPLE * shards)
