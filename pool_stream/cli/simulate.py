"""`pool-stream simulate`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pool_stream.cli import file_options as options
from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json
from pool_stream.clock import wall_clock
from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_REVIEWERS

if TYPE_CHECKING:
    from pool_stream.simulation.request import Request
    from pool_stream.simulation.study import Study

SCENARIOS = (
    "steady, hot-event, lull, shifts, night, forum, vendor-down, lost-outcomes, batched-outcomes, "
    "swamped, spam-flood, slow-burn"
)
BASELINES = (
    "no-fairness, no-remember, no-retry, no-review-again, retry, fifo, view-tiers, fixed, uplift-1.00, uplift-1.05, "
    "adaptive, clairvoyant"
)


def _option(name: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, **limits)


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    scenario: Annotated[
        str | None, _option("--scenario", "NAME|FILE", f"Made-up traffic and reviewers: {SCENARIOS}, or a YAML file.")
    ] = None,
    trace: Annotated[Path | None, _option("--trace", "FILE", "Recalls from a CSV or JSON Lines file.")] = None,
    topic: Annotated[
        str | None, _option("--topic", "NAME", "The recall topic whose mapping applies to --trace.")
    ] = None,
    start: Annotated[str | None, _option("--from", "POSITION", "Recalls from the real topics, from here on.")] = None,
    end: Annotated[str | None, _option("--to", "POSITION", "Where --from stops. [default: now]")] = None,
    against: Annotated[Path | None, _option("--against", "FILE", "Another configuration to compare with.")] = None,
    policy: Annotated[
        list[str] | None,
        _option("--policy", "NAME", f"A baseline: {BASELINES}, all or none. May be repeated. [default: all]"),
    ] = None,
    pool: Annotated[str | None, _option("--pool", "ID", "The pool to simulate. [default: the first]")] = None,
    truth: Annotated[str | None, _option("--truth", "LABEL", "The label that is true of violating items.")] = None,
    reviewers: Annotated[
        int | None, _option("--reviewers", "N", "Reviewers in the largest shift.", min=1, max=MAX_REVIEWERS)
    ] = None,
    coverage: Annotated[
        float | None, _option("--coverage", "SHARE", "Reviewers for this share of recorded items.", min=1e-6, max=10)
    ] = None,
    handling: Annotated[
        str | None, _option("--handling", "DURATION", "The mean time of a review. [default: 30s]")
    ] = None,
    spread: Annotated[
        float | None, _option("--spread", "SIGMA", "How much that time varies. [default: 0.5]", min=0, max=3)
    ] = None,
    duration: Annotated[str | None, _option("--duration", "DURATION", "How long a time to simulate.")] = None,
    seed: Annotated[int, _option("--seed", "N", "The same seed gives the same result.", min=0, max=2**53)] = 1,
    report: Annotated[Path | None, _option("--report", "FILE.html", "Write a page with charts.")] = None,
    column: options.ColumnOption = None,
    encoding: options.EncodingOption = None,
    decimal: options.DecimalOption = None,
    dates: options.DatesOption = None,
    timezone: options.TimezoneOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try rules on a virtual clock, with modelled reviewers. Writes nothing to Kafka or Redis."""
    from pool_stream.kafka.history import parse_position
    from pool_stream.simulation.request import Request

    recorded = trace is not None or start is not None
    for wrong, problem in (
        (trace is not None and start is not None, "--trace and --from both give the traffic; choose one"),
        (topic is not None and trace is None, "--topic goes with --trace; --from reads every recall topic"),
        (end is not None and start is None, "--to needs --from"),
        (truth is not None and not recorded, "--truth needs --trace or --from; a scenario knows its own truth"),
        (coverage is not None and not recorded, "--coverage needs --trace or --from; for a scenario, give --reviewers"),
        (coverage is not None and (reviewers or scenario), "--coverage, --reviewers and --scenario each set the staff"),
        (coverage != coverage or spread != spread, "--coverage and --spread must be numbers"),
    ):
        if wrong:
            raise UsageError(problem)
    policies = policy or ["none" if against else "all"]
    _check_policies(policies)
    now = wall_clock()
    needs_config = recorded or against or pool or config != DEFAULT_CONFIG or config.exists()
    loaded = load_config(config) if needs_config else None
    hints = options.hints_from(column, encoding, decimal, dates, timezone)
    decoder = None
    if loaded and topic is not None:
        decoder = options.file_decoder(loaded, "recalls", options.choose_topic(loaded, "recalls", topic))
        if decoder.reads_outside_value:
            raise UsageError(f"--topic: {topic} is read with keys or headers, which a file lacks; use --from")
        hints = options.topic_hints(hints, decoder)
    request = Request(
        config=loaded,
        against=load_config(against) if against else None,
        pool_id=pool,
        scenario=scenario,
        trace=trace,
        hints=hints,
        decoder=decoder,
        start=None if start is None else parse_position(start, now),
        end=None if end is None else parse_position(end, now),
        truth=truth,
        reviewers=reviewers,
        coverage=coverage,
        handling_ms=_duration("--handling", handling),
        spread=spread,
        duration_ms=_duration("--duration", duration),
        seed=seed,
    )
    if report:
        _check_report(report, [config, against, trace, Path(scenario) if scenario else None])
    study = _conduct(request, policies)
    (print_json if as_json else _print_tables)(study)
    if report:
        _write_report(report, study)


