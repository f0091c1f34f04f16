"""`pool-stream demo`."""

from typing import Annotated

import typer

from pool_stream.domain.errors import UsageError

MAX_DURATION_MS = 3_600_000  # the closing count holds every id in memory


def command(
    duration: Annotated[str, typer.Option(metavar="DURATION", help="How long the traffic runs; at most 1h.")] = "60s",
) -> None:
    """Watch it work on this machine, with nothing to set up.

    Starts Kafka, Redis, a worker, traffic and simulated reviewers, shows them live, and cleans up.
    The first run downloads the servers that are not installed. Ctrl-C ends it early.
    """
    from pool_stream.domain.times import parse_duration

    try:
        duration_ms = parse_duration(duration)
    except ValueError as error:
        raise UsageError(f"--duration: {error}") from None
    if not 1000 <= duration_ms <= MAX_DURATION_MS:
        raise UsageError("--duration must be from 1s to 1h.")

    from pool_stream.cli.demo_view import show

    show(duration_ms / 1000)
