"""Puts the columns that an entry found together, as recalls or as outcomes."""

import copy
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from pool_stream.domain.errors import Refusal
from pool_stream.domain.limits import MAX_ITEM_BYTES, MAX_LABELS, MAX_RECORD_BYTES
from pool_stream.domain.records import fields
from pool_stream.domain.records.batches import Rows
from pool_stream.domain.records.entries import Entry
from pool_stream.domain.records.events import DELETE, RECALL, UPDATE, WITHDRAW, Labels, Outcome, Recall
from pool_stream.domain.records.json_values import check_text, check_value, too_large
from pool_stream.domain.records.messages import Message
from pool_stream.domain.records.paths import MISSING
from pool_stream.domain.records.sources import ALL_POOLS, LABEL_PREFIX
from pool_stream.domain.times import LAST_TIME_MS
from pool_stream.domain.wording import shown

_R = TypeVar("_R", Recall, Outcome)

_FEW_TARGETS = 16  # so few copies of parts of a small event are still well within an item's limits


class Assembler:
    def __init__(self, entry: Entry, pool_ids: Sequence[str], *, is_alone: bool) -> None:
        """`pool_ids` is what `pools: all` means. An entry `is_alone` if its topic has no other."""
        source = entry.source
        self._entry = entry
        self._pools = pool_ids if source.pools == ALL_POOLS else source.pools
        self.records_an_event = 1 if self._pools is None else len(self._pools)
        self._label_targets = [target for target in source.targets if target.startswith(LABEL_PREFIX)]
        self._maps_all_labels = "labels" in source.targets
        self._shares_labels = bool(source.targets or source.when) or not is_alone
        self._only_moves_values = not source.queries and len(source.targets) <= _FEW_TARGETS

    def recalls(self, rows: Rows, partition: str) -> list[Recall]:
        entry = self._entry
        pools = self._pool_columns(rows)
        item_ids = self._ids("item_id", rows)
        timestamps = _timestamps(rows)
        times = fields.times(rows, "recalled_at", entry.column("recalled_at", rows), timestamps, entry.zone)
        actions = fields.actions(rows, entry.column("action", rows))
        labels, payloads = self._contents(rows, actions)
        if not (self._only_moves_values and rows.are_surely_sound):
            rows.each(_check_recall, rows.values, labels, payloads)

        places = (*_places(rows, partition), timestamps, _epochs(rows))
        recalls: list[Recall] = []
        for number, pool_ids in enumerate(pools):
            # A pool's scorer puts labels into its own types, in place.
            own_labels = map(copy.copy, labels) if number else labels
            made = map(Recall, pool_ids, item_ids, times, own_labels, payloads, actions, *places)
            recalls += _without_failed(made, rows)
        return recalls

    def withdrawals(self, tombstones: Rows, partition: str) -> list[Recall]:
        pools = self._pool_columns(tombstones)
        item_ids = self._ids("item_id", tombstones)
        timestamps = _timestamps(tombstones)
        times = fields.times(tombstones, "recalled_at", [MISSING] * len(tombstones), timestamps, None)
        action = DELETE if self._entry.source.constants.get("action") == DELETE else WITHDRAW
        places = (*_places(tombstones, partition), timestamps, _epochs(tombstones))
        recalls: list[Recall] = []
        for pool_ids in pools:
            labels: list[Labels] = [{} for _ in item_ids]
            made = map(Recall, pool_ids, item_ids, times, labels, repeat(b""), repeat(action), *places)
            recalls += _without_failed(made, tombstones)
        return recalls

    def outcomes(self, rows: Rows, partition: str) -> list[Outcome]:
        entry = self._entry
        pools = self._pool_columns(rows)
        item_ids = self._ids("item_id", rows)
        timestamps = _timestamps(rows)
        times = fields.times(rows, "reviewed_at", entry.column("reviewed_at", rows), timestamps, entry.zone)
        reported = [at if 0 <= at <= LAST_TIME_MS else time for at, time in zip(timestamps, times, strict=True)]
        dispatch_ids = rows.each(_dispatch_id, entry.column("dispatch_id", rows))
        closed = rows.each(fields.is_closed, entry.column("status", rows), repeat(entry.source.statuses))
        verdicts = [None if verdict is MISSING else verdict for verdict in entry.column("verdict", rows)]
        if not (self._only_moves_values and rows.are_surely_sound):
            rows.each(_check_outcome, rows.values, verdicts)

        places = _places(rows, partition)
        outcomes: list[Outcome] = []
        for pool_ids in pools:
            made = map(Outcome, pool_ids, item_ids, times, reported, dispatch_ids, closed, verdicts, *places)
            outcomes += _without_failed(made, rows)
        return outcomes

    def _pool_columns(self, rows: Rows) -> list[Iterable[str]]:
        if self._pools is None:
            return [self._ids("pool_id", rows)]
        return [repeat(pool_id) for pool_id in self._pools]

    def _ids(self, target: str, rows: Rows) -> list[str]:
        return fields.ids(rows, target, self._entry.column(target, rows), self._entry.when_missing(target))

    def _contents(self, rows: Rows, actions: Sequence[str]) -> tuple[list[Labels], list[bytes]]:
        """Labels and payloads. An update uses no payload and a withdrawal neither, so a flaw there spoils nothing."""
        if actions.count(RECALL) == len(actions):
            return self._labels(rows), self._payloads(rows)
        if actions.count(UPDATE) == len(actions):
            return self._labels(rows), [b""] * len(actions)
        labels = rows.read_some([action not in (WITHDRAW, DELETE) for action in actions], self._labels, dict)
        payloads = rows.read_some(
            [action not in (WITHDRAW, DELETE, UPDATE) for action in actions], self._payloads, bytes
        )
        return labels, payloads

    def _payloads(self, rows: Rows) -> list[bytes]:
        return _payloads(self._entry.column("payload", rows))

    def _labels(self, rows: Rows) -> list[Labels]:
        labels = self._whole_labels(rows)
        for target in self._label_targets:
            name = target.removeprefix(LABEL_PREFIX)
            for of_row, value in zip(labels, self._entry.column(target, rows), strict=True):
                if value is not MISSING:
                    of_row[name] = value
        return labels

    def _whole_labels(self, rows: Rows) -> list[Labels]:
        """Copies, where a constant or an event may serve several records."""
        column = self._entry.column("labels", rows)
        if column.count(MISSING) == len(column):
            return [{} for _ in column]
        if set(map(type, column)) == {dict}:
            return list(map(dict.copy, column)) if self._shares_labels else column
        # An event in a shape of its own may mean something else by `labels`.
        if self._maps_all_labels or not self._label_targets:
            column = rows.each(fields.read_labels, column)
        return [value.copy() if type(value) is dict else {} for value in column]


