"""`pool-stream checkpoint`."""

import sys
from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json
from pool_stream.domain.errors import PoolStreamError


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    wait: Annotated[bool, typer.Option(help="Wait until a restore would start from it.")] = True,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Have a pool copied to Kafka now, as before a planned flush of Redis."""
    from pool_stream.admin.checkpoint import Request
    from pool_stream.admin.pools import rules_of
    from pool_stream.cli.display import Progress
    from pool_stream.domain.recovery.costs import entries_of
    from pool_stream.domain.times import format_time
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    result: dict[str, object] = {"pool_id": pool, "state": "requested", "at": None, "entries": None, "bytes": None}
    ending = "The pool's owner is asked for a checkpoint. `pool-stream status` shows when it has one."
    with Stores(loaded) as stores, Progress() as progress:
        request = Request(loaded, stores, rules)
        request.make()
        if wait:
            try:
                seals = request.follow(progress)
            except KeyboardInterrupt:
                raise PoolStreamError("interrupted; the pool's owner still takes the checkpoint") from None
            result |= {
                "state": "done",
                "at": format_time(min(seal.at for seal in seals)),
                "entries": entries_of(seals),
                "bytes": sum(seal.size_bytes for seal in seals),
            }
            ending = "A restore now starts from the checkpoint of {at}: {entries:,} entries in {bytes:,} bytes."
    if as_json:
        print_json(result)
    print(ending.format(**result), file=sys.stderr if as_json else sys.stdout)
