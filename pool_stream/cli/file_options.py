"""The options of the commands that read a file of records."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pool_stream.clock import wall_clock
from pool_stream.domain.errors import UsageError

if TYPE_CHECKING:
    from datetime import tzinfo

    from pool_stream.config.model import Config
    from pool_stream.domain.records.decoder import TopicDecoder
    from pool_stream.domain.records.sources import Source
    from pool_stream.files.checks import Checked
    from pool_stream.files.rows import Hints, RecordKind, Row

FILE_HELP = "CSV, TSV, JSON Lines or a JSON array, gzipped or not; - is standard input."

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help=FILE_HELP)]
PoolOption = Annotated[str | None, typer.Option("--pool", metavar="ID", help="The pool of records that name none.")]
TopicOption = Annotated[
    str | None,
    typer.Option("--topic", metavar="NAME", help="The input topic that the file is for. Its mapping applies."),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=NAME", help="Read a field or a label from this column. May be repeated."),
]
EncodingOption = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="The file's code page, such as cp1251.")
]
DecimalOption = Annotated[
    Literal["point", "comma"] | None, typer.Option("--decimal", help="The decimal mark, if the file leaves doubt.")
]
DatesOption = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option("--dates", help="The order in 01/02/2026, if the file leaves doubt.")
]
TimezoneOption = Annotated[
    str | None, typer.Option("--timezone", metavar="ZONE", help="The zone of times that have none. [default: UTC]")
]


def hints_from(
    columns: list[str] | None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    timezone: str | None = None,
) -> "Hints":
    from pool_stream.files.rows import Hints

    return Hints(dict(map(_column, columns or ())), encoding and _encoding(encoding), decimal, dates, _zone(timezone))


def choose_topic(config: "Config", kind: "RecordKind", topic: str | None) -> list["Source"]:
    """The entries of the input topic of this name, or else of the first that takes standard records."""
    from pool_stream.domain.records.sources import by_topic
    from pool_stream.domain.wording import shown, suggestion

    topics = by_topic(getattr(config.topics, kind))
    if topic is not None:
        if topic not in topics:
            raise UsageError(f"--topic: {shown(topic)} is not in topics.{kind} ({suggestion(topic, topics)})")
        return topics[topic]
    for entries in topics.values():
        if not any(entry.has_own_shape or entry.constants or entry.pools for entry in entries):
            return entries
    raise UsageError(
        f"{config.locate('topics', kind)}: no topic in topics.{kind} takes standard records; add a plain topic, "
        "or pass --topic with a file of events in that topic's own shape"
    )


def file_decoder(config: "Config", kind: "RecordKind", entries: list["Source"] | None) -> "TopicDecoder":
    """For standard records, or for a topic's events. A file has them as JSON, whatever the topic's format."""
    from dataclasses import replace

    from pool_stream.domain.records.decoder import TopicDecoder
    from pool_stream.domain.records.sources import Source

    return TopicDecoder(kind, [replace(entry, format="json") for entry in entries or [Source(kind)]], config.pools)


def topic_hints(hints: "Hints", decoder: "TopicDecoder") -> "Hints":
    """With what the topic's entries say about the file."""
    from dataclasses import replace

    first = decoder.sources[0]
    own_shape = any(entry.has_own_shape for entry in decoder.sources)
    if own_shape and hints.columns:
        raise UsageError(f"--column can't be used with {first.topic}, whose entries already say what is where")
    return replace(hints, own_shape=own_shape, timezone=hints.timezone or _zone(first.timezone))


def trace_decoder(config: "Config", topic: str | None, hints: "Hints") -> tuple["TopicDecoder | None", "Hints"]:
    """For a file of recalls that stands for a topic's events. With no topic, it has standard records."""
    if topic is None:
        return None, hints
    decoder = file_decoder(config, "recalls", choose_topic(config, "recalls", topic))
    if decoder.reads_outside_value:
        raise UsageError(f"--topic: {topic} is read with keys or headers, which a file lacks; use --from")
    return decoder, topic_hints(hints, decoder)


def check_file(
    path: Path,
    kind: "RecordKind",
    pool_id: str | None,
    config: "Config",
    hints: "Hints",
    decoder: "TopicDecoder",
    take: Callable[["Checked"], None],
) -> None:
    from pool_stream.domain.pool.trial import unknown_pool
    from pool_stream.files.checks import check_rows
    from pool_stream.files.reader import read_batches

    if pool_id is not None and pool_id not in config.pools:
        raise UsageError(f"--pool: {unknown_pool(pool_id, config.pools)}")
    first = decoder.sources[0]
    hints = topic_hints(hints, decoder)
    if not hints.own_shape:  # a table's cells are read as the types that this pool declares
        fed = (one for one in config.pools if first.pools and first.feeds(one))
        pool_id = first.constants.get("pool_id", next(fed, pool_id))

    def check(rows: list["Row"]) -> None:
        for checked in check_rows(rows, decoder, config.pools, wall_clock()):
            take(checked)

    read_batches(path, kind, pool_id, config.pools, hints, lambda note: print(f"note: {note}", file=sys.stderr), check)


def _column(option: str) -> tuple[str, str]:
    target, _, name = map(str.strip, option.partition("="))
    if not target or not name or not option.isprintable():
        raise UsageError(f"--column {option!r}: write FIELD=NAME, such as --column item_id=video")
    return target, name


def _encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")
    except (LookupError, ValueError):
        raise UsageError(f"--encoding {name!r} is not known; try cp1250, cp1251, shift_jis or gbk") from None
    return name


def _zone(name: str | None) -> "tzinfo | None":
    from pool_stream.domain.times import parse_zone

    try:
        return None if name is None else parse_zone(name)
    except ValueError as error:
        raise UsageError(f"--timezone {error}") from None
