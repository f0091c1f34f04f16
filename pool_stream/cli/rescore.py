"""`pool-stream rescore`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, load_config, print_json
from pool_stream.domain.errors import PoolStreamError


def command(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Apply the current score, must_review and fairness to what a pool holds."""
    from pool_stream.admin.pools import rules_of
    from pool_stream.admin.rescore import rescore
    from pool_stream.admin.workers import workers_with_other_rules
    from pool_stream.cli.display import Progress, warn
    from pool_stream.domain.phrases import listed
    from pool_stream.store.stores import Stores

    loaded = load_config(config)
    rules = rules_of(loaded, pool)
    with Stores(loaded) as stores, Progress() as progress:
        if others := workers_with_other_rules(loaded, stores):
            warn(
                f"These workers run other rules than this file's ({loaded.version}), and score new recalls by them: "
                f"{listed(others)}. Run this again when `pool-stream status` shows that they agree."
            )
        try:
            results = rescore(stores, rules, progress)
        except KeyboardInterrupt:
            raise PoolStreamError("interrupted; some items have their old scores, so run it again") from None
    if unscorable := results["primary"]["unscorable"]:
        warn(f"The formulas fail on the labels of {unscorable:,} items, which keep their old scores.")
    if as_json:
        print_json({"pool_id": pool, "rules_version": rules.version, "stores": results})
        return
    for role, counts in results.items():
        changed = f"{counts['rescored']:,} of {counts['examined']:,} items in the {role} store"
        if rules.fairness:
            print(f"Rescored {changed}, and fairness crowded {counts['crowded']:,}.")
        else:
            print(f"Changed {changed}.")
