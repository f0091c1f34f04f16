"""`pool-stream status`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json
from pool_stream.domain.errors import PoolStreamError


def command(
    pool: Annotated[str | None, typer.Argument(metavar="[POOL]", help="Show only this pool.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show the pools, their queues, the workers, and what is wrong."""
    from dataclasses import replace

    from pool_stream.admin.lag import ask_kafka
    from pool_stream.admin.pools import rules_of
    from pool_stream.admin.status import read_status
    from pool_stream.cli import display, status_view
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    if pool is not None:
        loaded = replace(loaded, pools={pool: rules_of(loaded, pool)})
    kafka = ask_kafka(loaded)  # before Redis, so that the time between the two is no lag
    with Stores(loaded) as stores:
        status = read_status(loaded, stores, kafka.lookup, lacks_checkpoint_topic=kafka.lacks_checkpoint_topic)
    if all(one.state == "unavailable" for one in status.pools.values()):
        troubles = [store.trouble for store in status.stores.values()]
        if all(troubles):
            raise PoolStreamError(" ".join(filter(None, troubles)))
    if as_json:
        print_json(status)
        return
    console = display.console()
    for index, part in enumerate(status_view.everything(status)):
        if index:
            console.print()
        console.print(part)
