"""Where a registry's serializers put the schema's name: before the bytes, or in a header of the Kafka record.

In both places it is a 0 and an id of four bytes, or a 1 and a GUID of sixteen.
"""

from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from pool_stream.domain.errors import Refusal
from pool_stream.domain.limits import MAX_SCHEMAS
from pool_stream.domain.records.messages import Message, headers_of

_ID_END = 5
_GUID_END = 17


class SchemaName(NamedTuple):
    id: int | UUID
    subject: str  # tells a registry with several contexts whose id is meant

    def __str__(self) -> str:
        return f"schema {self.id}"


class Frame(NamedTuple):
    name: SchemaName
    body: bytes


def of_value(topic: str, message: Message) -> Frame | None:
    return _frame(f"{topic}-value", _header(message, "__value_schema_id"), message.value())


def of_key(topic: str, message: Message) -> Frame | None:
    return _frame(f"{topic}-key", _header(message, "__key_schema_id"), message.key())


def unframed(value: bytes) -> Refusal:
    if value[:1] in (b"", b"\0", b"\1"):
        cause = "is cut short before the end of its schema id"
    elif value.lstrip().startswith(b"{"):
        cause = "has no schema id, and looks like JSON; mend the producer, or the topic's `format`"
    else:
        cause = "has no schema id; have the producer write it with a schema registry's serializer"
    return Refusal("bad_encoding", f"the value {cause}")


def _header(message: Message, name: str) -> bytes:
    headers = headers_of(message)
    return (headers and dict(headers).get(name)) or b""


def _frame(subject: str, header: bytes, content: bytes | None) -> Frame | None:
    if content is None:
        return None
    framed = header + content
    end = _ID_END if framed[:1] == b"\0" else _GUID_END
    name = _name(framed[:end], subject)
    return name and Frame(name, framed[end:])


@lru_cache(maxsize=MAX_SCHEMAS)
def _name(prefix: bytes, subject: str) -> SchemaName | None:
    if prefix[:1] == b"\0" and len(prefix) == _ID_END:
        return SchemaName(int.from_bytes(prefix[1:]), subject)
    if prefix[:1] == b"\1" and len(prefix) == _GUID_END:
        return SchemaName(UUID(bytes=prefix[1:]), subject)
    return None
