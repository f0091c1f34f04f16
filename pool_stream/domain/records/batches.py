"""A batch of one topic's events, read by columns: one path at a time, for all events at once.

That keeps the loops over ordinary events out of Python. An event that a projection refuses
is parsed whole, and only its own cells are filled in one by one.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from pool_stream.domain.errors import Refusal
from pool_stream.domain.faults import as_refusal
from pool_stream.domain.records.json_values import are_surely_sound, check_value, exact_text
from pool_stream.domain.records.messages import Message, Unavailable
from pool_stream.domain.records.paths import MISSING, Path, Projection, find


class Event(NamedTuple):
    parsed: Any
    text: bytes | None = None  # if it came as flawless JSON


_TOMBSTONE = Event(None)


class Batch:
    def __init__(
        self,
        messages: Sequence[Message],
        projections: Sequence[Projection],
        parse: Callable[[Message], Event],
        *,
        is_json: bool,
    ) -> None:
        self.messages = messages
        self.values: list[Any] = [message.value() for message in messages]
        self.projections = projections
        self.refused: dict[int, Refusal] = {}  # by index, with the first cause
        self.tombstones: list[int] = []
        self.other_than_objects: dict[int, Any] = {}  # lists, texts and the like, by index
        self._parse = parse
        self._events: dict[int, Event] = {}

        self.texts: list[Any] = self.values if is_json else list(map(self._as_json, range(len(messages))))
        self.projected, odd = projections[0].parse(self.texts)
        self.odd = set(odd)
        for index in odd:
            self._parse_odd(index)

    def readable(self) -> Sequence[int]:
        """Ask before any entry has refused an event."""
        if not (self.refused or self.tombstones):
            return range(len(self.messages))
        unreadable = {*self.refused, *self.tombstones}
        return [index for index in range(len(self.messages)) if index not in unreadable]

    def event(self, index: int) -> Event:
        if index not in self._events:
            self._events[index] = self._parse(self.messages[index])
        return self._events[index]

    def _as_json(self, index: int) -> bytes | None:
        """So that the projections can read an event of another format. They refuse None."""
        try:
            return exact_text(self.event(index).parsed)
        except Refusal:  # `_parse_odd` meets it again
            return None

    def _parse_odd(self, index: int) -> None:
        if self.values[index] is None:
            self._events[index] = _TOMBSTONE
        try:
            parsed = self.event(index).parsed
        except Refusal as refusal:
            self.refused[index] = refusal
            return
        if parsed is None:  # a JSON serializer may write a tombstone as `null`
            self.tombstones.append(index)
        elif not isinstance(parsed, dict):
            self.other_than_objects[index] = parsed


class Rows:
    """Some of a batch's events, as one entry reads them. A row that fails stays in place until the end."""

    def __init__(self, batch: Batch, indexes: Sequence[int]) -> None:
        self.batch = batch
        self.indexes = indexes
        self.failed: set[int] = set()  # indexes
        self._columns: dict[Path, list[Any]] = {}

    def __len__(self) -> int:
        return len(self.indexes)

    @cached_property
    def messages(self) -> Sequence[Message]:
        return self._pick(self.batch.messages)

    @cached_property
    def values(self) -> Sequence[bytes]:
        values = self._pick(self.batch.values)
        return [value or b"" for value in values] if self.batch.tombstones else values

    @cached_property
    def _texts(self) -> Sequence[bytes]:
        return self._pick(self.batch.texts)

    @cached_property
    def are_surely_sound(self) -> bool:
        """Whether any part of any of them is valid JSON, and well within every limit."""
        return self.batch.odd.isdisjoint(self.indexes) and are_surely_sound(self._texts)

    def column(self, path: Path) -> list[Any]:
        if path not in self._columns:
            self._columns[path] = self._read_column(path)
        return self._columns[path]

    def read_some(
        self, chosen: Sequence[bool], read: Callable[["Rows"], list[Any]], blank: Callable[[], Any]
    ) -> list[Any]:
        """A column for which only the chosen rows are read. The others get blanks, and can't fail by it."""
        some = Rows(self.batch, list(compress(self.indexes, chosen)))
        some.failed = self.failed
        cells = iter(read(some) if some else ())
        return [next(cells) if is_chosen else blank() for is_chosen in chosen]

    def sample(self) -> Any:
        """The first of them, parsed. MISSING if it can't be."""
        try:
            return self.batch.event(self.indexes[0]).parsed
        except Refusal:  # its dead letter says why, if anything reads it
            return MISSING

    def each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        """Calls it for each row that has not failed. One for which it raises fails."""
        cells = zip(self.indexes, zip(*columns, strict=False), strict=False)
        return [self._attempt(index, function, arguments) for index, arguments in cells]

    def _attempt(self, index: int, function: Callable[..., Any], arguments: Iterable[Any]) -> Any:
        if index in self.failed:
            return MISSING
        try:
            return function(*arguments)
        except Unavailable:
            raise
        except Exception as error:
            self.failed.add(index)
            self.batch.refused.setdefault(index, as_refusal(error))
            return MISSING

    def _read_column(self, path: Path) -> list[Any]:
        projection = next((one for one in self.batch.projections if path in one.paths), None)
        if projection is None:
            return self.each(lambda index: self._find(index, path), self.indexes)
        if projection is self.batch.projections[0]:
            projected = self._pick(self.batch.projected)
            odd = [at for at, one in enumerate(projected) if one is None] if self.batch.odd else []
        else:
            projected, odd = projection.parse(self._texts)
        column = projection.column(path, projected)
        for at in odd:
            column[at] = self._attempt(self.indexes[at], self._find, (self.indexes[at], path))
        return column

    def _find(self, index: int, path: Path) -> Any:
        if path.is_raw and not path.keys and index not in self.batch.odd:
            return Raw(self.batch.texts[index])
        event = self.batch.event(index)
        if path.is_raw and event.text is not None:
            return find(Raw(event.text), path)
        found = find(event.parsed, path)
        return as_raw(found) if path.is_raw else found

    def _pick(self, of_batch: Sequence[Any]) -> Sequence[Any]:
        return of_batch if len(self.indexes) == len(of_batch) else [of_batch[index] for index in self.indexes]


def as_raw(value: Any) -> Any:
    if value is MISSING:
        return MISSING
    check_value("the payload", value)  # the encoder would write NaN as null
    return Raw(msgspec.json.encode(value))
