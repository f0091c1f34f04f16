"""`pool-stream verify`"""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, FromOption, JsonOption, load_config, print_json
from pool_stream.clock import wall_clock
from pool_stream.domain.errors import PoolStreamError, UsageError

if TYPE_CHECKING:
    from pool_stream.admin.verify.report import Report

_PROGRESS_EVERY_S = 3


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    since: FromOption = "earliest",
    clock_skew: Annotated[
        str, typer.Option(metavar="DURATION", help="How far apart the clocks of workers and producers may be.")
    ] = "1s",
    as_json: JsonOption = False,
) -> None:
    """Check that nothing was dispatched twice, nothing vanished, and no bound was broken.

    It only reads, and is safe while workers run. It exits with 1 if a promise is broken.
    """
    from pool_stream.admin.verify import verify
    from pool_stream.domain.times import parse_duration
    from pool_stream.kafka.positions import parse_position

    try:
        skew_ms = parse_duration(clock_skew)
    except ValueError as error:
        raise UsageError(f"--clock-skew: {error}") from None
    position = parse_position(since, wall_clock())
    report = verify(load_config(config), position, skew_ms, _Progress())
    if as_json:
        print_json(report)
    else:
        _print(report)
    if any(finding.count for finding in report.violations.values()):
        advice = [*report.hints, "`pool-stream explain POOL ITEM` tells an item's story."]
        raise PoolStreamError(f"a promise is broken. {' '.join(advice)}")
    if report.failure:
        raise PoolStreamError(f"the pools were not checked. {report.failure}")


class _Progress:
    def __init__(self) -> None:
        self._due = time.monotonic() + _PROGRESS_EVERY_S

    def __call__(self, doing: str, done: int, total: int) -> None:
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _PROGRESS_EVERY_S
            print(f"{doing}: {done:,} of {total:,}" if total else doing, file=sys.stderr)


def _print(report: "Report") -> None:
    from pool_stream.admin.verify.report import UNJUDGED, VIOLATIONS

    print("Read")
    for kind, count in report.read.items():
        print(f"{count:>12,}  {kind.replace('_', ' ')}")
    print("Found")
    for kind, finding in report.violations.items():
        print(f"{finding.count:>12,}  {VIOLATIONS[kind]}")
        for example in finding.examples:
            print(f"{'':14}- {example['message']}")
        if more := finding.count - len(finding.examples):
            print(f"{'':14}- and {more:,} more")
    if report.unjudged:
        print("Could not judge")
    for reason, count in report.unjudged.items():
        print(f"{count:>12,}  {UNJUDGED[reason]}")
    if report.ok:
        for hint in report.hints:
            print(hint)
        print("The promises hold" + (" in all that could be judged." if report.unjudged else "."))
