"""The one reader of users' files. It streams, so its memory does not depend on a file's size."""

import io
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import chain
from pathlib import Path
from typing import cast

from pool_stream.domain.errors import UsageError
from pool_stream.domain.rules import PoolRules
from pool_stream.files.csv_records import csv_rows
from pool_stream.files.json_records import json_lines, json_values
from pool_stream.files.rows import Hints, Reading, RecordKind, Row, Unreadable
from pool_stream.files.text import read_text

_HEAD_CHARS = 64 * 1024
_ARRAY = re.compile(r"\s*+\[\s*+(?:[{\[\]]|$)")
_SPANS_LINES = re.compile(r'\s*+\{(?:[^\r\n]*[{\[,])?[ \t]*+[\r\n]\s*+["}]|\s*+\{[^\r\n]*(?:\},|\[)[ \t]*+[\r\n]')
_OBJECT_LINE = re.compile(r'\A\s*+\{|[\r\n]\{"[^"]')  # in a table's cell the quote would be doubled


def read_records(
    path: Path | str,
    kind: RecordKind,
    pool_id: str | None = None,
    pools: Mapping[str, PoolRules] | None = None,
    hints: Hints | None = None,
    note: Callable[[str], None] = lambda message: None,
    before_read: Callable[[], None] = lambda: None,
) -> Iterator[Row]:
    """The rows of a CSV, TSV, JSON Lines or JSON file, gzipped or not. `-` is standard input.

    `pool_id` is given to records that have none. `pools` give a table's labels their types. `note` hears of each
    assumption, once. A bad row carries its problem; a file that can't be read any further raises UsageError.
    """
    name = file_name(path)
    note_once = cache(lambda message: note(f"{name}: {message}"))
    reading = Reading(kind, pool_id, pools or {}, hints or Hints(), note_once)
    with _open(path) as file:
        try:
            pieces = read_text(file, reading.hints.encoding, reading.note)
            yield from _rows(_announced(pieces, before_read), reading)
        except Unreadable as error:
            place = f"{name}:{error.line}" if error.line else name
            raise UsageError(f"{place}: {error}") from None


def read_batches(
    path: Path | str,
    kind: RecordKind,
    pool_id: str | None,
    pools: Mapping[str, PoolRules],
    hints: Hints,
    note: Callable[[str], None],
    take: Callable[[list[Row]], None],
) -> None:
    """As `read_records`, but rows decode several times faster together.

    `take` gets the rows at hand before each read of the file, so none waits for a slow pipe's next line.
    """
    rows: list[Row] = []

    def hand_over() -> None:
        batch = rows.copy()
        rows.clear()
        if batch:
            take(batch)

    try:
        for row in read_records(path, kind, pool_id, pools, hints, note, hand_over):
            rows.append(row)
    except UsageError:
        hand_over()  # the rows before the place where the file breaks off
        raise
    hand_over()


def _announced(pieces: Iterator[str], before_read: Callable[[], None]) -> Iterator[str]:
    for piece in pieces:
        yield piece
        before_read()


def file_name(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _open(path: Path | str) -> AbstractContextManager[io.BufferedReader]:
    if str(path) == "-":
        return nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise UsageError(f"{path}: can't read it: {error.strerror}") from None


def _rows(pieces: Iterator[str], reading: Reading) -> Iterator[Row]:
    """The content tells the format: a pipe has no name, and names mislead."""
    head = ""
    while len(head) < _HEAD_CHARS and not _is_enough(head) and (piece := next(pieces, None)) is not None:
        head += piece
    pieces = chain([head], pieces)
    if _ARRAY.match(head) or _SPANS_LINES.match(head):
        return json_values(pieces, reading)
    if _OBJECT_LINE.search(head):
        return json_lines(pieces, reading)
    if reading.hints.own_shape and head.strip():
        raise Unreadable("this topic takes JSON events in its own shape; send a table to a plain topic")
    return csv_rows(pieces, reading)


def _is_enough(head: str) -> bool:
    """Two lines tell the format. So does one whole JSON line, and a pipe may be slow to give the next."""
    start = head.strip()
    is_json_line = start.startswith("{") and start.endswith("}") and head.endswith("\n")
    return "\n" in start or is_json_line
