"""The records that pool-stream writes. The worker encodes these, commands decode them, and schemas/ describes them.

msgspec checks only the plain types. Each `Field` is for the schemas, which `models` derives from these classes.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec
from msgspec import UNSET, Struct, UnsetType
from pydantic import Field

from pool_stream.domain.limits import MAX_ID_BYTES, MAX_LABELS

R = TypeVar("R", bound=Struct)

MAX_DROPS_IN_RECORD = 1000

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES)]
Time = Annotated[
    str, Field(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$", json_schema_extra={"format": "date-time"})
]
Labels = Annotated[dict[str, Any], Field(max_length=MAX_LABELS)]
Score = Annotated[float, Field(allow_inf_nan=False)]
Chance = Annotated[float, Field(gt=0, le=1)]
Digits = Annotated[str, Field(pattern=r"^\d+$")]
Headers = list[tuple[str, str | bytes | None]]

DropReason = Literal["evicted", "expired", "withdrawn", "duplicate"]
DispatchReason = Literal["timeout", "score_rose", "audit"]
CancelReason = Literal["withdrawn", "timed_out"]
ErrorCode = Literal[
    "bad_json",
    "missing_id",
    "wrong_type",
    "unknown_pool",
    "formula_error",
    "score_not_finite",
    "too_large",
    "future_time",
    "query_error",
    "bad_encoding",
    "internal_error",
]


def _doc(description: str) -> Any:
    return Field(description=description)


class Dispatch(Struct, kw_only=True, gc=False):
    """An item leaves its pool for one queue. The Kafka key is the item id."""

    dispatch_id: Annotated[Id, _doc("Unique to this dispatch. Return it in the outcome.")]
    pool_id: Annotated[Id, _doc("The pool that the item left.")]
    item_id: Annotated[Id, _doc("As in the recall, and always a string.")]
    queue_id: Annotated[Id, _doc("The queue that it went to.")]
    score: Annotated[Score, _doc("The score with which it left.")]
    must_review: Annotated[bool, _doc("Whether the pool's `must_review` rule has held for it.")]
    labels: Annotated[Labels, _doc("The recalls' labels, without the pool's defaults.")]
    payload: Annotated[Any, _doc("The recall's payload, or null.")] = None
    first_recalled_at: Annotated[Time, _doc("The first recall of this stay in the pool.")]
    recalled_at: Annotated[Time, _doc("The latest recall.")]
    dispatched_at: Annotated[Time, _doc("When it left the pool.")]
    expires_at: Annotated[Time, _doc("When it leaves the backlog if no outcome has come.")]
    rules_version: Annotated[str, _doc("The version of the pool's rules at the dispatch.")]
    reason: Annotated[str | UnsetType, _doc("Present when the item is sent again, or for the audit: why.")] = UNSET
    previous_dispatch_id: Annotated[Id | UnsetType, _doc("If it is sent again: the dispatch that it follows.")] = UNSET
    audit_probability: Annotated[Chance | UnsetType, _doc("For an audit: its chance of being in the sample.")] = UNSET


class Cancellation(Struct, gc=False):
    """A dispatch needs no review any more. The Kafka key is the item id. After a fault it may repeat."""

    pool_id: Annotated[Id, _doc("As in the dispatch.")]
    item_id: Annotated[Id, _doc("As in the dispatch.")]
    dispatch_id: Annotated[Id, _doc("The dispatch that is cancelled. A later one of the same item stands.")]
    queue_id: Annotated[Id, _doc("As in the dispatch.")]
    reason: Annotated[str, _doc("Answer `withdrawn` with a `closed` outcome. `timed_out` needs no answer.")]
    cancelled_at: Annotated[Time, _doc("When the pool found that out.")]


class DropLine(Struct, omit_defaults=True, gc=False):
    """An item or a recall that ended without a dispatch."""

    item_id: Annotated[Id, _doc("As in the recall, and always a string.")]
    reason: Annotated[str, _doc("`evicted` includes a newcomer that did not make the cut.")]
    score: Annotated[Score | None, _doc("Null when it could not be scored.")]
    recalled_at: Annotated[Time, _doc("The item's latest recall.")]
    must_review: Annotated[bool, _doc("Present, and true, for a must-review recall.")] = False


class Drops(Struct, gc=False):
    """A batch of one pool's drops. After a fault a drop may repeat, and a dispatch overrules a drop."""

    pool_id: Annotated[Id, _doc("The pool that dropped them.")]
    dropped_at: Annotated[Time, _doc("When they were dropped.")]
    rules_version: Annotated[str, _doc("The version of the pool's rules at that time.")]
    drops: Annotated[list[DropLine], Field(min_length=1, max_length=MAX_DROPS_IN_RECORD), _doc("The drops.")]


class DeadLetter(Struct, omit_defaults=True, gc=False):
    """A dead letter's own Kafka headers, all UTF-8 text. Its key, value and any other headers are the record's."""

    error_code: Annotated[str, _doc("The kind of cause, for programs.")]
    error: Annotated[str, _doc("The cause and its mend, for people. The wording may change.")]
    source_topic: Annotated[str, _doc("The topic that the record was read from.")]
    source_partition: Annotated[Digits, _doc("Its partition.")]
    source_offset: Annotated[Digits, _doc("Its offset.")]
    pool_id: Annotated[str | None, _doc("Present when one pool refused it. Its other pools may have taken it.")] = None
    truncated: Annotated[str | None, _doc("Present when the key, value or headers could not be kept whole.")] = None

    @property
    def position(self) -> str:
        return f"{self.source_topic}:{self.source_partition}:{self.source_offset}"

    def headers(self) -> Headers:
        # An error may quote a lone surrogate, which UTF-8 can't hold.
        return [(name, text.encode(errors="replace")) for name, text in msgspec.to_builtins(self).items()]


encode = msgspec.json.Encoder().encode  # orjson refuses integers past 64 bits, which labels may hold

# Like `read_headers`, these raise ValueError for a record of another kind.
decode_dispatch = msgspec.json.Decoder(Dispatch).decode
decode_cancellation = msgspec.json.Decoder(Cancellation).decode
decode_drops = msgspec.json.Decoder(Drops).decode


def read_headers(
    record: type[R], headers: Mapping[str, str | bytes | None] | Iterable[tuple[str, str | bytes | None]] | None
) -> R:
    texts = {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in dict(headers or ()).items()
        if value is not None
    }
    return msgspec.convert(texts, record)


def part_of(record: type[R], required: Sequence[str], optional: Sequence[str] = (), **types: Any) -> type[R]:
    """The record with only these fields, for a reader of many: the others are neither parsed nor asked for.

    An optional field that is absent is None. `types` replaces the types of fields, such as one that holds records.
    """
    types = {field.name: field.type for field in msgspec.structs.fields(record)} | types
    fields: list[Any] = [(name, types[name]) for name in required]
    fields += [(name, types[name] | None, None) for name in optional]
    return cast(type[R], msgspec.defstruct(record.__name__, fields, gc=False))
