"""What the file reader takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Literal, NamedTuple

from pool_stream.domain.errors import Refusal
from pool_stream.domain.records.sources import OUTCOME_FIELDS, RECALL_FIELDS
from pool_stream.domain.rules import PoolRules

RecordKind = Literal["recalls", "outcomes"]


class Row(NamedTuple):
    """One record of a file, as the JSON that a producer would send. With a `problem`, the value is empty."""

    line: int
    value: bytes
    problem: Refusal | None = None


@dataclass(frozen=True, slots=True)
class Hints:
    """What the user says about a file that the file can't say itself."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a record field or a label, to the column that holds it
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    timezone: tzinfo | None = None
    own_shape: bool = False  # it holds JSON events for a topic with `fields`, not standard records
    notes_absent_labels: bool = True  # off for a caller that tells of those itself


@dataclass(frozen=True, slots=True)
class Reading:
    kind: RecordKind
    pool_id: str | None
    pools: Mapping[str, PoolRules]
    hints: Hints
    note: Callable[[str], None]  # tells the user of an assumption, once

    @property
    def fields(self) -> tuple[str, ...]:
        return RECALL_FIELDS if self.kind == "recalls" else OUTCOME_FIELDS


class Unreadable(Exception):
    """The file can't be read from this line on, or at all."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line
