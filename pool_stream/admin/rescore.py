"""Applies a pool's current formulas to the items that it holds, a page at a time, beside the running workers."""

from collections import Counter
from collections.abc import Callable

from pool_stream.admin.pools import survey_all
from pool_stream.clock import wall_clock
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.domain.rules import PoolRules
from pool_stream.store import changes, queries, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.stores import Stores

_COUNTS = ("examined", "rescored", "unscorable", "crowded")


def rescore(stores: Stores, rules: PoolRules, progress: Callable[[str], None]) -> dict[str, dict[str, int]]:
    """For each store, how many items were examined, were changed, could not be scored, and became crowded."""
    results = {}
    for copy, survey in survey_all(stores, rules).items():
        counts = Counter[str]()
        for item_ids in queries.held_ids(copy):
            counts += run(changes.rescore(copy, item_ids, wall_clock())).counts
            counts["examined"] += len(item_ids)
            progress(f"{counts['examined']:,} of about {survey.size:,} items in the {copy.link.role}")
        # A restore from the last checkpoint would bring the old scores back.
        run(upkeep.position(copy, Positioning(wants_checkpoint=True), wall_clock()))
        results[copy.link.role] = {name: counts[name] for name in _COUNTS}
    return results
