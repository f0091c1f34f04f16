"""The demo as it is watched: live tables on a terminal, plain lines elsewhere, and a summary."""

import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from pool_stream.admin.status import read_status
from pool_stream.cli import display, status_view
from pool_stream.cli.demo_summary import summarise
from pool_stream.demo.stage import Stage, staged
from pool_stream.demo.traffic import CLASSIFIER, DELETIONS, POOL_ID, REPORTS, SPAMMER, STEADY_RATES, VIEWS
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.status import Status

_LIVE_EVERY_S = 0.5
_PLAIN_EVERY_S = 2.0
_TOP = 3


def show(duration_s: float) -> None:
    console = display.console()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with staged(console.print) as stage:
        console.print(_directions(stage))
        _watch(console, stage, duration_s)
        console.print("\nStopping the worker and counting the topics")
        tally, findings = stage.finish()
    summarise(console, tally, findings)
    if tally.dispatched_twice or tally.vanished or tally.unflagged_entered:
        raise PoolStreamError("a promise was broken, which is a bug in pool-stream; please report it with this output")


def _directions(stage: Stage) -> str:
    script = Path(sys.executable).with_name("pool-stream")
    program = "pool-stream" if shutil.which("pool-stream") or not script.exists() else shlex.quote(str(script))
    return (
        f"\nStatus page: http://{stage.worker.http}/\n"
        "One flag in a thousand is broken on purpose, so that page warns of dead letters.\n"
        "Try this in another terminal, or edit that file, which the worker reloads:\n"
        f"  export POOL_STREAM_CONFIG={shlex.quote(str(stage.worker.config_path))}\n"
        f"  {program} explain {POOL_ID} v100\n"
        f"  {program} explain {POOL_ID} spam100\n"
    )


def _watch(console: Console, stage: Stage, duration_s: float) -> None:
    live = Live(console=console, auto_refresh=False) if console.is_interactive else None
    started = time.monotonic()
    shown_s = 0.0
    with live or nullcontext(), _interrupts() as interrupts:
        while not interrupts and (at_s := time.monotonic() - started) < duration_s:
            stage.step(at_s)
            if at_s < shown_s:
                continue
            shown_s = at_s + (_LIVE_EVERY_S if live else _PLAIN_EVERY_S)
            status = read_status(stage.config, stage.stores, top=_TOP)
            if live:
                live.update(_screen(stage, status, f"{at_s:.0f}s of {duration_s:.0f}s"), refresh=True)
            else:
                console.print(f"{at_s:3.0f}s  {_line(stage, status)}")


@contextmanager
def _interrupts() -> Iterator[list[int]]:
    """Within it a signal only ends the traffic, so that there is still a summary. The next one ends everything."""
    caught: list[int] = []
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _screen(stage: Stage, status: Status, clock: str) -> Group:
    teams = ", ".join(f"{queue_id} {team.present} of {team.size}" for queue_id, team in stage.teams.items())
    return Group(
        Text.assemble((f"{clock}. Ctrl-C ends it.", "bold"), f" At work: {teams}"),
        *("", _sources(stage, status)),
        *("", status_view.pools(status), "", status_view.counts(status), "", status_view.queues(status)),
        *("", status_view.top(status.pools[POOL_ID].top or [], status.at)),
        *(
            display.text(f"! {trouble}", "red")
            for worker in status.workers.values()
            for trouble in worker.troubles.values()
        ),
    )


def _sources(stage: Stage, status: Status) -> Text:
    traffic = stage.traffic
    counts = status.pools[POOL_ID].counts
    so_far = {
        CLASSIFIER: "flags one new video in five",
        REPORTS: "each new reporter raises the score",
        VIEWS: f"{counts['updates_applied']:,} applied, {counts['updates_unmatched']:,} ignored",
        DELETIONS: f"{counts['withdrawn']:,} taken out or kept out",
        SPAMMER: f"{_spam_dispatched(stage):,} reached a reviewer" if traffic.sent[SPAMMER] else "not here yet",
    }
    rows = (
        (
            source,
            display.text(f"{rate:,}", "yellow" if rate > STEADY_RATES[source] else ""),
            f"{traffic.sent[source]:,}",
            so_far[source],
        )
        for source, rate in traffic.rates.items()
    )
    return display.table(("source", ">events/s", ">so far", ""), rows)


def _spam_dispatched(stage: Stage) -> int:
    return sum(team.spam_received for team in stage.teams.values())


def _line(stage: Stage, status: Status) -> str:
    pool = status.pools[POOL_ID]
    queues = pool.queues.values()
    return (
        f"events/s {sum(stage.traffic.rates.values()):<5,}  pool {pool.size:<5,}  "
        f"evicted {pool.counts['evicted']:<6,}  dispatched {pool.counts['dispatched']:<5,}  "
        f"backlog {sum(queue.backlog for queue in queues):<4,}  "
        f"reviews/s {sum(queue.throughput for queue in queues):<4.1f}  "
        f"spam let through {_spam_dispatched(stage):,} of {stage.traffic.sent[SPAMMER]:,}"
    )
