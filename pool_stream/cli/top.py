"""`pool-stream top`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json

MAX_ITEMS = 100_000


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    count: Annotated[int, typer.Option("-n", min=1, max=MAX_ITEMS, metavar="N", help="How many.")] = 20,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the next items to leave a pool."""
    from pool_stream.admin.pools import readable_copy, rules_of
    from pool_stream.admin.status import describe_top
    from pool_stream.cli import display, status_view
    from pool_stream.clock import wall_clock
    from pool_stream.domain.times import format_time
    from pool_stream.store import queries
    from pool_stream.store.jobs import run
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    with Stores(loaded) as stores:
        copy, survey = readable_copy(stores, rules)
        items = [describe_top(item) for item in run(queries.top(copy, count, wall_clock()))]
    if not copy.is_primary:
        display.warn("The primary store is down or catching up. This is the standby, which has only the best items.")
    elif survey.behind:
        display.warn("The pool is catching up with Kafka, and may lack some items.")
    elif survey.backfills:
        display.warn("The pool is reading old recalls, which may add items. `pool-stream status` shows its progress.")
    if items and len(items) < min(count, survey.size):
        display.warn(f"The pool holds {survey.size:,} items. The rest can't leave now, or are too large for one look.")
    if as_json:
        print_json(items)
    elif items:
        display.console().print(status_view.top(items, format_time(wall_clock())))
    else:
        print("No item is waiting.")
