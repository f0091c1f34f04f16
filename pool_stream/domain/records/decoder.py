"""From the input topics' messages to recalls and outcomes. The worker and every command read input through this.

Each entry whose `when` holds makes a record for each of its pools. An event ends in one of three ways:

- **taken** by one or more entries;
- **skipped**, if no entry takes it;
- **refused**, once, if it can't be parsed or some entry can't read it. What the other entries made of it stands.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from pool_stream.domain.errors import Refusal
from pool_stream.domain.faults import as_refusal
from pool_stream.domain.partition import OUTCOMES, RECALLS
from pool_stream.domain.records import json_values
from pool_stream.domain.records.assembly import Assembler
from pool_stream.domain.records.batches import Batch, Event, Rows
from pool_stream.domain.records.entries import Entry
from pool_stream.domain.records.matches import TopicTally
from pool_stream.domain.records.messages import Message, Registry, Unavailable
from pool_stream.domain.records.paths import projections
from pool_stream.domain.records.queries import Interpreter
from pool_stream.domain.records.sources import OUTCOME_FIELDS, RECALL_FIELDS, Source, by_topic

_IDS = ("pool_id", "item_id")


@dataclass(slots=True)
class Decoded:
    records: list[Any] = field(default_factory=list)  # recalls or outcomes, in the order of their offsets
    refused: list[tuple[Any, Refusal]] = field(default_factory=list)  # with their messages
    skipped: int = 0


class TopicDecoder:
    """For one thread."""

    def __init__(
        self, role: str, sources: Sequence[Source], pool_ids: Iterable[str] = (), registry: Registry | None = None
    ) -> None:
        """`sources` are one topic's entries, and `pool_ids` is what `pools: all` means."""
        self.role = role
        self.sources = sources
        self._topic = sources[0].topic
        self._format = sources[0].format
        self._registry = registry
        interpreter = Interpreter(self._key_text)
        record_fields = RECALL_FIELDS if role == RECALLS else OUTCOME_FIELDS
        self._entries = [Entry(source, record_fields, interpreter) for source in sources]
        self._needs_object = not any(entry.reads_any_json for entry in self._entries)
        self._refuses_tombstones = all(source.tombstones == "refuse" for source in sources)
        self.reads_outside_value = any(entry.reads_outside_value for entry in self._entries)  # the key or a header
        # The paths of `when` come first, so that an event which is skipped is parsed only once.
        paths = [path for entry in self._entries for path in entry.when_paths]
        paths += [path for entry in self._entries for path in entry.paths]
        self._projections = projections(paths)
        self.tally = TopicTally([entry.tally for entry in self._entries])
        self.set_pools(pool_ids)

    def set_pools(self, pool_ids: Iterable[str]) -> None:
        self._pool_ids = list(pool_ids)
        is_alone = len(self._entries) == 1
        self._assemblers = [Assembler(entry, self._pool_ids, is_alone=is_alone) for entry in self._entries]

    @property
    def records_an_event(self) -> int:
        """At most."""
        return sum(assembler.records_an_event for assembler in self._assemblers)

    def decode(self, messages: Sequence[Message], partition: str = "") -> Decoded:
        """Whatever the bytes, it raises nothing but Unavailable. `partition` becomes each record's `source`."""
        if not messages:
            return Decoded()
        try:
            decoded = self._decode(messages, partition)
        except Unavailable:
            if self._registry and self._format != "json":
                self._registry.look_ahead(self._topic, messages)
            raise
        except Exception as error:  # a fault of ours, which is narrowed down to the records that meet it
            if len(messages) > 1:
                middle = len(messages) // 2
                return _joined(self.decode(messages[:middle], partition), self.decode(messages[middle:], partition))
            decoded = Decoded(refused=[(messages[0], as_refusal(error))])
        self.tally.events += len(messages)
        self.tally.skipped += decoded.skipped
        self.tally.refused += len(decoded.refused)
        return decoded

    def for_ids(self, *, asks_when: bool = True) -> "TopicDecoder":
        """One that finds the pool ids and item ids of an event, whatever else is wrong with it."""
        sources = [_only_ids(source if asks_when else replace(source, when=None)) for source in self.sources]
        return TopicDecoder(RECALLS, sources, self._pool_ids, self._registry)

    def _decode(self, messages: Sequence[Message], partition: str) -> Decoded:
        batch = Batch(messages, self._projections, self._parse, is_json=self._format == "json")
        readable = batch.readable()
        for index in list(batch.refused):
            if all(entry.passes_over(messages[index]) for entry in self._entries):
                del batch.refused[index]
        records: list[Any] = []
        takings: list[Sequence[int]] = []
        for entry, assembler in zip(self._entries, self._assemblers, strict=True):
            if rows := entry.take(Rows(batch, readable)):
                assemble = assembler.recalls if self.role == RECALLS else assembler.outcomes
                records += assemble(rows, partition)
                takings.append(rows.indexes)
            if batch.tombstones and entry.source.tombstones == "withdraw":
                records += assembler.withdrawals(Rows(batch, batch.tombstones), partition)
                takings.append(batch.tombstones)
        if len(takings) == 1 and len(takings[0]) == len(records) == len(messages) and not batch.refused:
            return Decoded(records)  # the usual case: one record for each event

        taken: set[int] = set().union(*takings)
        if self._refuses_tombstones:
            batch.refused |= dict.fromkeys(batch.tombstones, _tombstone())

        if len(self._entries) > 1 or batch.tombstones or len(records) > len(taken - batch.refused.keys()):
            records.sort(key=attrgetter("offset"))  # those of one event keep the order of the entries
        refused = [(messages[index], batch.refused[index]) for index in sorted(batch.refused)]
        return Decoded(records, refused, skipped=len(messages) - len(taken.union(batch.refused)))

    def _parse(self, message: Message) -> Event:
        if self._format == "json":
            event = Event(*json_values.read_event(message.value() or b""))
        else:
            assert self._registry
            event = Event(self._registry.read(self._topic, self._format, message))
        is_tombstone = event.parsed is None and not self._refuses_tombstones
        if self._needs_object and not (isinstance(event.parsed, dict) or is_tombstone):
            raise json_values.not_an_object(event.parsed)
        return event

    def _key_text(self, message: Message) -> str | None:
        return self._registry.key_text(self._topic, message) if self._registry else None


def topic_decoders(
    recalls: Iterable[Source], outcomes: Iterable[Source], pool_ids: Sequence[str], registry: Registry | None
) -> dict[str, TopicDecoder]:
    return {
        topic: TopicDecoder(role, entries, pool_ids, registry)
        for role, sources in ((RECALLS, recalls), (OUTCOMES, outcomes))
        for topic, entries in by_topic(sources).items()
    }


def _tombstone() -> Refusal:
    return Refusal(
        "bad_json", "the record has no value; if it is a tombstone, set the topic's `tombstones` to skip or withdraw"
    )


def _joined(first: Decoded, second: Decoded) -> Decoded:
    return Decoded(first.records + second.records, first.refused + second.refused, first.skipped + second.skipped)


def _only_ids(source: Source) -> Source:
    def of_ids(mapping: Any) -> dict[str, Any]:
        return {target: value for target, value in mapping.items() if target in _IDS}

    blanks = dict.fromkeys(name for name in RECALL_FIELDS if name not in _IDS)
    constants = of_ids(source.constants) | blanks
    return replace(source, constants=constants, fields=of_ids(source.fields), queries=of_ids(source.queries))
