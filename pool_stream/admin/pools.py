"""What the commands on one pool share."""

from pool_stream.admin.recovery import describe_load
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError, UsageError
from pool_stream.domain.phrases import loading
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.wording import shown, suggestion
from pool_stream.store import queries
from pool_stream.store.jobs import run, run_all
from pool_stream.store.link import StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.store.stores import Stores
from pool_stream.store.survey import Survey


def rules_of(config: Config, pool_id: str) -> PoolRules:
    if pool_id not in config.pools:
        raise UsageError(f"{config.path} has no pool called {shown(pool_id)}; {suggestion(pool_id, config.pools)}")
    return config.pools[pool_id]


def survey_all(stores: Stores, rules: PoolRules) -> dict[StoredPool, Survey]:
    """Every copy, or an error. A change that one store missed would be undone by a failover."""
    surveys = {copy: run(queries.survey(copy, wall_clock())) for copy in stores.copies(rules)}
    for copy, survey in surveys.items():
        if survey.empty_shards:
            raise not_set_up(copy, survey)
    return surveys


def readable_copy(stores: Stores, rules: PoolRules) -> tuple[StoredPool, Survey]:
    """The primary, unless only the standby can answer, or only the standby has caught up.

    A backfill does not count against a copy: the pool dispatches from it meanwhile.
    """
    copies = stores.copies(rules)
    answers = run_all({copy: queries.survey(copy, wall_clock()) for copy in copies})
    usable = [
        (copy, survey) for copy in copies if isinstance(survey := answers[copy], Survey) and not survey.empty_shards
    ]
    if usable:
        return min(usable, key=lambda pair: bool(pair[1].behind))
    answer = answers[copies[0]]
    raise answer if isinstance(answer, StoreTrouble) else not_set_up(copies[0], answer)


def not_set_up(copy: StoredPool, survey: Survey) -> PoolStreamError:
    if load := describe_load(survey):
        progress = loading(shown(copy.rules.pool_id), copy.link.role, load.pages_loaded, load.pages)
        return PoolStreamError(f"{progress} Try again when `pool-stream status` shows that a worker has finished that.")
    return PoolStreamError(
        f"Pool {shown(copy.rules.pool_id)} is not in Redis ({copy.link.role}) yet. "
        "Start a worker with `pool-stream run`: it sets the pool up from Kafka."
    )