def _timestamps(rows: Rows) -> list[int]:
    return [message.timestamp()[1] for message in rows.messages]


def _places(rows: Rows, partition: str) -> tuple[Iterable[Any], ...]:
    """The columns `source`, `offset`, `key` and `value`."""
    offsets = [message.offset() for message in rows.messages]
    keys = [message.key() for message in rows.messages]
    return repeat(partition), offsets, keys, rows.values


def _epochs(rows: Rows) -> list[int]:
    """They never fall within a partition, and seldom change."""
    messages = rows.messages
    if messages[0].leader_epoch() == messages[-1].leader_epoch():
        return [_epoch(messages[0])] * len(messages)
    return list(map(_epoch, messages))


def _epoch(message: Message) -> int:
    epoch = message.leader_epoch()
    return -1 if epoch is None else epoch


def _payloads(column: list[Raw]) -> list[bytes]:
    """Copies, which don't keep whole records alive."""
    try:
        payloads = list(map(bytes, column))
    except TypeError:
        payloads = [b"" if raw is MISSING else bytes(raw) for raw in column]
    if b"null" in payloads:
        return [b"" if payload == b"null" else payload for payload in payloads]
    return payloads


def _dispatch_id(value: Any) -> str | None:
    return None if fields.is_absent(value) else fields.read_id("dispatch_id", value)


def _check_recall(value: bytes, labels: Labels, payload: bytes) -> None:
    if len(value) > MAX_RECORD_BYTES:
        raise too_large(value)
    if len(labels) > MAX_LABELS:
        raise Refusal("too_large", f"the record has {len(labels):,} labels, and the limit is {MAX_LABELS:,}")
    for name, label in labels.items():
        if not (name.isascii() and type(label) in (int, bool)):
            check_value(f"label {shown(name)}", {name: label})
    check_text(payload)
    if (size := len(msgspec.json.encode(labels)) + len(payload)) > MAX_ITEM_BYTES:
        raise Refusal("too_large", f"the labels and payload would take {size:,} bytes; the limit is {MAX_ITEM_BYTES:,}")


def _check_outcome(value: bytes, verdict: Any) -> None:
    if len(value) > MAX_RECORD_BYTES:
        raise too_large(value)
    check_value("the verdict", verdict)


def _without_failed(records: Iterable[_R], rows: Rows) -> Iterable[_R]:
    if not rows.failed:
        return records
    return compress(records, [index not in rows.failed for index in rows.indexes])
