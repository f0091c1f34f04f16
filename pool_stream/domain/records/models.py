"""The records on every topic, as the pydantic types from which schemas/ is generated.

Those of the output are derived from `outputs`. The worker decodes input on a faster path, which tests hold to these.
"""

from typing import Annotated, Any, Literal, get_args

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from pool_stream.domain.limits import MAX_ID_BYTES
from pool_stream.domain.records import outputs
from pool_stream.domain.records.outputs import CancelReason, DispatchReason, DropReason, ErrorCode, Id, Labels
from pool_stream.domain.times import parse_time


def _fits(value: str | int) -> str:
    if len(str(value).encode()) > MAX_ID_BYTES:
        raise ValueError(f"an id can have {MAX_ID_BYTES} bytes")
    return str(value)


InputId = Annotated[Id | int, AfterValidator(_fits)]
InputTime = Annotated[
    Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    | Annotated[int, Field(ge=0)]
    | Annotated[float, Field(ge=0)],
    AfterValidator(lambda value: parse_time(value)),
]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)


class InputRecord(Record):
    pool_id: InputId
    """A pool in the configuration."""
    item_id: InputId
    """Identifies the item within its pool. An integer means its decimal digits."""


class RecallRecord(InputRecord):
    """An upstream system proposes an item for review."""

    labels: Labels | None = None
    """What formulas read. Labels that the pool does not declare are stored and passed on."""
    recalled_at: InputTime | None = None
    """RFC 3339, or Unix seconds or milliseconds. The Kafka record's timestamp is its default and its upper bound."""
    payload: Any = None
    """Any JSON, passed on to the reviewers untouched."""
    action: Literal["recall"] | None = None
    """May be left out."""


class UpdateRecord(InputRecord):
    """New labels for an item that the pool holds or remembers. It goes on a recall topic."""

    action: Literal["update"]
    """For any other id it does nothing. It never extends `max_age`, and never undoes a withdrawal."""
    labels: Labels | None = None
    """They are laid over the item's own."""
    recalled_at: InputTime | None = None
    """When these labels held, written like a recall's time. Each label comes from the latest record that has it."""


class WithdrawalRecord(InputRecord):
    """An item needs no review any more. It goes on a recall topic. A queue's `cancel_topic` passes it on."""

    action: Literal["withdraw", "delete"]
    """A later recall undoes `withdraw`. None undoes `delete` for the pool's `max_age`."""
    recalled_at: InputTime | None = None
    """When it was withdrawn, written like a recall's time. An older recall does not bring the item back."""


class OutcomeRecord(InputRecord):
    """The review system is done with an item."""

    dispatch_id: InputId | None = None
    """From the dispatch. Without it, the item's latest earlier dispatch is meant."""
    status: Literal["reviewed", "closed"] | None = "reviewed"
    """Both free the backlog. Only `reviewed` counts as throughput."""
    verdict: Any = None
    """Any JSON. It is shown by `explain`, and compared with the pool's `violating_verdicts`."""
    reviewed_at: InputTime | None = None
    """RFC 3339, or Unix seconds or milliseconds. The Kafka record's timestamp is its default and its upper bound."""


def _model(name: str, record: type[msgspec.Struct], **types: Any) -> type[Record]:
    """`types` narrows fields to what this release writes. Our readers take more, as a later release may write it."""
    fields: dict[str, Any] = {}
    for field in msgspec.structs.fields(record):
        plain, *details = get_args(field.type)
        annotation = Annotated[types.get(field.name, plain), *details]  # type: ignore[valid-type]
        fields[field.name] = (annotation, ... if field.required else field.default)
        if field.default is msgspec.UNSET:  # it is left out, and never null
            fields[field.name] = (annotation, Field(default_factory=str))
    return create_model(name, __base__=Record, __doc__=record.__doc__, **fields)


Drop: Any = _model("Drop", outputs.DropLine, reason=DropReason)
DropsRecord = _model("DropsRecord", outputs.Drops, drops=list[Drop])
DispatchRecord = _model(
    "DispatchRecord", outputs.Dispatch, reason=DispatchReason, previous_dispatch_id=Id, audit_probability=outputs.Chance
)
CancellationRecord = _model("CancellationRecord", outputs.Cancellation, reason=CancelReason)
DeadLetterHeaders = _model(
    "DeadLetterHeaders", outputs.DeadLetter, error_code=ErrorCode, truncated=Literal["true"] | None
)
