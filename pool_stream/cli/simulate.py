"""`pool-stream simulate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pool_stream.cli import file_options as options
from pool_stream.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    is_nan,
    load_config,
    print_json,
    refuse_first,
)
from pool_stream.clock import wall_clock
from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_REVIEWERS

# For --help, which must not load the simulator.
SCENARIO_NAMES = (
    "steady, hot-event, lull, shifts, night, forum, vendor-down, lost-outcomes, batched-outcomes, "
    "swamped, spam-flood, slow-burn"
)
BASELINE_NAMES = (
    "no-fairness, no-remember, no-retry, no-review-again, retry, fifo, view-tiers, fixed, uplift-1.00, uplift-1.05, "
    "adaptive, clairvoyant"
)


def _option(name: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, **limits)


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    scenario: Annotated[
        str | None,
        _option("--scenario", "NAME|FILE", f"Made-up traffic and reviewers: {SCENARIO_NAMES}, or a YAML file."),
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
        _option("--policy", "NAME", f"A baseline: {BASELINE_NAMES}, all or none. May be repeated. [default: all]"),
    ] = None,
    pool: Annotated[str | None, _option("--pool", "ID", "The pool to simulate. [default: the first]")] = None,
    truth: Annotated[str | None, _option("--truth", "LABEL", "The label that is true of violating items.")] = None,
    reach: Annotated[
        str | None, _option("--reach", "LABEL", "A running count, such as views, that a review would have stopped.")
    ] = None,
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
    from pool_stream.cli import results
    from pool_stream.kafka.positions import parse_position
    from pool_stream.simulation.policies import chosen
    from pool_stream.simulation.report import render
    from pool_stream.simulation.request import Request, prepare
    from pool_stream.simulation.study import conduct
    from pool_stream.simulation.tables import summary, tables

    recorded = trace is not None or start is not None
    refuse_first(
        (trace is not None and start is not None, "--trace and --from both give the traffic; choose one"),
        (topic is not None and trace is None, "--topic goes with --trace; --from reads every recall topic"),
        (end is not None and start is None, "--to needs --from"),
        (truth is not None and not recorded, "--truth needs --trace or --from; a scenario knows its own truth"),
        (reach is not None and not recorded, "--reach needs --trace or --from; a scenario knows its own views"),
        (coverage is not None and not recorded, "--coverage needs --trace or --from; for a scenario, give --reviewers"),
        (coverage is not None and (reviewers or scenario), "--coverage, --reviewers and --scenario each set the staff"),
        (is_nan(coverage) or is_nan(spread), "--coverage and --spread must be numbers"),
    )
    policies = policy or ["none" if against else "all"]
    _check_policies(policies)
    now = wall_clock()
    needs_config = recorded or against or pool or config != DEFAULT_CONFIG or config.exists()
    loaded = load_config(config) if needs_config else None
    hints = options.hints_from(column, encoding, decimal, dates, timezone)
    decoder, hints = options.trace_decoder(loaded, topic, hints) if loaded else (None, hints)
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
        reach=reach,
        is_about_ranking=reach is not None,
        reviewers=reviewers,
        coverage=coverage,
        handling_ms=_duration("--handling", handling),
        spread=spread,
        duration_ms=_duration("--duration", duration),
        seed=seed,
    )
    inputs = [config, against, trace, Path(scenario) if scenario else None]
    page = results.OutputFile("--report", report, inputs) if report else None
    with results.Bar() as bar:
        setup = prepare(request, bar.on_record)
        study = conduct(setup.world, setup.source, chosen(policies, setup.world), setup.against, bar.on_progress)
    if as_json:
        print_json(study)
    else:
        results.print_result([summary(study)], study.notes, tables(study))
    if page:
        page.write(render(study))


def _check_policies(names: list[str]) -> None:
    from pool_stream.domain.wording import shown, suggestion
    from pool_stream.simulation.policies import BASELINES

    for name in names:
        if name not in (*BASELINES, "all", "none"):
            raise UsageError(f"--policy: {shown(name)} is no baseline ({suggestion(name, BASELINES)})")


def _duration(option: str, text: str | None) -> int | None:
    from pool_stream.config.values import duration

    try:
        return None if text is None else duration(10)(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
