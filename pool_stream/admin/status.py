"""A deployment's state: the pools' own figures and the workers' notes from Redis, set against Kafka's offsets."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from pool_stream.admin import dead_letters, lag, recovery
from pool_stream.admin.problems import problems, verdict_warnings
from pool_stream.admin.workers import STALE_MS, describe_workers
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.config.secrets import redactor
from pool_stream.domain.pacing.planner import QueuePace
from pool_stream.domain.phrases import no_checkpoint_topic
from pool_stream.domain.pool.state import COUNTS, HALT, Item, must_review_is_full
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.status import (
    ORDER_NAMES,
    CopyStatus,
    MemoryStatus,
    PoolStatus,
    QueueStatus,
    Status,
    StoreStatus,
    TopItem,
    WorkerStatus,
)
from pool_stream.domain.times import format_time
from pool_stream.kafka.watermarks import Lookup, Watermarks
from pool_stream.store import bounds, queries
from pool_stream.store.jobs import Job, run_all
from pool_stream.store.link import PRIMARY, Link, StoreTrouble
from pool_stream.store.notes import Day, Notes, Report, WorkerNote
from pool_stream.store.shards import StoredPool
from pool_stream.store.stores import Stores
from pool_stream.store.survey import Survey

_MAX_FLOODS = 10
_KAFKA_NOT_ASKED = Lookup()


@dataclass(slots=True)
class _Seen:
    """What one store said of one pool."""

    copy: StoredPool
    survey: Survey = field(default_factory=Survey)
    report: Report | None = None
    top: list[Item] = field(default_factory=list)
    trouble: str | None = None

    @property
    def has_pool(self) -> bool:
        return self.trouble is None and len(self.survey.empty_shards) < len(self.copy.shards)


def read_status(
    config: Config,
    stores: Stores,
    kafka: Lookup = _KAFKA_NOT_ASKED,
    *,
    lacks_checkpoint_topic: bool = False,
    top: int = 0,
    quote_records: bool = True,
) -> Status:
    """A store that is down is reported, not raised."""
    now = wall_clock()
    redact = redactor(config)
    copies = [copy for rules in config.pools.values() for copy in stores.copies(rules)]
    by_pool: dict[str, dict[str, _Seen]] = {pool_id: {} for pool_id in config.pools}
    troubles: dict[Link, str] = {}
    answers = run_all({copy: _look(copy, now, top) for copy in copies})
    for copy in copies:
        seen = answers[copy]
        if isinstance(seen, StoreTrouble):
            troubles.setdefault(copy.link, redact(str(seen)))
            seen = _Seen(copy, trouble=redact(str(seen)))
        by_pool[copy.rules.pool_id][copy.link.role] = seen

    boards = []
    tallies = []
    for link, notes in run_all({link: _read_notes(link, config.name) for link in stores.links}).items():
        if isinstance(notes, StoreTrouble):
            troubles.setdefault(link, redact(str(notes)))
        else:
            board, days = notes
            boards.append(board)
            tallies.append(days)
    workers = describe_workers(config, boards)
    live = [worker for worker in workers.values() if worker.live]
    warnings = list({subject: text for worker in live for subject, text in worker.warnings.items()}.values())
    no_topic = redact(no_checkpoint_topic(config.topics.checkpoints))
    if lacks_checkpoint_topic and not live:  # workers know better: their Kafka user may see what ours does not
        warnings.append(no_topic)

    pools = {
        pool_id: _pool(
            config, seen, workers, kafka.watermarks, now, with_top=top > 0, has_topic=no_topic not in warnings
        )
        for pool_id, seen in by_pool.items()
    }
    warnings += verdict_warnings(pools)
    status = Status(
        name=config.name,
        at=format_time(now),
        rules_version=config.version,
        stores={
            link.role: StoreStatus(healthy=link not in troubles, trouble=troubles.get(link)) for link in stores.links
        },
        kafka=lag.describe(kafka, (pool.lag for pool in pools.values())),
        dead_letters=dead_letters.describe(config.topics.dead_letters, tallies, now, quote_records=quote_records),
        workers=workers,
        pools=pools,
        problems=[],
        warnings=warnings,
        skipped=dict(sum((Counter(worker.skipped) for worker in live), Counter())),
    )
    return replace(status, problems=problems(status))


def _read_notes(link: Link, name: str) -> Job[tuple[dict[str, WorkerNote], dict[str, Day]]]:
    board = yield from Notes.of_workers(link, name).read()
    days = yield from Notes.of_dead_letters(link, name).read()
    return board, days


def _look(copy: StoredPool, now: int, top: int) -> Job[_Seen]:
    survey = yield from queries.survey(copy, now)
    notes = yield from Notes.of_pool(copy).read()
    items = (yield from queries.top(copy, top, now)) if top > 0 and survey.size else []
    return _Seen(copy, survey, notes.report, items)


def _pool(
    config: Config,
    seen: Mapping[str, _Seen],
    workers: Mapping[str, WorkerStatus],
    watermarks: Watermarks | None,
    now: int,
    *,
    with_top: bool,
    has_topic: bool,
) -> PoolStatus:
    rules = seen[PRIMARY].copy.rules
    report = _live_report(seen, workers, now)
    # The figures are those of the store that dispatches, or else of any that has the pool.
    dispatching = report.active_store if report else None
    roles = sorted(seen, key=lambda role: role != dispatching)
    role = next((role for role in roles if seen[role].has_pool), None)
    survey = seen[role].survey if role else Survey()
    found = {name: text for one in seen.values() for name, text in one.survey.problems.items()}
    if report and report.trouble:
        found["dispatch"] = redactor(config)(report.trouble)
    if is_full := _must_review_problem(rules, survey, workers):
        found["must_review_capacity"] = is_full
    copy = seen[role or PRIMARY].copy
    state = _state(seen, survey, report)
    oldest_at = survey.oldest_must_review_at
    top = seen[role].top if role else []
    verdicts = survey.counts["violating"] + survey.counts["cleared"]
    return PoolStatus(
        state=state,
        owner=report.owner if report else None,
        rules_version=rules.version,
        owner_rules_version=report.rules_version if report else None,
        size=survey.size,
        capacity=rules.capacity,
        must_review=survey.must_review,
        must_review_capacity=rules.must_review_capacity,
        crowded=survey.crowded,
        fairness_by=rules.fairness.by if rules.fairness else None,
        crowded_by=bounds.floods(copy, survey, now, _MAX_FLOODS),
        oldest_must_review_at=None if oldest_at is None else format_time(oldest_at),
        must_review_overdue=survey.must_review_overdue,
        lag=watermarks.lag(survey.cursors) if watermarks and role else None,
        marks=survey.marks,
        memories=_memories(copy, survey),
        cutoff_score=survey.cutoff_score,
        cutoff_order=ORDER_NAMES[survey.cutoff.order] if survey.cutoff else None,
        limited_by=report.limited_by if report and report.state == state else state,
        counts={name: survey.counts[name] for name in COUNTS},
        precision=survey.counts["violating"] / verdicts if verdicts else None,
        active_store=role,
        stores={name: _store(one, seen, workers) for name, one in seen.items()},
        restore=recovery.describe_restore(seen[PRIMARY].survey, has_topic=has_topic),
        problems=found,
        queues=_queues(rules, survey, report.queues if report else {}),
        top=[describe_top(item) for item in top] if with_top else None,
    )


def describe_top(item: Item) -> TopItem:
    return TopItem(
        item_id=item.item_id,
        score=item.score,
        must_review=item.must_review,
        first_recalled_at=format_time(item.first_recalled_at),
        order=ORDER_NAMES[item.order],
    )


def _must_review_problem(rules: PoolRules, survey: Survey, workers: Mapping[str, WorkerStatus]) -> str | None:
    """The workers' word counts too: each round makes a little room, which the waiting recalls take at once."""
    problem = must_review_is_full(rules.pool_id, rules.must_review_capacity)
    is_told = any(problem in worker.troubles.values() for worker in workers.values() if worker.live)
    return problem if is_told or survey.must_review >= rules.must_review_capacity else None


