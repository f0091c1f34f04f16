"""Tables and progress for people. Users' text is never read as markup, and its control characters are escaped."""

import sys
import time
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pool_stream.domain.times import format_duration, parse_time
from pool_stream.domain.wording import printable

_UNWRAPPED = 10_000  # columns, for a pipe or a file
_PLAIN_PROGRESS_S = 5.0

Cell = str | Text


def console() -> Console:
    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def text(content: Cell, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(content), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """A heading that starts with > puts its column to the right."""
    built = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        built.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        built.add_row(*map(text, row))
    return built


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def ago(then: str | None, now: str) -> str:
    if then is None:
        return "-"
    seconds = max(0, parse_time(now) - parse_time(then)) // 1000
    return f"{format_duration(1000 * (seconds if seconds < 3600 else seconds - seconds % 60))} ago"


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


class Progress:
    """A line on standard error: rewritten in place on a terminal, and elsewhere printed every few seconds."""

    def __init__(self) -> None:
        terminal = Console(stderr=True)
        self._spinner = terminal.status("") if terminal.is_terminal else None
        self._due = time.monotonic() + _PLAIN_PROGRESS_S

    def __call__(self, message: str) -> None:
        if self._spinner:
            self._spinner.update(text(message))
            self._spinner.start()
        elif time.monotonic() >= self._due:
            self._due = time.monotonic() + _PLAIN_PROGRESS_S
            print(printable(message), file=sys.stderr)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._spinner:
            self._spinner.stop()
