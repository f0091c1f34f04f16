"""`pool-stream report`."""

from pathlib import Path
from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json
from pool_stream.clock import wall_clock


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    config: ConfigOption = DEFAULT_CONFIG,
    start: Annotated[
        str, typer.Option("--from", metavar="POSITION", help="earliest, a time, or a duration back from now.")
    ] = "earliest",
    end: Annotated[str | None, typer.Option("--to", metavar="POSITION", help="Likewise. [default: now]")] = None,
    by: Annotated[str | None, typer.Option(metavar="LABEL", help="Give the precision for each of its values.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with charts.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what a pool's reviewers found, and what its ranking missed. It only reads the topics."""
    from pool_stream.admin.pools import rules_of
    from pool_stream.cli import results
    from pool_stream.kafka.positions import parse_position
    from pool_stream.learning import findings_view, reading

    now = wall_clock()
    since = parse_position(start, now)
    until = None if end is None else parse_position(end, now)
    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    page = results.OutputFile("--report", report, [config]) if report else None
    with results.Bar() as bar:
        findings = reading.report(loaded, rules, since, until, by, bar.on_progress)
    if as_json:
        print_json(findings)
    else:
        results.print_result(findings_view.summary(findings), findings.notes, findings_view.tables(findings))
    if page:
        page.write(findings_view.render(findings))
