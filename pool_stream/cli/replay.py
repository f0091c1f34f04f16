"""`pool-stream replay`."""

import sys
from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, FromOption, JsonOption, load_config, print_json
from pool_stream.domain.errors import PoolStreamError

_ENDINGS = {
    "done": "Replayed {offsets:,} offsets. The pool holds {size:,} items; it held {size_before:,}.",
    "nothing": "Nothing to replay: the pool has read no recall from that position on.",
    "started": "The pool reads {offsets:,} offsets again, beside new recalls. `pool-stream status` shows its progress.",
    "no_worker": "The pool is to read {offsets:,} offsets again, but no worker is running. The next one reads them.",
}


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    start: FromOption,
    wait: Annotated[bool, typer.Option(help="Wait until the workers have read it all.")] = True,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Offer recorded recalls to a live pool again.

    This brings back what was evicted, if it now makes the cut. Nothing is dispatched twice.
    """
    from pool_stream.admin import replay
    from pool_stream.admin.pools import readable_copy, rules_of
    from pool_stream.cli.display import Progress
    from pool_stream.clock import wall_clock
    from pool_stream.kafka.positions import parse_position
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    position = parse_position(start, wall_clock())
    with Stores(loaded) as stores, Progress() as progress:
        size_before = readable_copy(stores, rules)[1].size
        offsets = replay.start(loaded, stores, rules, position)
        state = "started" if offsets else "nothing"
        if wait and offsets:
            try:
                is_done = replay.follow(loaded, stores, rules, progress)
            except KeyboardInterrupt:
                raise PoolStreamError("interrupted; the workers go on with the replay") from None
            state = "done" if is_done else "no_worker"
        size = readable_copy(stores, rules)[1].size
    result = {"pool_id": pool, "state": state, "offsets": offsets, "size_before": size_before, "size": size}
    if as_json:
        print_json(result)
    print(_ENDINGS[state].format(**result), file=sys.stderr if as_json else sys.stdout)
