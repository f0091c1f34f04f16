"""`pool-stream explain`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, FromOption, JsonOption, load_config, print_json


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The item's id. Put -- before one that starts with -.")],
    start: FromOption = "earliest",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Say where an item is, or what became of it and why."""
    from pool_stream.admin.explain import explain
    from pool_stream.admin.pools import rules_of
    from pool_stream.cli import explain_view
    from pool_stream.cli.display import Progress
    from pool_stream.clock import wall_clock
    from pool_stream.kafka.positions import parse_position

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    position = parse_position(start, wall_clock())
    with Progress() as progress:
        answer = explain(loaded, rules, item, position, progress)
    if as_json:
        print_json(answer)
    else:
        explain_view.show(answer)
