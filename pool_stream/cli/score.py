"""`pool-stream score`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pool_stream.cli import file_options as options
from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config
from pool_stream.clock import wall_clock
from pool_stream.domain.errors import PoolStreamError, UsageError

if TYPE_CHECKING:
    from pool_stream.cli.score_view import Listing
    from pool_stream.config.model import Config
    from pool_stream.domain.records.decoder import TopicDecoder
    from pool_stream.files.rows import RecordKind


def command(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help=options.FILE_HELP)] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    pool: options.PoolOption = None,
    topic: Annotated[
        str | None, typer.Option("--topic", metavar="NAME", help="The input topic whose mapping applies.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="POSITION",
            help="Read --topic itself, from earliest, a time, a duration back from now, or topic:partition:offset.",
        ),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="POSITION", help="Where --from stops. [default: now]")
    ] = None,
    limit: Annotated[
        int | None, typer.Option("-n", "--limit", metavar="N", min=1, help="Stop --from after this many events.")
    ] = None,
    only_summary: Annotated[bool, typer.Option("--summary", help="Print only the sums, and no event.")] = False,
    column: options.ColumnOption = None,
    encoding: options.EncodingOption = None,
    decimal: options.DecimalOption = None,
    dates: options.DatesOption = None,
    timezone: options.TimezoneOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the score of each recall in a file or a topic, or why it would be refused.

    A file needs no server. A topic needs only Kafka, where nothing is written or created.
    """
    from pool_stream.cli import display
    from pool_stream.cli.score_view import Listing
    from pool_stream.kafka.decoders import input_decoders

    if start is None:
        if file is None:
            raise UsageError("give a FILE, or read a topic, as in --topic NAME --from 1h")
        _refuse_given({"--to": end, "--limit": limit}, "goes with --from, which reads a topic in place of a file")
    else:
        of_files = {"FILE": file, "--pool": pool, "--column": column, "--encoding": encoding}
        of_files |= {"--decimal": decimal, "--dates": dates, "--timezone": timezone}
        _refuse_given(of_files, "can't be used with --from, which reads the topic as the configuration says")
        if topic is None:
            raise UsageError("--from needs --topic NAME, one of the configuration's input topics")

    loaded = load_config(config)
    kind = _kind_of(loaded, topic)
    listing = Listing(as_json=as_json, only_summary=only_summary)
    if start is not None:
        assert topic
        decoder = input_decoders(loaded)[topic]
        _read_topic(loaded, decoder, start, end, limit, listing)
    else:
        assert file
        decoder = options.file_decoder(loaded, kind, options.choose_topic(loaded, kind, topic) if topic else None)
        if decoder.reads_outside_value:
            display.warn("a file has no keys or headers, so kafka_key() and kafka_header() give null; try --from")
        hints = options.hints_from(column, encoding, decimal, dates, timezone)
        options.check_file(file, kind, pool, loaded, hints, decoder, listing.add_row)
        if not listing.summary.events:
            print("note: the file holds no records", file=sys.stderr)
    sys.stdout.flush()

    summary = listing.summary
    if only_summary or (topic and summary.events):
        listing.sum_up(decoder)
    if summary.refused:
        where = "" if only_summary else f"; each is listed with its {'line' if file else 'position'}"
        raise PoolStreamError(f"{summary.refused:,} of {summary.events:,} records would be refused{where}")


def _refuse_given(values: Mapping[str, object], why: str) -> None:
    for name, value in values.items():
        if value is not None:
            raise UsageError(f"{name} {why}")


def _kind_of(config: "Config", topic: str | None) -> "RecordKind":
    from pool_stream.domain.wording import shown, suggestion

    kinds: dict[str, RecordKind] = {source.topic: "recalls" for source in config.topics.recalls}
    kinds |= {source.topic: "outcomes" for source in config.topics.outcomes}
    if topic is None:
        return "recalls"
    if topic not in kinds:
        raise UsageError(
            f"--topic: {shown(topic)} is not in topics.recalls or topics.outcomes ({suggestion(topic, kinds)})"
        )
    return kinds[topic]


def _read_topic(
    config: "Config", decoder: "TopicDecoder", start: str, end: str | None, limit: int | None, listing: "Listing"
) -> None:
    from pool_stream.admin.preview import preview
    from pool_stream.kafka.positions import parse_position

    now = wall_clock()
    first = parse_position(start, now)
    last = None if end is None else parse_position(end, now)
    try:
        for position, results in preview(config, decoder, first, last, limit):
            listing.add_event(position, results)
    except KeyboardInterrupt:
        listing.sum_up(decoder)
        raise PoolStreamError("interrupted") from None
    if not listing.summary.events:
        print("note: the topic holds no events in that range; --from earliest reads all that it has", file=sys.stderr)
