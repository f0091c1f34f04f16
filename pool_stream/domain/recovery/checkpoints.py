"""A checkpoint is a copy of a pool's shards in Kafka, each as it was at one moment, with its cursors of that moment.

So loading one is the same as a rollback of Redis, and needs no rules of its own: the pool reads on from the cursors.

A shard's copy is a run of *pages* in the checkpoint topic. It counts once its *seal* is in the journal. A restore
point carries the seals of its shard's two latest checkpoints, and is itself what a restore falls back on.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

FORMAT = 1

Backfills = dict[str, tuple[int, int]]  # by partition's name: the next offset of a range, and the range's end


class Seal(Struct, frozen=True, kw_only=True):
    """Vouches for one shard's pages, and has all that the shard knew apart from its entries."""

    format: int = FORMAT
    id: str  # the same for all shards of a checkpoint
    at: int
    # Its pages
    partition: str  # of the checkpoint topic
    first_offset: int
    end_offset: int
    pages: int
    size_bytes: int
    checksum: int
    # The shard
    cursors: dict[str, int]
    backfills: Backfills = {}
    sizes: dict[str, int]  # the entries of each table
    counts: dict[str, int] = {}
    horizon: int
    arrival: int
    latest_until: int
    latest_expiry: int


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """What some shards of a pool are to be loaded from."""

    seals: Mapping[int, Seal]  # by the shard that they were taken from
    shards: int  # that the pool has now
    is_resharded: bool

    @property
    def at(self) -> int:
        return min(seal.at for seal in self.seals.values())

    @property
    def cursors(self) -> dict[str, int]:
        return lowest_cursors(seal.cursors for seal in self.seals.values())

    @property
    def furthest(self) -> dict[str, int]:
        return {name: max(seal.cursors.get(name, 0) for seal in self.seals.values()) for name in self.cursors}

    def pages_for(self, shard: int) -> int:
        return sum(seal.pages for seal in self.seals.values()) if self.is_resharded else self.seals[shard].pages

    def seal_for(self, shard: int) -> Seal:
        """With another number of shards ids move, so each shard must read what any old one had not.

        It then meets some records again, and needs the latest horizon: any old shard may have purged their marks.
        """
        if not self.is_resharded:
            return self.seals[shard]
        seals = list(self.seals.values())
        return replace(
            seals[0],
            cursors=self.cursors,
            backfills=joined_backfills(seal.backfills for seal in seals),
            sizes={name: total // self.shards for name, total in _summed(seal.sizes for seal in seals).items()},
            counts=_summed(seal.counts for seal in seals) if shard == 0 else {},
            horizon=max(seal.horizon for seal in seals),
            arrival=max(seal.arrival for seal in seals),
            latest_until=max(seal.latest_until for seal in seals),
            latest_expiry=max(seal.latest_expiry for seal in seals),
        )


def latest(
    seals: Sequence[Sequence[Seal]], shards: int, wanted: Collection[int], passed_over: Collection[str] = ()
) -> Checkpoint | None:
    """For the `wanted` of a pool's `shards`. `seals` has those of each shard that the journal knows, newest first."""
    usable = [[seal for seal in of_shard if seal.id not in passed_over] for of_shard in seals]
    if len(seals) == shards:
        if not all(usable[shard] for shard in wanted):
            return None
        return Checkpoint({shard: usable[shard][0] for shard in wanted}, shards, is_resharded=False)

    # They will share a horizon, and one from a later checkpoint could turn away what an earlier one had yet to read.
    for newest in usable[0] if usable else ():
        alike = {shard: seal for shard, of_shard in enumerate(usable) for seal in of_shard if seal.id == newest.id}
        if len(alike) == len(seals):
            return Checkpoint(alike, shards, is_resharded=True)
    return None


def lowest_cursors(of_shards: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """A shard without a cursor for a partition has read none of it."""
    listed = list(of_shards)
    names = {name for cursors in listed for name in cursors}
    return {name: min(cursors.get(name, 0) for cursors in listed) for name in names}


def joined_backfills(of_shards: Iterable[Mapping[str, Sequence[int]]]) -> Backfills:
    joined: Backfills = {}
    for backfills in of_shards:
        for name, (cursor, end) in backfills.items():
            lowest, furthest = joined.get(name, (cursor, end))
            joined[name] = min(lowest, cursor), max(furthest, end)
    return joined


def _summed(figures: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for of_shard in figures:
        for name, amount in of_shard.items():
            total[name] = total.get(name, 0) + amount
    return total
