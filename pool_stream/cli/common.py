"""Options and output that the commands share."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pool_stream.domain.errors import UsageError

if TYPE_CHECKING:
    from pool_stream.config.model import Config

DEFAULT_CONFIG = Path("pool-stream.yaml")

ConfigOption = Annotated[
    Path, typer.Option("-c", "--config", envvar="POOL_STREAM_CONFIG", metavar="FILE", help="The configuration file.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FromOption = Annotated[
    str,
    typer.Option(
        "--from", metavar="POSITION", help="earliest, a time, a duration back from now, or topic:partition:offset."
    ),
]


def load_config(path: Path) -> "Config":
    from pool_stream.config.loader import load

    config = load(path)
    for warning in config.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return config


def refuse_first(*checks: tuple[object, str]) -> None:
    """Each check is whether the options are wrong, and what to say then."""
    for is_wrong, problem in checks:
        if is_wrong:
            raise UsageError(problem)


def is_nan(value: float | None) -> bool:
    """An option's `min` and `max` let NaN pass."""
    return value is not None and math.isnan(value)


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.write(msgspec.json.encode(value).decode() + "\n")
