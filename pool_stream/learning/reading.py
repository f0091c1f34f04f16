"""Reads one pool's dispatches, outcomes and drops from the topics. It changes nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from pool_stream.admin.past import Past
from pool_stream.admin.scanning import scan
from pool_stream.admin.scratch import scratch_database
from pool_stream.config.model import Config
from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_NAME_CHARS
from pool_stream.domain.partition import OUTCOMES, Partition
from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.pool.state import LET_GO
from pool_stream.domain.records import verdicts
from pool_stream.domain.records.events import Outcome
from pool_stream.domain.records.outputs import Dispatch, DropLine, Drops, part_of
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import LAST_TIME_MS, format_time, parse_time
from pool_stream.domain.wording import printable
from pool_stream.kafka import history, signature
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.positions import Position
from pool_stream.kafka.reader import Message
from pool_stream.kafka.topics import Cluster
from pool_stream.learning.findings import Findings, sum_up
from pool_stream.learning.ledger import DispatchRow, DropRow, Ledger, OutcomeRow
from pool_stream.presentation.progress import OnProgress, no_progress

_CLOCK_MARGIN_MS = 60_000  # a record's own time decides, and Kafka's timestamp may be from another clock
_ms = lru_cache(maxsize=16_384)(parse_time)

_FIELDS = (
    *("dispatch_id", "pool_id", "item_id", "queue_id", "score", "must_review"),
    *("first_recalled_at", "dispatched_at", "rules_version"),
)
_Dispatch = part_of(Dispatch, _FIELDS, ("reason", "audit_probability", "labels"), labels=dict[str, msgspec.Raw])
_DropLine: Any = part_of(DropLine, ("item_id", "reason"))
_Drops = part_of(Drops, ("pool_id", "dropped_at", "rules_version", "drops"), drops=list[_DropLine])
_decode_dispatch: Callable[[bytes], Any] = msgspec.json.Decoder(_Dispatch).decode
_decode_drops = msgspec.json.Decoder(_Drops).decode


def report(
    config: Config,
    rules: PoolRules,
    start: Position,
    end: Position | None = None,
    label: str | None = None,
    on_progress: OnProgress = no_progress,
) -> Findings:
    """About the dispatches between two positions, with every outcome that they have had by now."""
    with scratch_database("report") as db:
        ledger = Ledger(db)
        notes = _Reading(config, rules, ledger, label, on_progress).read(start, end)
        on_progress("counting", 0, 1)
        ledger.finish()
        findings = sum_up(ledger, rules, label)
    findings.notes += notes
    return findings


class _Reading:
    def __init__(
        self, config: Config, rules: PoolRules, ledger: Ledger, label: str | None, on_progress: OnProgress
    ) -> None:
        self._config = config
        self._rules = rules
        self._ledger = ledger
        self._label = label
        self._on_progress = on_progress
        self._cluster = Cluster(config)
        self._since = 0
        self._until = LAST_TIME_MS
        self._unreadable = 0

    def read(self, start: Position, end: Position | None) -> list[str]:
        """Gives notes."""
        layout = self._cluster.layout()
        queues = self._partitions(Past(self._cluster, layout).queue_topics(self._rules.pool_id))
        drops = self._partitions([self._config.topics.drops])
        outcomes = layout.of_role(OUTCOMES)
        self._since = self._time_of(start, [*queues, *drops, *outcomes])
        self._until = self._time_of(end, [*queues, *drops, *outcomes]) if end else LAST_TIME_MS
        if self._until <= self._since and end:
            raise UsageError("--to must be later than --from")
        notes = self._note_retention({"dispatches": queues, "outcomes": outcomes, "drops": drops})

        for _, messages in self._batches("dispatches", queues, self._since, self._until):
            self._ledger.add_dispatches(list(self._dispatches(messages)))
        decoders = input_decoders(self._config)
        for partition, messages in self._batches("outcomes", outcomes, self._since, LAST_TIME_MS):
            decoded = decoders[partition.topic].decode(messages)
            self._unreadable += len(decoded.refused)
            self._ledger.add_outcomes(self._outcomes(decoded.records))
        # What was dropped shortly before the range may be let go again in it, by a restore too.
        self._ledger.since = self._since
        drops_since = self._since - (self._rules.max_age_ms if self._ledger.counts[AUDIT] else 0)
        for _, messages in self._batches("drops", drops, drops_since, self._until):
            for message in messages:
                self._take_drops(message)
        if self._unreadable:
            notes.append(f"Records that could not be read were left out: {self._unreadable:,}.")
        return notes

    def _partitions(self, topics: Iterable[str]) -> list[Partition]:
        return [one for topic in self._cluster.describe(topics).values() for one in topic.as_partitions("output")]

    def _time_of(self, position: Position, partitions: list[Partition]) -> int:
        """Offsets stand for the time of the earliest record that they name."""
        if not position.offsets:
            return position.time_ms or 0
        position.check_names(partitions)
        records = history.records_at(self._cluster, position.resolve(self._cluster, partitions))
        return min((message.timestamp()[1] for message in records.values()), default=LAST_TIME_MS)

    def _note_retention(self, partitions: Mapping[str, list[Partition]]) -> list[str]:
        notes = []
        for what, some in partitions.items():
            cut = [partition for partition, earliest in self._cluster.earliest(some).items() if earliest]
            firsts = history.first_records(self._cluster, cut).values()
            if (kept_from := max((message.timestamp()[1] for message in firsts), default=0)) > self._since:
                at = format_time(kept_from)
                notes.append(f"Kafka may have removed {what} from before {at}. For whole figures, give --from {at}.")
        return notes

    def _batches(
        self, what: str, partitions: list[Partition], since: int, until: int
    ) -> Iterator[tuple[Partition, list[Message]]]:
        since -= _CLOCK_MARGIN_MS
        starts = Position(since if since > 0 else None).resolve(self._cluster, partitions)
        ends = self._cluster.ends(partitions)
        if until + _CLOCK_MARGIN_MS < LAST_TIME_MS:
            later = self._cluster.at_time(partitions, until + _CLOCK_MARGIN_MS)
            ends = {partition: min(end, later[partition]) for partition, end in ends.items()}
        return scan(self._config, what, starts, ends, self._on_progress)

    def _dispatches(self, messages: list[Message]) -> Iterator[DispatchRow]:
        for message in messages:
            try:
                sent = _decode_dispatch(message.value() or b"")
                at = _ms(sent.dispatched_at)
                first_recalled_at = _ms(sent.first_recalled_at)
                label = _text_of(msgspec.json.decode((sent.labels or {}).get(self._label, b"null")))
            except (ValueError, RecursionError):
                self._unreadable += 1
                continue
            is_ours = sent.pool_id == self._rules.pool_id and signature.signer(message) in (None, self._config.name)
            if not (is_ours and self._since <= at < self._until):
                continue
            probability = sent.audit_probability if sent.reason == AUDIT else None
            if sent.reason == AUDIT and not 0 < (probability or 0) <= 1:
                self._unreadable += 1
                continue
            yield DispatchRow(
                item_id=sent.item_id,
                at=at,
                dispatch_id=sent.dispatch_id,
                queue_id=sent.queue_id,
                score=sent.score,
                must_review=sent.must_review,
                reason=sent.reason,
                probability=probability,
                first_recalled_at=first_recalled_at,
                version=sent.rules_version,
                label=label,
            )

    def _outcomes(self, records: Iterable[Outcome]) -> Iterator[OutcomeRow]:
        for one in records:
            if one.pool_id == self._rules.pool_id:
                is_violating = verdicts.is_violating(self._rules.violating_verdicts, one.verdict)
                verdict = _text_of(one.verdict)
                yield OutcomeRow(one.item_id, one.reviewed_at, one.dispatch_id, one.closed, verdict, is_violating)

    def _take_drops(self, message: Message) -> None:
        try:
            batch = _decode_drops(message.value() or b"")
            at = _ms(batch.dropped_at)
        except (ValueError, RecursionError):
            self._unreadable += 1
            return
        if batch.pool_id == self._rules.pool_id and at < self._until:
            let_go = [drop for drop in batch.drops if drop.reason in LET_GO]
            self._ledger.counts.update(drop.reason for drop in let_go if at >= self._since)
            self._ledger.add_drops(DropRow(drop.item_id, at, batch.rules_version) for drop in let_go)


def _text_of(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return printable(text[:MAX_NAME_CHARS])
