"""The `pool-stream` command: each subcommand is the `command` function of the module with its name."""

import importlib
import io
import sys
from typing import Annotated

import typer

from pool_stream import __version__
from pool_stream.domain.errors import PoolStreamError, UsageError

COMMANDS = (
    *("demo", "init", "check", "run", "send", "score", "status", "top"),
    *("explain", "rescore", "replay", "checkpoint", "simulate", "report", "tune", "verify", "acknowledge", "prune"),
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name in COMMANDS:
    app.command(name)(importlib.import_module(f"pool_stream.cli.{name}").command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pool-stream {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Send the most valuable flagged content to human reviewers, at their pace, exactly once."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # ids are any Unicode, whatever the locale
    try:
        app(prog_name="pool-stream")
    except PoolStreamError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
