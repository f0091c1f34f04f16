"""Pieces of error messages. Users' text goes through them, so that a message stays short and on one line."""

from collections.abc import Iterable
from difflib import get_close_matches

import msgspec

_SHOWN_CHARS = 60


def printable(text: str) -> str:
    """The text with its control characters and line breaks written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shown(value: object) -> str:
    """A value as its author would write it, cut short."""
    if isinstance(value, str):
        return f"'{_cut(value)}'"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return _cut(str(value) if isinstance(value, float) else msgspec.json.encode(value, enc_hook=str).decode())


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in known}
    matches = get_close_matches(word[:200].lower(), by_lower, n=1)
    return by_lower[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known word, or else the first few of them."""
    names = list(known)
    if (match := nearest(word, names)) is not None:
        return f"did you mean {shown(match)}?"
    return "known: " + (", ".join(map(_cut, names[:20])) or "none") + (", ..." if len(names) > 20 else "")


def _cut(text: str) -> str:
    return printable(text[:_SHOWN_CHARS]) + ("..." if len(text) > _SHOWN_CHARS else "")
