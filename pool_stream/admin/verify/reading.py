"""Reads the topics into the evidence, and keeps track of how far back each could be seen."""

import sqlite3
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from zlib import crc32

import msgspec

from pool_stream.admin.past import Past
from pool_stream.admin.scanning import scan
from pool_stream.admin.verify.mappings import Mappings
from pool_stream.admin.verify.report import Report
from pool_stream.clock import wall_clock
from pool_stream.domain.partition import OUTCOMES, RECALLS, Partition
from pool_stream.domain.pool.state import until
from pool_stream.domain.records.events import RECALL, Outcome
from pool_stream.domain.records.outputs import DeadLetter, Dispatch, DropLine, Drops, part_of, read_headers
from pool_stream.domain.times import parse_time
from pool_stream.kafka import history, signature
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.partitions import Layout
from pool_stream.kafka.positions import Position
from pool_stream.kafka.reader import Message
from pool_stream.kafka.topics import Cluster
from pool_stream.presentation.progress import OnProgress

_OUTPUT = "output"
_ms = lru_cache(maxsize=16_384)(parse_time)

_Dispatch = part_of(
    Dispatch,
    (
        "dispatch_id",
        "pool_id",
        "item_id",
        "queue_id",
        "must_review",
        "recalled_at",
        "dispatched_at",
        "expires_at",
        "rules_version",
    ),
    optional=("score", "reason", "previous_dispatch_id"),
)
_DropLine: Any = part_of(DropLine, ("item_id", "recalled_at"), optional=("reason", "must_review"))
_Drops = part_of(Drops, ("pool_id", "drops"), optional=("dropped_at",), drops=list[_DropLine])
_DeadLetter = part_of(
    DeadLetter, ("source_topic", "source_partition", "source_offset"), optional=("error_code", "pool_id")
)
_decode_dispatch = msgspec.json.Decoder(_Dispatch).decode
_decode_drops = msgspec.json.Decoder(_Drops).decode