def _memories(copy: StoredPool, survey: Survey) -> dict[str, MemoryStatus]:
    return {
        name: MemoryStatus(size=survey.memories[name], capacity=capacity, forgotten=survey.counts[f"{name}_forgotten"])
        for name, capacity in bounds.memory_capacities(copy).items()
    }


def _live_report(seen: Mapping[str, _Seen], workers: Mapping[str, WorkerStatus], now: int) -> Report | None:
    """The owner's latest note, unless the owner is gone or has stopped running rounds."""
    report = max((one.report for one in seen.values() if one.report), key=lambda note: note.at, default=None)
    if report is None or now - report.at >= STALE_MS:
        return None
    owner = workers.get(report.owner)
    return report if owner and owner.live else None


def _state(seen: Mapping[str, _Seen], survey: Survey, report: Report | None) -> str:
    if all(one.trouble for one in seen.values()):
        return "unavailable"
    if HALT in survey.problems:
        return "halted"
    return report.state if report else "unowned"


def _store(one: _Seen, seen: Mapping[str, _Seen], workers: Mapping[str, WorkerStatus]) -> CopyStatus:
    left = dict(one.survey.behind)
    for other in seen.values():
        for partition, cursor in one.survey.cursors.items():
            left[partition] = max(left.get(partition, 0), other.survey.cursors.get(partition, 0) - cursor)
    # A store that is full, or has become a replica, still answers our reads. Only the workers notice.
    subject = f"redis {one.copy.link.role}"
    told = (worker.troubles.get(subject) for worker in workers.values() if worker.live)
    # Not 0 until a backfill has ended, so that a script can wait for a replay by it.
    backfill_left = max(1, one.survey.backfill_left) if one.survey.backfills else 0
    return CopyStatus(
        healthy=one.trouble is None,
        trouble=one.trouble or next(filter(None, told), None),
        set_up=one.trouble is None and not one.survey.empty_shards,
        size=one.survey.size,
        capacity=sum(shard.capacity for shard in one.copy.shards),
        behind=sum(left.values()) + backfill_left,
        in_order=one.survey.in_order,
        load=recovery.describe_load(one.survey),
        backfill=recovery.describe_backfill(one.survey),
    )


def _queues(rules: PoolRules, survey: Survey, paces: Mapping[str, QueuePace]) -> dict[str, QueueStatus]:
    queues = {}
    for queue_id, queue in rules.queues.items():
        pace = paces.get(queue_id)  # None without an owner, or if its rules lack the queue
        queues[queue_id] = QueueStatus(
            topic=queue.topic,
            backlog=survey.backlogs.get(queue_id, 0),
            max_backlog=queue.max_backlog,
            target_backlog=pace.target_backlog if pace else None,
            throughput=pace.throughput if pace else 0.0,
            stalled=pace.stalled if pace else False,
            paused=queue.paused or rules.paused,
            limited_by=pace.limited_by if pace else None,
            last_outcome_at=format_time(pace.last_outcome_at) if pace and pace.last_outcome_at else None,
        )
    return queues
