"""`pool-stream tune`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from pool_stream.domain.limits import MAX_RISK_LABELS

if TYPE_CHECKING:
    from pool_stream.domain.rules import PoolRules
    from pool_stream.learning.proposal import Proposal


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    risk: Annotated[
        list[str], typer.Option(metavar="LABEL", help="A number that points to violations. More labels may follow it.")
    ],
    more_risks: Annotated[list[str] | None, typer.Argument(metavar="[LABEL]...", show_default=False)] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    reach: Annotated[
        str | None, typer.Option(metavar="LABEL", help="A running count, such as views: prevent the most of those.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="POSITION", help="Read the topics from here. [default: earliest]")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="POSITION", help="Up to here. [default: now]")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Read recalls from a file instead.")] = None,
    topic: Annotated[
        str | None, typer.Option(metavar="NAME", help="The recall topic whose mapping applies to --trace.")
    ] = None,
    truth: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The label that has the verdict; empty where there is none.")
    ] = None,
    coverage: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Reviewers for this share of the items.", min=1e-6, max=10)
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same result.", min=0, max=2**53)] = 1,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a copy of the configuration with the proposal.")
    ] = None,
    column: options.ColumnOption = None,
    encoding: options.EncodingOption = None,
    decimal: options.DecimalOption = None,
    dates: options.DatesOption = None,
    timezone: options.TimezoneOption = None,
    as_json: JsonOption = False,
) -> None:
    """Propose a score, half_life and max_age that would find more. Writes nothing to Kafka or Redis."""
    risks = list(dict.fromkeys([*risk, *(more_risks or ())]))
    refuse_first(
        (trace is not None and (start or end), "--trace and --from both give the traffic; choose one"),
        (trace is not None and truth is None, "--trace needs --truth, the label that says which items are violating"),
        (topic is not None and trace is None, "--topic goes with --trace; --from reads every recall topic"),
        (truth in (*risks, reach) and truth is not None, "--truth can't be a label of the formula too"),
        (reach in risks, "--reach can't be a --risk too"),
        (len(risks) > MAX_RISK_LABELS, f"--risk takes {MAX_RISK_LABELS} labels at most"),
        (is_nan(coverage), "--coverage must be a number"),
        (not find_spec("sklearn"), "tune needs an extra: pip install 'pool-stream[tune]', or '.[tune]' in a clone"),
    )

    from pool_stream.admin.pools import rules_of
    from pool_stream.cli import results
    from pool_stream.config.editing import with_settings
    from pool_stream.kafka.positions import parse_position
    from pool_stream.learning.proposal import summary, tables
    from pool_stream.learning.tuning import tune
    from pool_stream.simulation.request import Request, prepare

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    now = wall_clock()
    hints = options.hints_from(column, encoding, decimal, dates, timezone)
    decoder, hints = options.trace_decoder(loaded, topic, hints)
    request = Request(
        config=loaded,
        pool_id=pool,
        trace=trace,
        hints=hints,
        decoder=decoder,
        start=None if trace else parse_position(start or "earliest", now),
        end=None if end is None else parse_position(end, now),
        truth=truth,
        is_about_ranking=True,
        coverage=coverage,
        seed=seed,
    )
    copy = results.OutputFile("--write", write, [config, trace]) if write else None
    if copy:
        with_settings(loaded, pool, {}, {})  # a file that can't be rewritten is refused before the work
    with results.Bar() as bar:
        tuning = tune(prepare(request, bar.on_record), risks, reach, bar.on_progress)
    proposal = tuning.proposal
    if as_json:
        print_json(tuning)
    else:
        results.print_result(summary(tuning), tuning.notes, tables(tuning))
    if proposal and not as_json:
        _print_proposal(rules, proposal)
    if proposal and copy:
        settings = {"score": proposal.score, "half_life": proposal.half_life, "max_age": proposal.max_age}
        copy.write(with_settings(loaded, pool, settings, proposal.labels), like=config)
    elif copy:
        typer.echo(f"{write} was not written, as there is no proposal.", err=True)


def _print_proposal(rules: "PoolRules", proposal: "Proposal") -> None:
    from pool_stream.domain.wording import printable
    from pool_stream.learning.proposal import as_yaml

    print(f"\nProposal for pools.{printable(rules.pool_id)}\n")
    for line in as_yaml(proposal):
        print(f"    {printable(line)}")
    print("\nWorkers take it when their file changes. Then run `pool-stream rescore`, for the items that they hold.")
    if rules.review_again:
        print("The pool has `review_again`, which will compare new scores with old ones for one `dedup_ttl`.")