def _check_policies(names: list[str]) -> None:
    from pool_stream.domain.wording import shown, suggestion
    from pool_stream.simulation.policies import POLICIES, RETRY, WITHOUT

    known = (*WITHOUT, RETRY, *POLICIES)
    for name in names:
        if name not in (*known, "all", "none"):
            raise UsageError(f"--policy: {shown(name)} is no baseline ({suggestion(name, known)})")


def _duration(option: str, text: str | None) -> int | None:
    from pool_stream.config.values import duration

    try:
        return None if text is None else duration(10)(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def _conduct(request: "Request", policies: list[str]) -> "Study":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    from pool_stream.simulation.policies import chosen
    from pool_stream.simulation.request import prepare
    from pool_stream.simulation.study import conduct

    console = Console(stderr=True)
    records = 0
    columns = (TextColumn("{task.description:<24}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("preparing", total=None)

        def on_record() -> None:
            nonlocal records
            records += 1
            if records % 1000 == 0:
                progress.update(task, description=f"read {records:,} records")

        def on_progress(name: str, done: int, steps: int) -> None:
            progress.update(task, description=name, completed=done, total=steps)

        setup = prepare(request, on_record)
        return conduct(setup.world, setup.source, chosen(policies, setup.world), setup.against, on_progress)


def _print_tables(study: "Study") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from pool_stream.domain.wording import printable
    from pool_stream.simulation.tables import summary, tables

    console = Console(markup=False, emoji=False, highlight=False)
    console.print(summary(study))
    for note in study.notes:
        console.print(f"- {printable(note)}")
    for table in tables(study):
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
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


def _check_report(report: Path, inputs: list[Path | None]) -> None:
    """Before the runs, which may take minutes."""
    with _writing(report):
        if report.is_dir() or not report.parent.is_dir():
            raise UsageError(f"--report {report}: name a file in a directory that exists")
        if report.exists() and any(path and path.exists() and report.samefile(path) for path in inputs):
            raise UsageError(f"--report {report}: that is one of the input files; choose another name")


def _write_report(report: Path, study: "Study") -> None:
    from pool_stream.simulation.report import render

    page = render(study)
    with _writing(report):
        report.write_text(page, encoding="utf-8")
    print(f"Wrote {report}", file=sys.stderr)


@contextmanager
def _writing(report: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"--report {report}: can't write it: {error.strerror}") from None
