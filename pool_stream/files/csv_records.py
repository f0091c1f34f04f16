"""CSV and TSV: each row becomes a JSON record."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from pool_stream.domain.errors import Refusal
from pool_stream.domain.formula.labels import Kind, kind_of
from pool_stream.domain.limits import MAX_LINE_CHARS, MAX_NESTING, SAMPLE_ROWS
from pool_stream.domain.rules import TALLIED
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import shown
from pool_stream.files.cells import id_reader, read_label, read_labels, read_payload, read_tallied
from pool_stream.files.columns import Column, Columns
from pool_stream.files.dates import Dates
from pool_stream.files.numbers import Numbers
from pool_stream.files.rows import Reading, Row
from pool_stream.files.table import Cells, Header, find_header, loosely, read_cells
from pool_stream.files.text import split_lines

_READERS: dict[str, Callable[[str], Any]] = {"payload": read_payload, "verdict": read_payload, "labels": read_labels}
_TOTAL = re.compile(
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|totale|totaal|sum|summe|somme|suma|gesamt(?:summe|ergebnis)?|ergebnis|average)"
    r"(?: g[eé]n[eé]ral| geral)?(?: ?:| \(.*\))?",
    re.IGNORECASE,
)


def csv_rows(pieces: Iterable[str], reading: Reading) -> Iterator[Row]:
    lines = split_lines(pieces)
    header = find_header(lines, reading.hints.columns.get("item_id", "item_id"))
    if header is None:
        return
    columns = Columns(header, reading)
    rows = read_cells(lines, header)
    sample = _sample(rows)
    converter = _Converter(header, columns, [row.cells for row in sample if row.cells], reading)
    yield from _records(chain(sample, rows), converter)


def _records(rows: Iterable[Cells], converter: "_Converter") -> Iterator[Row]:
    """A row of totals has the largest numbers, so it would be the best item. It passes only if an item follows."""
    held: Cells | None = None
    for row in rows:
        if held:
            yield converter.row(held) if converter.is_item(row.cells) else converter.refuse_total(held)
            held = None
        if row.cells and converter.is_header(row.cells):
            continue  # files were joined end to end
        if row.cells and converter.total_name(row.cells):
            held = row
        else:
            yield converter.row(row)
    if held:
        yield converter.refuse_total(held)


def _sample(rows: Iterator[Cells]) -> list[Cells]:
    """The first rows, which show how the file spells numbers and dates."""
    sample: list[Cells] = []
    chars = 0
    while len(sample) < SAMPLE_ROWS and chars < MAX_LINE_CHARS // 2 and (row := next(rows, None)):
        sample.append(row)
        chars += row.chars
    return sample


class _Converter:
    def __init__(self, header: Header, columns: Columns, sample: list[list[str]], reading: Reading) -> None:
        self._names = header.names
        self._columns = columns
        self._reading = reading
        self._width = max(position for position, name in enumerate(header.names) if name) + 1
        self._unnamed = [position for position, name in enumerate(header.names) if not name]
        self._id_positions = [column.position for column in columns.fields if column.name == "item_id"]
        sample = [cells for cells in sample if not self.total_name(cells)]  # `Total` says nothing of how ids look
        self._numbers = Numbers(_cells_at(self._number_positions(), sample), header.delimiter, reading.hints.decimal)
        self._fields = [
            (position, name, self._field_reader(name, _cells_at([position], sample)))
            for position, name, *_ in columns.fields
        ]
        self._sample = sample
        self._id_readers: dict[int, Callable[[str], str]] = {}  # of the `distinct` columns, by position

    def _field_reader(self, name: str, sample: list[str]) -> Callable[[str], Any]:
        if name.endswith("_id"):
            return id_reader(sample, self._reading.note)
        if name.endswith("_at"):
            dates = Dates(sample, self._reading)
            return lambda cell: format_time(dates.read(cell))
        return _READERS.get(name, str)

    def _number_positions(self) -> list[int]:
        """Only columns declared as numbers show the decimal mark: elsewhere `1,2` may be a list."""
        numbers = {
            loosely(name)
            for pool in self._reading.pools.values()
            for name, default in pool.labels.items()
            if kind_of(default) is Kind.NUMBER and pool.accumulate.get(name) not in TALLIED
        }
        return [column.position for column in self._columns.labels if loosely(column.name) in numbers]

    def is_header(self, cells: list[str]) -> bool:
        return cells[1:] == self._names[1:] and cells[0].lstrip("\ufeff") == self._names[0]

    def total_name(self, cells: list[str]) -> str | None:
        """Only the id counts: elsewhere the word may be a label's value, and a row with no id is refused anyway."""
        return next(filter(_TOTAL.fullmatch, _cells_at(self._id_positions, [cells])), None)

    def is_item(self, cells: list[str] | None) -> bool:
        """False for what may follow a table's last row: a footnote, more totals, or the next table's header."""
        if cells is None or self.is_header(cells) or self.total_name(cells):
            return False
        return sum(map(bool, cells)) >= min(2, self._width)

    def refuse_total(self, row: Cells) -> Row:
        name = shown(self.total_name(row.cells or []))
        message = f"{name} ends the table, so it looks like a row of totals; remove it, or move it up if it is an item"
        return Row(row.line, b"", Refusal("wrong_type", message))

    def row(self, row: Cells) -> Row:
        try:
            return Row(row.line, self._record(row.cells))
        except Refusal as refusal:
            return Row(row.line, b"", refusal)

    def _record(self, cells: list[str] | None) -> bytes:
        if cells is None:
            raise Refusal("wrong_type", 'a quote is out of place; put the cell in quotes, and write "" for one inside')
        self._check_width(cells)
        record: dict[str, Any] = {}
        if self._reading.pool_id is not None:
            record["pool_id"] = self._reading.pool_id  # a pool_id cell replaces it
        position = 0
        try:
            for position, name, read in self._fields:
                if cells[position]:
                    record[name] = read(cells[position])
            for column in self._columns.labels_of(record.get("pool_id", "")):
                position = column.position
                if cells[position] and (value := self._label(column, cells[position])) is not None:
                    record.setdefault("labels", {})[column.name] = value
        except ValueError as error:
            raise Refusal("wrong_type", f"column {position + 1} ({shown(self._names[position])}): {error}") from None
        return _encode(record)

    def _label(self, column: Column, cell: str) -> Any:
        if column.accumulation not in TALLIED:
            return read_label(cell, column.kind, self._numbers)
        if column.accumulation == "count":  # any value counts, so none is refused
            return read_tallied(cell, str)
        if column.position not in self._id_readers:
            sample = _cells_at([column.position], self._sample)
            self._id_readers[column.position] = id_reader(sample, self._reading.note)
        return read_tallied(cell, self._id_readers[column.position])

    def _check_width(self, cells: list[str]) -> None:
        is_short = len(cells) < self._width
        is_long = any(cells[len(self._names) :])  # empty cells past the header are only trailing delimiters
        if is_short or is_long:
            mend = "add the missing ones" if is_short else "quote a cell that holds the delimiter"
            raise Refusal("wrong_type", f"the row has {len(cells)} cells and the header has {self._width}; {mend}")
        for position in self._unnamed:
            if position < len(cells) and cells[position]:
                self._reading.note(f"column {position + 1} has no name, so it is left out")


def _cells_at(positions: list[int], rows: list[list[str]]) -> list[str]:
    return [row[position] for row in rows for position in positions if position < len(row) and row[position]]


def _encode(record: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeError:
        raise Refusal(
            "bad_json", "the row holds bytes that are not text in the file's encoding; see --encoding"
        ) from None
    except RecursionError:
        raise Refusal("too_large", f"a cell is nested more than {MAX_NESTING} deep; flatten it") from None
