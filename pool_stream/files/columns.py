"""What each column of a table means."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pool_stream.domain.formula.labels import Kind, kind_of
from pool_stream.domain.limits import MAX_COLUMNS
from pool_stream.domain.records.sources import LABEL_PREFIX
from pool_stream.domain.rules import Accumulation
from pool_stream.domain.wording import shown, suggestion
from pool_stream.files.rows import Reading, Unreadable
from pool_stream.files.table import Header, loosely


class Column(NamedTuple):
    position: int
    name: str  # of the record field or the label
    kind: Kind | None = None  # a label's declared type
    accumulation: Accumulation | None = None


class Columns:
    def __init__(self, header: Header, reading: Reading) -> None:
        if len(header.names) > MAX_COLUMNS:
            raise Unreadable(f"the header has more than {MAX_COLUMNS:,} columns; remove some", header.line)
        self._header = header
        self._reading = reading
        self.fields: list[Column] = []
        self.labels: list[Column] = []
        for column, is_field in self._meanings():
            if is_field:
                self.fields.append(column)
            elif reading.kind == "recalls":  # outcomes have no labels
                self.labels.append(column)
        self._check_distinct(self.fields)
        self._check_distinct(self.labels)
        self._by_pool: dict[str, list[Column]] = {}
        if reading.pool_id is None and all(column.name != "pool_id" for column in self.fields):
            raise Unreadable("there is no pool_id column; pass --pool ID, or --column pool_id=NAME", header.line)

    def labels_of(self, pool_id: str) -> list[Column]:
        """The label columns, with the names and types that this pool declares."""
        if pool_id not in self._by_pool:
            if pool_id not in self._reading.pools:
                return self.labels
            self._by_pool[pool_id] = self._declared_by(pool_id)
        return self._by_pool[pool_id]

    def _meanings(self) -> Iterator[tuple[Column, bool]]:
        """Each column, and whether it is a record field. Those that --column names come first."""
        named = {target: self._position(name) for target, name in self._reading.hints.columns.items()}
        for target, position in named.items():
            yield Column(position, target.removeprefix(LABEL_PREFIX)), target in self._reading.fields
        fields = {loosely(name): name for name in self._reading.fields}
        for position, name in enumerate(self._header.names):
            field = fields.get(loosely(name))
            label = name[len(LABEL_PREFIX) :] if name.lower().startswith(LABEL_PREFIX) else name
            targets = [field] if field else [label, LABEL_PREFIX + label]
            is_replaced = any(target in named for target in targets)  # --column takes it from another column
            if label and position not in named.values() and not is_replaced:
                yield Column(position, field or label), field is not None

    def _position(self, name: str) -> int:
        names = self._header.names
        if name in names:
            return names.index(name)
        loose_names = [loosely(written) for written in names]
        if loosely(name) in loose_names:
            return loose_names.index(loosely(name))
        raise Unreadable(f"there is no column {shown(name)} ({suggestion(name, names)})", self._header.line)

    def _declared_by(self, pool_id: str) -> list[Column]:
        rules = self._reading.pools[pool_id]
        declared = rules.labels
        exact = {column.name for column in self.labels}
        by_spelling = {loosely(name): name for name in declared if name not in exact}
        columns = []
        for position, written, *_ in self.labels:
            name = written if written in declared else by_spelling.get(loosely(written), written)
            columns.append(Column(position, name, kind_of(declared.get(name)), rules.accumulate.get(name)))
        self._check_distinct(columns)
        absent = declared.keys() - {column.name for column in columns}
        has_label_columns = self.labels and all(column.name != "labels" for column in self.fields)
        if absent and has_label_columns and self._reading.hints.notes_absent_labels:
            names = ", ".join(map(shown, sorted(absent)[:10]))
            self._reading.note(f"no column gives pool {shown(pool_id)} these labels, so defaults are used: {names}")
        return columns

    def _check_distinct(self, columns: Iterable[Column]) -> None:
        seen: dict[str, int] = {}
        for position, name, *_ in columns:
            if seen.setdefault(name, position) != position:
                both = f"columns {seen[name] + 1} and {position + 1}"
                raise Unreadable(f"{both} are both {shown(name)}; remove or rename one", self._header.line)
