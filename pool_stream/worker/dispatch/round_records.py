"""What one pool writes in a round: records for the output topics, and the journal entries that vouch for them."""

import secrets
from collections.abc import Mapping, Sequence

from msgspec import UNSET

from pool_stream.domain.limits import MAX_CLOCK_LEAD_MS
from pool_stream.domain.partition import Partition
from pool_stream.domain.pool import reopening
from pool_stream.domain.pool.state import Item, seat_of, until
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.domain.rules import PoolRules
from pool_stream.kafka import journal
from pool_stream.kafka.transactions import Outgoing
from pool_stream.store.outbox import Cancelled, Dropped, Refused
from pool_stream.worker.dispatch import output
from pool_stream.worker.setup import Setup


class RoundRecords:
    def __init__(self, setup: Setup, rules: PoolRules, now: int) -> None:
        self.entries: list[journal.Record] = []
        self._outputs: list[Outgoing] = []
        self._config = setup.config
        self._rules = rules
        self._now = now
        self._head = {"partitions": setup.layout.journal.partitions, "at": now}  # of every entry

    def add_rules(self) -> None:
        rules = self._rules
        self.entries.append(journal.Rules(rules.pool_id, rules.version, rules.text, **self._head))

    def add_dispatches(self, items: Sequence[Item], queue_ids: Sequence[str], audits: Mapping[str, float]) -> None:
        """Must-review items come first."""
        round_id = secrets.token_hex(8)
        dispatch_ids = (f"{round_id}-{index}" for index in range(len(items)))
        routed = list(zip(items, queue_ids, dispatch_ids, strict=True))
        self._outputs += output.dispatches(self._rules, routed, self._now, self._config.name, audits)
        for first in range(0, len(routed), journal.MAX_LINES):
            entry = self._round_entry()
            lines = routed[first : first + journal.MAX_LINES]
            if self._rules.follows_dispatches:
                entry.as_sent = [reopening.as_sent(self._rules, item) for item, _, _ in lines]
            for item, queue_id, dispatch_id in lines:
                mark_until = until(self._now, item.recalled_at, self._rules.dedup_ttl_ms)
                entry.sent.append((item.item_id, mark_until, dispatch_id, queue_id))
                if item.must_review:
                    entry.must_review_since.append(item.first_recalled_at)
                if self._rules.fairness:
                    entry.seats.append(seat_of(item))

    def add_drops(self, dropped: Sequence[Dropped]) -> None:
        self._outputs += output.drops(self._config.topics.drops, self._rules.pool_id, dropped)

    def add_cancellations(self, cancelled: Sequence[Cancelled]) -> None:
        self._outputs += output.cancellations(self._rules, cancelled, self._config.name)

    def add_dead_letters(self, refused: Sequence[Refused]) -> None:
        topic = self._config.topics.dead_letters
        # A mark that lasted until a time years ahead would keep restores from ever starting past it.
        latest = self._now + MAX_CLOCK_LEAD_MS
        for first in range(0, len(refused), journal.MAX_LINES):
            entry = self._round_entry()
            for one in refused[first : first + journal.MAX_LINES]:
                source = Partition.named(one.source)
                letter = output.dead_letter(
                    topic, source, one.offset, one.key, one.value, one.code, one.message, self._rules.pool_id
                )
                self._outputs.append(letter)
                mark_until = max(min(one.recalled_at + 1, latest), self._now)
                entry.refused.append((one.source, one.offset, mark_until))

    def add_restore_points(self, points: Mapping[int, RestorePoint], halt: str) -> None:
        rules = self._rules
        for shard, point in points.items():
            entry = journal.RestorePoint(
                rules.pool_id, shard, rules.shards, point.horizon, point.cursors, halt, list(point.seals), **self._head
            )
            self.entries.append(entry)

    def outgoing(self, partition: Partition) -> list[Outgoing]:
        key = self._rules.pool_id.encode()
        entries = [Outgoing(partition.topic, key, journal.encode(entry), partition.number) for entry in self.entries]
        return self._outputs + entries

    def _round_entry(self) -> journal.Round:
        """A new one, for the caller to fill."""
        expires_at = self._now + self._rules.pacing.review_timeout_ms
        entry = journal.Round(self._rules.pool_id, expires_at, [], [], [], [], UNSET, **self._head)
        self.entries.append(entry)
        return entry
