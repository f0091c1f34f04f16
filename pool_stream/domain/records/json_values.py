"""Reads a record's bytes as JSON, or says what is wrong with them.

What nothing reads can't spoil an event. So an event is parsed leniently, and what is taken from it is checked.
"""

import codecs
import json
import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec

from pool_stream.domain.errors import Refusal
from pool_stream.domain.limits import MAX_LABELS, MAX_NESTING, MAX_RECORD_BYTES

_DEPTH_STEPS = {**dict.fromkeys(b"[{", 1), **dict.fromkeys(b"]}", -1)}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_STEPS)
_ONE_OPENING = bytes.maketrans(b"[", b"{")
_NOT_OPENINGS = bytes(set(range(256)) - set(b"[{\0"))
_SURELY_SMALL_BYTES = 4 * MAX_LABELS  # a label takes at least five
_REGISTRY_HEADER_BYTES = 5
_JSON_TYPES = {int: "a number", float: "a number", str: "text", bool: "true or false", list: "a list"}
_SURROGATE = re.compile("[\\ud800-\\udfff]")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_SIGNATURES = {
    b"Obj\x01": "an Avro container file",
    b"\xc3\x01": "Avro in single-object encoding",
    b"\x1f\x8b": "gzip (let the Kafka producer compress instead)",
    b"\x28\xb5\x2f\xfd": "Zstandard (let the Kafka producer compress instead)",
    b"\xac\xed": "a serialised Java object",
    b"\xff\xfe": "UTF-16 text",
    b"\xfe\xff": "UTF-16 text",
    b"{\x00": "UTF-16 text",
    b"\x00{": "UTF-16 text",
    b"\x00": "Avro or Protobuf in Schema Registry framing; set the topic's `format`",
}


def read_event(value: bytes) -> tuple[Any, bytes | None]:
    """The parsed event, and its JSON text if that has no flaw."""
    if not value:
        raise Refusal("bad_json", "the record has no value; send a JSON object")
    text = without_prefix(value)
    try:
        return msgspec.json.decode(text), text
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        strict_error = error
    try:
        # The standard library takes NaN, a number out of range and half a surrogate pair.
        return json.loads(text.decode(errors="surrogateescape"), strict=False, parse_int=_integer), None
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        raise _not_json(text or value, strict_error) from None


def parse_json(text: bytes) -> Any:
    return read_event(text)[0]


def exact_text(value: Any) -> bytes | None:
    """Its JSON, unless that would lose something: NaN would become null, and half a surrogate pair has no UTF-8."""
    try:
        text = msgspec.json.encode(value)
        return text if b"null" not in text or msgspec.json.decode(text) == value else None
    except (ValueError, RecursionError):
        return None


def are_surely_sound(values: Sequence[bytes]) -> bool:
    """Of JSON that msgspec has parsed, which does not check the parts that it skips or keeps raw."""
    if max(map(len, values)) > _SURELY_SMALL_BYTES:
        return False
    joined = b"\0".join(values)  # valid JSON has no NUL of its own
    is_shallow = b"{" * MAX_NESTING not in joined.translate(_ONE_OPENING, _NOT_OPENINGS)
    return is_shallow and _is_utf8(joined)


def check_text(text: bytes) -> None:
    """Of JSON that is passed on as a member of a record."""
    if not _is_utf8(text):
        raise _not_utf8("the payload")
    if text.count(b"{") + text.count(b"[") >= MAX_NESTING and _depth(text) >= MAX_NESTING:
        raise _too_deep()


def check_value(what: str, value: Any, depth: int = 1) -> None:
    """Raises Refusal unless it can be written as JSON, as a member of a record."""
    if type(value) is str:
        if not value.isascii() and (found := _SURROGATE.search(value)):
            raise _not_utf8(what) if "\udc80" <= found[0] <= "\udcff" else _half_a_pair(what)
    elif type(value) is float:
        if math.isnan(value):
            raise Refusal("bad_json", f"{what} has NaN; JSON has no NaN, so send null")
        if math.isinf(value):
            raise Refusal("too_large", f"in {what}, a number is too large to read, or infinite; send it as text")
    elif isinstance(value, list | dict):
        if depth >= MAX_NESTING:
            raise _too_deep()
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            check_value(what, member, depth + 1)


def holds_json(value: object) -> bool:
    """Whether it is text with a JSON object or list in it."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return False
    try:
        parse_json(value.encode(errors="surrogatepass"))
    except Refusal:
        return False
    return True


def not_an_object(event: object, *, or_list: bool = False) -> Refusal:
    wanted = "object or list" if or_list else "object"
    message = f"the record must be one JSON {wanted}, but is {_JSON_TYPES.get(type(event), 'null')}"
    if holds_json(event):
        message += " that holds JSON, as it was encoded twice; mend the producer, or read it with from_json(@).FIELD"
    return Refusal("wrong_type", message)


def too_large(value: bytes) -> Refusal:
    return Refusal("too_large", f"the record has {len(value):,} bytes, and the limit is {MAX_RECORD_BYTES:,}")


def without_prefix(value: bytes) -> bytes:
    """The JSON behind a byte-order mark, or behind the header of Schema Registry's JSON serializer."""
    behind_header = value[_REGISTRY_HEADER_BYTES:]
    if value.startswith(b"\0") and re.match(rb'\s*{\s*["}]', behind_header):
        return behind_header
    return value.removeprefix(codecs.BOM_UTF8)


def _integer(digits: str) -> int | float:
    """Python refuses thousands of digits, which would take it too long."""
    try:
        return int(digits)
    except ValueError:
        return math.inf


def _is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


def _depth(text: bytes) -> int:
    outside_strings = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    brackets = b"".join(outside_strings).translate(None, _NOT_BRACKETS)
    return max(accumulate(map(_DEPTH_STEPS.__getitem__, brackets)), default=0)


def _too_deep() -> Refusal:
    return Refusal("too_large", f"the record is nested more than {MAX_NESTING} deep; flatten it")


def _not_utf8(what: str) -> Refusal:
    return Refusal("bad_json", f"{what} is not valid UTF-8; set the producer's encoding to UTF-8")


def _half_a_pair(what: str) -> Refusal:
    return Refusal("bad_json", f"{what} has half of a surrogate pair, as when text is cut in the middle of an emoji")


def _not_json(value: bytes, error: ValueError) -> Refusal:
    if len(value) > MAX_RECORD_BYTES:
        return too_large(value)
    if looks := _binary_format(value):
        return Refusal("bad_json", f"the record is not UTF-8 JSON: it looks like {looks}")
    return Refusal("bad_json", f"the record is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}")


def _binary_format(value: bytes) -> str | None:
    for signature, name in _SIGNATURES.items():
        if value.startswith(signature):
            return name
    if 0x80 <= value[0] <= 0x8F:
        return "MessagePack"
    if value.lstrip().startswith(b"{") or not (value[0] == 0x0A or _CONTROL_BYTE.search(value[:64])):
        return None
    return "Protobuf, or Avro without a header"
