"""`pool-stream prune`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json


def command(
    yes: Annotated[bool, typer.Option("--yes", help="Remove them. Without it they are only listed.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Free the Redis keys of removed pools and old shard counts."""
    from pool_stream.admin.prune import prune
    from pool_stream.cli.display import console, table
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    with Stores(loaded) as stores:
        leftovers = prune(loaded, stores, remove=yes)
    if as_json:
        print_json({"removed": yes, "leftovers": leftovers})
    elif not leftovers:
        print("Nothing to prune.")
    else:
        rows = ((one.store, one.pool_id, str(one.shards), f"{one.keys:,}", one.reason) for one in leftovers)
        console().print(table(("store", "pool", ">shards", ">keys", "why"), rows))
        keys = sum(one.keys for one in leftovers)
        print(f"\nRemoved {keys:,} keys." if yes else f"\nTo remove these {keys:,} keys, add --yes.")
