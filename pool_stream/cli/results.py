"""What `simulate`, `report` and `tune` share: a progress bar, tables, and a file to write."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table as Grid

from pool_stream.domain.errors import UsageError
from pool_stream.domain.wording import printable
from pool_stream.presentation.tables import Table


class Bar:
    """On standard error, if that is a terminal."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = (TextColumn("{task.description:<24}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        self._progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._progress.add_task("preparing", total=None)
        self._records = 0

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def on_record(self) -> None:
        self._records += 1
        if self._records % 1000 == 0:
            self._progress.update(self._task, description=f"read {self._records:,} records")

    def on_progress(self, doing: str, done: int, steps: int) -> None:
        self._progress.update(self._task, description=doing, completed=done, total=steps)


def print_result(summary: Iterable[str], notes: Iterable[str], tables: Iterable[Table]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for paragraph in summary:
        console.print(paragraph)
    for note in notes:
        console.print(f"- {printable(note)}")
    for table in tables:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, name in enumerate(table.header):
            is_text = index < table.text_columns
            grid.add_column(
                name if is_text else name.replace(" ", "\n", name[-1] != "%"),
                justify="left" if is_text else "right",
                overflow="fold",
            )
        for row in table.rows:
            grid.add_row(*row)
        console.print(f"\n{table.title}", style="bold")
        console.print(grid)
        if table.caption:
            console.print(table.caption, style="dim")


class OutputFile:
    """It is checked at once, as the work before it is written may take minutes."""

    def __init__(self, option: str, path: Path, inputs: Iterable[Path | None]) -> None:
        self._name = f"{option} {path}"
        self._path = path
        with self._explained():
            if path.is_dir() or not path.parent.is_dir():
                raise UsageError(f"{self._name}: name a file in a directory that exists")
            if path.exists() and any(one and one.exists() and path.samefile(one) for one in inputs):
                raise UsageError(f"{self._name}: that is one of the input files; choose another name")

    def write(self, text: str, like: Path | None = None) -> None:
        """A new file gets the permissions of `like`."""
        with self._explained():
            self._path.touch(like.stat().st_mode & 0o666 | 0o200 if like else 0o666)
            self._path.write_text(text, encoding="utf-8")
        print(f"Wrote {self._path}", file=sys.stderr)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"{self._name}: can't write it: {error.strerror}") from None
