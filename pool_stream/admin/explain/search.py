"""Reads the topics for the records that are about one item."""

from collections import deque
from collections.abc import Callable

from pool_stream.admin.explain.evidence import (
    MAX_EVENTS,
    Cancelled,
    DeadLettered,
    Dispatched,
    Dropped,
    Evidence,
    HeldBack,
    Recalled,
    Reported,
    RulesText,
    Searched,
    Skipped,
    Updated,
)
from pool_stream.admin.explain.needle import needle
from pool_stream.admin.recovery import awaits_backfill
from pool_stream.config.model import Config
from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.events import DELETE, RECALL, UPDATE, Outcome, Recall
from pool_stream.domain.records.outputs import (
    DeadLetter,
    decode_cancellation,
    decode_dispatch,
    decode_drops,
    read_headers,
)
from pool_stream.domain.times import parse_time
from pool_stream.kafka import history, journal
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.partitions import Layout
from pool_stream.kafka.positions import Position
from pool_stream.kafka.reader import Message, Reader
from pool_stream.kafka.topics import Cluster

_QUEUE = "queue"
_CANCELLATIONS = "cancellations"
_DROPS = "drops"
_DEAD_LETTERS = "dead letters"
_MAX_POSITIONS = 5 * MAX_EVENTS
_RULES_RECORD = b'{"kind":"rules"'


def search(config: Config, evidence: Evidence, position: Position, progress: Callable[[str], None]) -> None:
    cluster = Cluster(config)
    layout = cluster.layout()
    partitions = _partitions(config, layout, evidence.pool_id)
    position.check_names(partitions)
    # Offsets narrow only the partitions that they name. The journal is read whole: it has the rules' text.
    earliest = cluster.earliest(partitions)
    starts = earliest | position.resolve(cluster, [partition for partition in partitions if partition.role != JOURNAL])
    evidence.are_recalls_cut = any(earliest[partition] for partition in layout.of_role(RECALLS))
    evidence.are_recalls_left_out = any(starts[one] > earliest[one] for one in layout.of_role(RECALLS))
    # In this order, or a record that arrives between the two would seem to be behind a transaction.
    written = cluster.written(layout.of_role(RECALLS, OUTCOMES))
    ends = cluster.ends(partitions)
    for partition, start in starts.items():
        evidence.searched.setdefault(partition.topic, Searched(partition.topic)).complete &= start == 0
    finder = _Finder(config, layout, evidence)
    total = sum(ends.values()) - sum(starts.values())
    done = 0
    # Dead letters come last. They lack their events' headers, so some are known only by those events' positions.
    letters = {partition: at for partition, at in starts.items() if partition.role == _DEAD_LETTERS}
    others = {partition: at for partition, at in starts.items() if partition not in letters}
    for some in (others, letters):
        with Reader(config) as reader:  # a used one takes up to a second to find another topic's leaders
            for partition, messages in history.read_with(config, reader, some, ends):
                finder.sift(partition, messages)
                done += len(messages)
                progress(f"Searched {done:,} of about {total:,} records")
    if open_since := {partition: ends[partition] for partition in written if ends[partition] < written[partition]}:
        with Reader(config, "read_uncommitted") as reader:
            for partition, messages in history.read_with(config, reader, open_since, written):
                finder.sift_held_back(partition, messages, open_since[partition])
                progress(f"Searching behind an open transaction in {partition}")


def _partitions(config: Config, layout: Layout, pool_id: str) -> list[Partition]:
    queues = config.pools[pool_id].queues.values()
    outputs = {queue.topic: _QUEUE for queue in queues}
    outputs |= {queue.cancel_topic: _CANCELLATIONS for queue in queues if queue.cancel_topic}
    outputs |= {config.topics.drops: _DROPS, config.topics.dead_letters: _DEAD_LETTERS}
    written = [
        partition
        for name, role in outputs.items()
        if name in layout.topics
        for partition in layout.topics[name].as_partitions(role)
    ]
    return [*layout.of_role(RECALLS, OUTCOMES), layout.journal_partition(pool_id), *written]


def _is_recall(record: Recall | Outcome) -> bool:
    return isinstance(record, Recall) and record.action == RECALL