class Reading:
    def __init__(
        self,
        db: sqlite3.Connection,
        cluster: Cluster,
        layout: Layout,
        past: Past,
        since: Position,
        skew_ms: int,
        report: Report,
        progress: OnProgress,
    ) -> None:
        self._db = db
        self._cluster = cluster
        self._since = since
        self._skew_ms = skew_ms
        self.config = cluster.config
        self.past = past
        self._report = report
        self._progress = progress
        self.partitions = layout.of_role(RECALLS, OUTCOMES)
        self._outcome_partitions = layout.of_role(OUTCOMES)
        self._numbers = {
            (partition.topic, partition.number): number for number, partition in enumerate(self.partitions)
        }
        self._positions: dict[Partition, int] = {}  # in the output topics
        self._cuts: dict[str, int] = {}  # a topic's records from before this time may be gone
        self._decoders = input_decoders(self.config)
        # An earlier dispatch can be the first of two, or be what accounts for a recall.
        lead_ms = max(map(past.longest_dedup_ttl_ms, past.terms)) + skew_ms
        self._earlier = Position(None if since.time_ms is None else since.time_ms - lead_ms)
        self.judged_from = since.resolve(cluster, self.partitions)
        self._note_cuts(self._outcome_partitions)
        self._outcomes_from = max([self._earlier.time_ms or 0, *self._cuts.values()]) + skew_ms
        self.mappings = Mappings(cluster, past, self.partitions, skew_ms)
        self._outcomes_changed_at = self.mappings.outcomes_changed_at()

    def recalls(self) -> None:
        starts = {partition: start for partition, start in self.judged_from.items() if partition.role == RECALLS}
        for partition, messages in scan(self.config, "recalls", starts, self._cluster.ends(starts), self._progress):
            self._take_inputs(partition, messages)

    def outcomes(self) -> None:
        """After the dispatches, so that every outcome that made room for one of them is seen."""
        starts = self._earlier.resolve(self._cluster, self._outcome_partitions)
        for partition, messages in scan(self.config, "outcomes", starts, self._cluster.written(starts), self._progress):
            self._take_inputs(partition, messages)

    def outputs(self) -> None:
        """Whatever has been committed since the last call. It waits for open transactions, which hide later ones."""
        self.past.catch_up()
        topics = self.config.topics
        names = {topics.drops, topics.dead_letters}.union(*map(self.past.queue_topics, self.past.terms))
        found = self._cluster.describe(names)
        self._cuts |= dict.fromkeys(names - found.keys(), wall_clock())
        new = [
            partition
            for topic in found.values()
            for partition in topic.as_partitions(_OUTPUT)
            if partition not in self._positions
        ]
        self._note_cuts(new)
        self._positions |= self._earlier.resolve(self._cluster, new)
        ends = self._cluster.written(self._positions)
        self.past.catch_up()  # for the rules of every dispatch up to those ends
        what = "dispatches, drops and dead letters"
        for partition, messages in scan(self.config, what, self._positions, ends, self._progress):
            self._take_outputs(partition, messages)
        self._positions = ends

    def letters_seen_from(self) -> int:
        """The dead letter of a record with a later timestamp than this would have been read."""
        return self._seen_from(self.config.topics.dead_letters)

    def fates_seen_from(self, pool_id: str) -> int:
        """Likewise for whatever became of one of the pool's recalls."""
        lead_ms = self.past.longest_dedup_ttl_ms(pool_id)
        queues = (self._seen_from(topic, lead_ms) for topic in self.past.queue_topics(pool_id))
        return max(self.letters_seen_from(), self._seen_from(self.config.topics.drops), *queues)

    def has_seen_all_dispatches(self, pool_id: str) -> bool:
        """Those of a queue that has left the rules are found only while the journal still has those."""
        is_cut = self.past.cut_partitions or self._cuts.keys() & self.past.queue_topics(pool_id)
        return self._since.time_ms is None and not is_cut

    def has_seen_outcomes_since(self, stamp: int) -> bool:
        return stamp >= max(self._outcomes_from, self._outcomes_changed_at)

    def _seen_from(self, topic: str, lead_ms: int = 0) -> int:
        return self._cuts[topic] + lead_ms + self._skew_ms if topic in self._cuts else 0

    def _note_cuts(self, partitions: Iterable[Partition]) -> None:
        cut = [partition for partition, earliest in self._cluster.earliest(partitions).items() if earliest]
        firsts = history.first_records(self._cluster, cut)
        for partition in cut:
            at = firsts[partition].timestamp()[1] if partition in firsts else wall_clock()
            self._cuts[partition.topic] = max(at, self._cuts.get(partition.topic, 0))

    def _take_inputs(self, partition: Partition, messages: list[Message]) -> None:
        pools = self.config.pools
        number = self._numbers[partition.topic, partition.number]
        rows: list[tuple[object, ...]] = []
        unusable: list[tuple[str | None, str, int, int, int]] = []
        decoded = self._decoders[partition.topic].decode(messages)
        stamps = {message.offset(): message.timestamp()[1] for message in messages}
        for message, refusal in decoded.refused:
            unusable.append((None, refusal.code, number, message.offset(), stamps[message.offset()]))
        for record in decoded.records:
            offset = record.offset
            stamp = stamps[offset]
            if record.pool_id not in pools:
                unusable.append((record.pool_id, "unknown_pool", number, offset, stamp))
            elif isinstance(record, Outcome):
                ending = record.closed, None if record.verdict is None else msgspec.json.encode(record.verdict)
                rows.append((record.pool_id, record.item_id, record.dispatch_id, record.reviewed_at, stamp, *ending))
            elif record.action == RECALL:
                rows.append((record.pool_id, record.item_id, record.recalled_at, number, offset, stamp))
        self._report.read[partition.role] += len(messages)
        self._insert(partition.role, rows)
        if partition in self.judged_from:
            self._insert("unusable", [row for row in unusable if row[3] >= self.judged_from[partition]])

    def _take_outputs(self, partition: Partition, messages: list[Message]) -> None:
        topics = self.config.topics
        take = {topics.drops: self._drops, topics.dead_letters: self._letter}.get(partition.topic, self._dispatch)
        for message in messages:
            try:
                take(message)
            except (ValueError, KeyError, RecursionError):
                self._report.skip("foreign")

    def _drops(self, message: Message) -> None:
        batch = _decode_drops(message.value() or b"")
        dropped_at = _ms(batch.dropped_at) if batch.dropped_at else message.timestamp()[1]
        covers = [
            (batch.pool_id, drop.item_id, _ms(drop.recalled_at), dropped_at if drop.reason == "expired" else None)
            for drop in batch.drops
        ]
        self._insert("covers", covers)
        pairs = zip(batch.drops, covers, strict=True)
        must_reviews = [cover for drop, cover in pairs if drop.must_review and drop.reason == "expired"]
        self._insert("expired_must_reviews", must_reviews)
        self._report.read["drops"] += len(batch.drops)

    def _letter(self, message: Message) -> None:
        letter = read_headers(_DeadLetter, message.headers())
        partition = self._numbers[letter.source_topic, int(letter.source_partition)]
        offset = int(letter.source_offset[:18])  # so that it fits SQLite's integers
        # The checksum tells apart the records of a topic that was created again, and so uses its offsets again.
        checksum = crc32(message.value() or b"")
        stamp = message.timestamp()[1]
        self._insert("letters", [(partition, offset, checksum, letter.error_code or "", stamp, letter.pool_id)])
        self._report.read["dead_letters"] += 1

    def _dispatch(self, message: Message) -> None:
        sent = _decode_dispatch(message.value() or b"")
        stamp = message.timestamp()[1]
        dispatched_at, recalled_at, expires_at = map(_ms, (sent.dispatched_at, sent.recalled_at, sent.expires_at))
        terms = self.past.terms[sent.pool_id].get(sent.rules_version)
        if terms is None:
            self._report.skip("unknown_rules")
        dedup_ttl_ms = terms.dedup_ttl_ms if terms else self.past.longest_dedup_ttl_ms(sent.pool_id)
        # A recall that reaches the item between the peek and the settlement leaves the pool with it.
        covers_through = until(dispatched_at, recalled_at, dedup_ttl_ms) - 1
        self._insert("covers", [(sent.pool_id, sent.item_id, covers_through, None)])
        deployment = signature.signer(message)
        is_bounded = self._counts_in_backlog(sent, stamp, deployment)
        bound = terms.max_backlogs.get(sent.queue_id) if terms and is_bounded else None
        names = sent.pool_id, sent.item_id, sent.dispatch_id, sent.queue_id
        times = dispatched_at, recalled_at, expires_at, dedup_ttl_ms if terms else 0
        follows = sent.score, sent.previous_dispatch_id or None, sent.reason or None, sent.rules_version
        self._insert("dispatches", [(*names, *times, bound, stamp, deployment, *follows)])
        self._report.read["dispatches"] += 1

    def _counts_in_backlog(self, sent: Any, stamp: int, deployment: str | None) -> bool:
        """Whether max_backlog is judged with this dispatch. It notes one that another mapping keeps from that."""
        if sent.must_review or stamp < self._outcomes_from or sent.pool_id not in self.config.pools:
            return False
        if deployment not in (None, self.config.name):  # a pool's backlog is of its own dispatches
            return False
        if stamp < self._outcomes_changed_at:  # its outcome may be one that we can't read
            if stamp >= (self._since.time_ms or 0):
                self._report.skip("other_mapping")
                self.mappings.note_unjudged_backlog()
            return False
        return True

    def _insert(self, table: str, rows: list[Any]) -> None:
        if rows:
            self._db.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)
