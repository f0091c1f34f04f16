"""`pool-stream acknowledge`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Clear a pool's recorded problems, and resume it if it has halted.

    Read them first in `status`. A halted pool has lost part of its journal, so it may send some items again.
    """
    from pool_stream.admin.acknowledge import acknowledge
    from pool_stream.admin.pools import rules_of
    from pool_stream.cli.display import warn
    from pool_stream.domain.wording import printable
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    with Stores(loaded) as stores:
        result = acknowledge(loaded, stores, rules)
    for trouble in result.unreachable:
        warn(f"{trouble} Its problems, if any, stay.")
    if as_json:
        print_json(result)
        return
    for problem in result.problems.values():
        print(f"Cleared: {printable(problem)}")
    if result.resumed:
        print("The pool goes on from what its journal still has.")
    elif not result.problems:
        print("The pool has no recorded problem.")
