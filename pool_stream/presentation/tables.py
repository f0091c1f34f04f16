"""Tables of plain text, for the terminal and for a page alike."""

from dataclasses import dataclass

NOTHING = "-"


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the others hold numbers
    caption: str = ""


def seconds(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:.0f} s" if value < 600 else f"{value / 60:.0f} min" if value < 36_000 else f"{value / 3600:.0f} h"


def share(part: float | None, whole: float | None = 1) -> str:
    return f"{part / whole:.1%}" if part is not None and whole else NOTHING


def score(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
