"""Whether a reviewer's verdict is one of a pool's `violating_verdicts`."""

from collections.abc import Collection
from typing import Any


def word_of(verdict: object) -> str:
    """Tools differ in case and in types, so `Remove` is `remove`, and `1` is `"1"`."""
    if type(verdict) is float and verdict.is_integer():
        verdict = int(verdict)
    return str(verdict).strip().casefold()


def is_violating(violating_verdicts: Collection[str], verdict: Any) -> bool:
    """A list is violating if any of its members is."""
    return any(member is not None and word_of(member) in violating_verdicts for member in _members(verdict))


def is_comparable(verdict: Any) -> bool:
    """An object is not: which of its fields counts is for the outcome topic's entry to say."""
    return not any(isinstance(member, dict | list) for member in _members(verdict))


def _members(verdict: Any) -> list[Any]:
    return verdict if isinstance(verdict, list) else [verdict]