class _Finder:
    def __init__(self, config: Config, layout: Layout, evidence: Evidence) -> None:
        self._evidence = evidence
        self._partitions = layout.journal.partitions
        self._ids = evidence.pool_id, evidence.item_id
        self._may_name = needle(evidence.item_id)
        self._rules_version = ""
        self._decoders = input_decoders(config)
        self._id_decoders = {topic: decoder.for_ids() for topic, decoder in self._decoders.items()}
        self._unconditional = {topic: decoder.for_ids(asks_when=False) for topic, decoder in self._decoders.items()}
        # Positions of events: those with the ids, and those that the pool got although another entry failed on them.
        self._named: deque[str] = deque(maxlen=_MAX_POSITIONS)
        self._failed_elsewhere: deque[str] = deque(maxlen=_MAX_POSITIONS)
        self._pool_ids = config.pools.keys()
        self._outcome_topics = {source.topic for source in config.topics.outcomes}
        sources = (*config.topics.recalls, *config.topics.outcomes)
        self._unsifted = {source.topic for source in sources if not source.spells_item_id}
        self._readers = {
            JOURNAL: self._journal_record,
            _QUEUE: self._dispatch,
            _CANCELLATIONS: self._cancellation,
            _DROPS: self._drops,
            _DEAD_LETTERS: self._dead_letter,
        }

    def sift(self, partition: Partition, messages: list[Message]) -> None:
        searched = self._evidence.searched[partition.topic]
        first_at = messages[0].timestamp()[1]
        searched.records += len(messages)
        searched.oldest_at = min(first_at, searched.oldest_at or first_at)
        if partition.role in (RECALLS, OUTCOMES):
            self._sift_input(partition, self._candidates(partition, messages))
            return
        read = self._readers[partition.role]
        for message in self._candidates(partition, messages):
            try:
                read(partition, message, message.value() or b"")
            except (ValueError, LookupError, TypeError, RecursionError):
                self._note_unreadable(partition, message)

    def sift_held_back(self, partition: Partition, messages: list[Message], open_since: int) -> None:
        """These may be uncommitted or aborted, so they are kept apart from the recalls and outcomes."""
        for record in self._decode(partition, self._candidates(partition, messages)):
            if (record.pool_id, record.item_id) != self._ids:
                continue
            places = f"{partition}:{record.offset}", f"{partition}:{open_since}"
            if isinstance(record, Outcome):
                self._evidence.add(HeldBack(record.reviewed_at, "outcome", *places))
            else:
                what = "withdrawal" if record.withdraw and record.action != DELETE else record.action
                self._evidence.add(HeldBack(record.recalled_at, what, *places))

    def _sift_input(self, partition: Partition, messages: list[Message]) -> None:
        evidence = self._evidence
        others = evidence.other_pools
        decoded = self._decoders[partition.topic].decode(messages, partition.name)
        taken: set[int | None] = set()
        for record in decoded.records:
            if (record.pool_id, record.item_id) == self._ids:
                self._add_input(partition, record)
                taken.add(record.offset)
            elif record.item_id == evidence.item_id and _is_recall(record) and len(others) < MAX_EVENTS:
                others.add(record.pool_id)

        refused = {message.offset(): message for message, _ in decoded.refused}
        strays = {record.offset for record in decoded.records if record.pool_id not in self._pool_ids}
        self._failed_elsewhere.extend(f"{partition}:{offset}" for offset in taken & {*refused, *strays})
        unusable = [message for offset, message in refused.items() if offset not in taken]
        named = self._with_ids(self._id_decoders[partition.topic], unusable)
        self._named.extend(f"{partition}:{offset}" for offset in taken | named)
        for message in unusable:
            self._note_unreadable(partition, message, is_named=message.offset() in named)
        for_pool = {record.offset for record in decoded.records if record.pool_id == evidence.pool_id}
        not_skipped = for_pool.union(refused)
        self._sift_skipped(partition, [one for one in messages if one.offset() not in not_skipped])

    def _sift_skipped(self, partition: Partition, messages: list[Message]) -> None:
        """Takes events that gave the pool nothing, and were not refused."""
        sources = self._decoders[partition.topic].sources
        conditions = [source.when for source in sources if source.when and source.feeds(self._evidence.pool_id)]
        named = self._with_ids(self._unconditional[partition.topic], messages) if conditions else set()
        for message in messages:
            if message.offset() in named:
                position = f"{partition}:{message.offset()}"
                self._evidence.add(Skipped(message.timestamp()[1], position, conditions, partition.role == OUTCOMES))

    def _with_ids(self, decoder: TopicDecoder, messages: list[Message]) -> set[int | None]:
        """Their offsets."""
        return {one.offset for one in decoder.decode(messages).records if (one.pool_id, one.item_id) == self._ids}

    def _decode(self, partition: Partition, messages: list[Message]) -> list[Recall | Outcome]:
        decoded = self._decoders[partition.topic].decode(messages, partition.name)
        for message, _ in decoded.refused:
            self._note_unreadable(partition, message)
        return decoded.records

    def _candidates(self, partition: Partition, messages: list[Message]) -> list[Message]:
        if partition.role in (JOURNAL, _DEAD_LETTERS) or partition.topic in self._unsifted:
            return messages
        may_name = self._may_name
        if not may_name(b"\n".join(filter(None, map(Message.value, messages)))):
            return []
        return [message for message in messages if may_name(message.value() or b"")]

    def _note_unreadable(self, partition: Partition, message: Message, *, is_named: bool = False) -> None:
        if len(self._evidence.unreadable) < MAX_EVENTS and (is_named or self._may_name(message.value() or b"")):
            self._evidence.unreadable.append(f"{partition}:{message.offset()}")

    def _add_input(self, partition: Partition, record: Recall | Outcome) -> None:
        evidence = self._evidence
        position = f"{partition}:{record.offset}"
        if isinstance(record, Outcome):
            evidence.add(Reported(record.reviewed_at, record.closed, record.verdict, record.dispatch_id, position))
            return
        is_unread = evidence.held is not None and record.offset >= evidence.held.cursors.get(partition.name, 0)
        if evidence.held and awaits_backfill(evidence.held.backfills, partition.name, record.offset):
            is_unread = True
            if len(evidence.awaiting_backfill) < _MAX_POSITIONS:
                evidence.awaiting_backfill.add(position)
        if record.action == UPDATE:
            effect = "unread" if is_unread else "unknown"
            evidence.add(Updated(record.recalled_at, record.labels, position, record.written_at, effect))
            return
        evidence.add(
            Recalled(
                record.recalled_at,
                record.withdraw,
                record.labels,
                position,
                record.written_at,
                is_unread,
                record.action,
            )
        )

    def _journal_record(self, _partition: Partition, _message: Message, value: bytes) -> None:
        if not value.startswith(_RULES_RECORD) and not self._may_name(value):
            return
        record = journal.decode(value, self._partitions)
        evidence = self._evidence
        if isinstance(record, journal.Rules) and record.pool_id == evidence.pool_id:
            if record.version != self._rules_version:  # each new owner writes the rules again
                evidence.add(RulesText(record.at, record.version, record.text))
            self._rules_version = record.version
        elif isinstance(record, journal.Round) and record.pool_id == evidence.pool_id:
            for line in record.settlements(0):
                if line.sent and line.item_id == evidence.item_id:
                    evidence.add_sent(line.sent).until = line.until

    def _dispatch(self, _partition: Partition, _message: Message, value: bytes) -> None:
        record = decode_dispatch(value)
        if (record.pool_id, record.item_id) == self._ids:
            at = parse_time(record.dispatched_at)
            expires_at = parse_time(record.expires_at)
            event = self._evidence.add_dispatch(Dispatched(at, record.dispatch_id, record.queue_id, expires_at))
            event.recalled_at = parse_time(record.recalled_at)
            event.rules_version = record.rules_version
            event.score = record.score
            event.must_review = record.must_review
            event.labels = record.labels
            event.reason = record.reason or None
            event.previous_dispatch_id = record.previous_dispatch_id or None

    def _cancellation(self, _partition: Partition, _message: Message, value: bytes) -> None:
        record = decode_cancellation(value)
        if (record.pool_id, record.item_id) == self._ids:
            at = parse_time(record.cancelled_at)
            self._evidence.add(Cancelled(at, record.dispatch_id, record.queue_id, record.reason))

    def _drops(self, _partition: Partition, _message: Message, value: bytes) -> None:
        record = decode_drops(value)
        for drop in record.drops:
            if (record.pool_id, drop.item_id) == self._ids:
                at = parse_time(record.dropped_at)
                recalled_at = parse_time(drop.recalled_at)
                self._evidence.add(
                    Dropped(at, drop.reason, drop.score, recalled_at, record.rules_version, drop.must_review)
                )

    def _dead_letter(self, _partition: Partition, message: Message, value: bytes) -> None:
        is_mentioned = self._may_name(value) or message.key() == self._evidence.item_id.encode()
        if not is_mentioned and not self._unsifted:
            return
        letter = read_headers(DeadLetter, message.headers())
        if letter.pool_id not in (None, self._evidence.pool_id):
            return
        if letter.pool_id is None and letter.position in self._failed_elsewhere:
            return
        decoder = self._id_decoders.get(letter.source_topic)
        named = [(one.pool_id, one.item_id) for one in decoder.decode([message]).records] if decoder else []
        is_certain = self._ids in named or letter.position in self._named
        if named:
            has_item_id = any(item_id == self._evidence.item_id for _, item_id in named)
            is_mentioned = has_item_id and letter.error_code == "unknown_pool"
        if is_certain or is_mentioned:
            at = message.timestamp()[1]
            is_outcome = letter.source_topic in self._outcome_topics
            self._evidence.add(
                DeadLettered(at, letter.error_code, letter.error, letter.position, is_outcome, is_certain)
            )
