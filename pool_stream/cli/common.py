"""Options and output that the commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pool_stream.config.model import Config

DEFAULT_CONFIG = Path("pool-stream.yaml")

ConfigOption = Annotated[
    Path, typer.Option("-c", "--config", envvar="POOL_STREAM_CONFIG", metavar="FILE", help="The configuration file.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_config(path: Path) -> "Config":
    from pool_stream.config.loader import load

    config = load(path)
    for warning in config.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return config


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.write(msgspec.json.encode(value).decode() + "\n")
