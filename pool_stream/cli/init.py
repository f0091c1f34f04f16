"""`pool-stream init`."""

import shlex
from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption
from pool_stream.domain.errors import PoolStreamError, UsageError


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented configuration to start from. `-c -` prints it."""
    from importlib.resources import files

    starter = files("pool_stream.config").joinpath("starter.yaml").read_text(encoding="utf-8")
    if str(config) == "-":
        print(starter, end="")
        return
    try:
        with config.open("w" if force else "x", encoding="utf-8") as file:
            file.write(starter)
    except FileExistsError:
        raise UsageError(f"{config} exists; pass --force to replace it, or name another file with -c") from None
    except OSError as error:
        raise PoolStreamError(f"can't write {config}: {error.strerror}; name another file with -c") from None
    option = "" if config == DEFAULT_CONFIG else f" -c {shlex.quote(str(config))}"
    print(f"Wrote {config}. Set your servers, labels and score in it, then run: pool-stream check{option}")
