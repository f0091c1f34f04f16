"""How each kind of setting is read from its text. A reader raises ValueError with the mend."""

import re
from collections.abc import Callable
from typing import Any

from pool_stream.config.document import Bare
from pool_stream.domain.formula.labels import read_number
from pool_stream.domain.limits import MAX_NAME_CHARS
from pool_stream.domain.records.queries import compile_query
from pool_stream.domain.records.sources import ALL_POOLS
from pool_stream.domain.times import format_duration, parse_duration, parse_time, parse_zone
from pool_stream.domain.wording import shown, suggestion

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9._-]*)):)?(?P<port>[0-9]{1,5})")
_GROUPED = re.compile(r"[0-9]{1,3}(,[0-9]{3})+")


def text(value: object) -> str:
    if value is None:
        raise ValueError("it has no value; give one, or remove the line")
    if not isinstance(value, str):
        raise ValueError(f"it must be one value, but is {shown(value)}; if it starts with [ or {{, put it in quotes")
    return str(value).strip()


def boolean(value: object) -> bool:
    if (word := text(value).lower()) not in _BOOLEANS:
        raise ValueError(f"it must be true or false, but is {shown(value)}")
    return _BOOLEANS[word]


def choice(*words: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in words:
            raise ValueError(f"{shown(value)} is not one of {', '.join(words)} ({suggestion(word, words)})")
        return word

    return read


def whole(least: int, most: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        digits = text(value).replace("_", "")
        if _GROUPED.fullmatch(digits):
            digits = digits.replace(",", "")
        number = read_number(digits)
        if re.fullmatch(r"[0-9]+\.[0-9]{3}", digits):  # a hundred thousand to some, a hundred to others
            number = None
        if number is None or not least <= number <= most or number != int(number):
            raise ValueError(f"it must be a whole number from {least:,} to {most:,}, but is {shown(value)}")
        return int(number)

    return read


def positive(most: float, at_zero: str = "") -> Callable[[object], float]:
    def read(value: object) -> float:
        number = read_number(text(value).replace("_", ""))
        if number is None or not 1e-6 <= number <= most:
            mend = f"; {at_zero}" if number == 0 and at_zero else ""
            raise ValueError(f"it must be a number from 0.000001 to {most:,}, but is {shown(value)}{mend}")
        return float(number)

    return read


def duration(least_ms: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        if (ms := parse_duration(text(value))) < least_ms:
            raise ValueError(f"it must be at least {format_duration(least_ms)}, but is {shown(value)}")
        return ms

    return read


def moment(value: object) -> int:
    return parse_time(text(value))


def formula(value: object) -> str:
    if not (source := text(value)):
        raise ValueError("the formula is empty; write one, or remove the line")
    return source


def query(value: object) -> str:
    if not (source := text(value)):
        raise ValueError("the query is empty; write one, or remove the line")
    return compile_query(source).text


def zone(value: object) -> str:
    parse_zone(name := text(value))
    return name


def pool_ids(value: object) -> tuple[str, ...] | str:
    """One pool needs no list, unless it is called `all`."""
    if value == ALL_POOLS:
        return ALL_POOLS
    names = tuple(dict.fromkeys(map(text, value if isinstance(value, list) else [value])))
    if not names:
        raise ValueError("it names no pool; list some, or write `all`")
    return names


def verdicts(value: object) -> tuple[str, ...]:
    """One verdict needs no list."""
    if isinstance(value, Bare) and "," in value:
        raise ValueError(f"write a list, as in [{value}]; if this is one verdict, put it in quotes")
    if value is None:
        return ()
    words = tuple(dict.fromkeys(map(text, value if isinstance(value, list) else [value])))
    if not all(words):
        raise ValueError("one of them is empty; write the verdicts as the outcomes have them")
    return words


def topic(value: object) -> str:
    if not _TOPIC.fullmatch(name := text(value)):
        raise ValueError(f"{shown(value)} is not a Kafka topic name; use up to 249 of A-Z a-z 0-9 . _ -")
    return name


def deployment_name(value: object) -> str:
    if not _TOPIC.fullmatch(name := text(value)) or len(name) > MAX_NAME_CHARS:
        raise ValueError(f"{shown(value)} can't start a topic name; use up to {MAX_NAME_CHARS} of A-Z a-z 0-9 . _ -")
    return name


def identifier(value: str) -> str:
    """The id of a pool or a queue."""
    if not 0 < len(value) <= MAX_NAME_CHARS or not value.isprintable():
        raise ValueError(f"a name must have 1 to {MAX_NAME_CHARS} printable characters")
    return value


def address(value: object) -> tuple[str, int] | None:
    if value is None or _BOOLEANS.get(text(value).lower()) is False:
        return None
    found = _ADDRESS.fullmatch(text(value))
    if not found or int(found["port"]) > 65535:
        raise ValueError("it must be HOST:PORT, such as 127.0.0.1:9464, or null to turn it off")
    host = found["ipv6"] or found["host"] or "127.0.0.1"
    return host, int(found["port"])


def json_value(value: Any) -> Any:
    """A label's default or a constant. Quotes make text; `007` stays text too, since a number would lose its zeros."""
    if isinstance(value, list):
        return [json_value(member) for member in value]
    if isinstance(value, dict):
        return {name: json_value(member) for name, member in value.items()}
    if not isinstance(value, Bare):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.match(r"0[0-9]", value):
        return str(value)
    number = read_number(value.replace("_", ""))
    return str(value) if number is None else number


def label_default(value: Any) -> Any:
    if isinstance(value, Bare) and value.lower() in _BOOLEANS.keys() - {"true", "false"}:
        raise ValueError(f'{shown(value)} could be a boolean or text; write true or false, or "{value}" in quotes')
    if isinstance(value, Bare) and value in ("int", "float", "number", "bool", "boolean", "str", "string", "list"):
        raise ValueError('write a default, not a type: 0, false, "" or []. If this is the text meant, put it in quotes')
    return json_value(value)
