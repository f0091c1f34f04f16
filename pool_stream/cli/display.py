"""Tables and progress for people. Users' text is never read as markup, and its control characters are escaped."""

import sys
import time
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.text import Text

from pool_stream.domain.phrases import format_age
from pool_stream.domain.times import parse_time
from pool_stream.domain.wording import printable

_PLAIN_PROGRESS_S = 5.0
_MAX_JSON_CHARS = 300

Cell = str | Text


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def text(content: Cell, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(content), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], gap: int = 2) -> Text:
    """A heading that starts with > puts its column to the right.

    rich's own tables take seconds for 1,000 pools, and break long ids so that they can't be copied.
    """
    lines = [[text(heading.lstrip(">"), "bold") for heading in headings], *(list(map(text, row)) for row in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    built = Text()
    for index, line in enumerate(lines):
        built.append("\n" * bool(index))
        owed = 0  # spaces, written only if something follows
        for heading, width, cell in zip(headings, widths, line, strict=True):
            slack = width - cell.cell_len
            before, after = (slack, 0) if heading.startswith(">") else (0, slack)
            owed += before
            if cell:
                built.append(" " * owed + cell.plain, cell.style)
                owed = 0
            owed += after + gap
    return built


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def short_json(value: object) -> str:
    written = msgspec.json.encode(value).decode()
    return written if len(written) <= _MAX_JSON_CHARS else f"{written[:_MAX_JSON_CHARS]}... (--json has it all)"


def ago(then: str | None, now: str) -> str:
    if then is None:
        return "-"
    return f"{format_age(parse_time(now) - parse_time(then))} ago"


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
