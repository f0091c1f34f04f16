"""Every metric, declared and explained once. The tables of docs/metrics.md are made from this."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from pool_stream.domain.status import ORDER_NAMES

WORK = "work"
POOLS = "pools"
WORKERS = "workers"

# Formulas have no common scale, so the edges are finest where probabilities and small sums fall.
SCORE_EDGES = (0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 1, 1.5, 2, 3, 5, 7, 10, 20, 50, 100, 1e3, 1e4, 1e5, 1e6)
WAIT_EDGES_S = (1, 2, 5, 15, 60, 300, 900, 3600, 14_400, 86_400)
STEP_EDGES_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
HEAD_ITEMS = 50
# Each flood is a new series for Prometheus to keep, so only the few that matter get one.
MAX_FLOODS = 5
MIN_FLOOD_ITEMS = 100

MUST_REVIEW = "must_review"
_KINDS = ", ".join(f"`{name}`" for name in ORDER_NAMES.values())
_BAND_EDGES = (0.1, 0.5, 1, 3, 10, 100, 1000)
BANDS = (
    f"..{_BAND_EDGES[0]}",
    *(f"{low}..{high}" for low, high in pairwise(_BAND_EDGES)),
    f"{_BAND_EDGES[-1]}..",
)
ADMISSION_RESULTS = ("admitted", "updated", "ignored", "refused")
OUTCOME_RESULTS = {
    "reviewed": "reviewed",
    "closed": "closed",
    "outcomes_repeated": "repeated",
    "outcomes_unmatched": "unmatched",
    "outcomes_early": "early",
}
UPDATE_RESULTS = {"updates_applied": "applied", "updates_unmatched": "unmatched"}
TRANSACTION_RESULTS = ("committed", "aborted", "in_doubt")


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    section: str
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    labels: tuple[str, ...]
    help: str
    edges: tuple[float, ...]


Sample = tuple[Metric, tuple[str, ...], float]

ALL: list[Metric] = []


def band(score: float) -> str:
    return BANDS[bisect_right(_BAND_EDGES, score)]


def _declare(section: str, name: str, labels: str, text: str, edges: tuple[float, ...] = ()) -> Metric:
    kind: Literal["counter", "gauge", "histogram"]
    kind = "histogram" if edges else "counter" if name.endswith("_total") else "gauge"
    ALL.append(Metric(section, kind, f"pool_stream_{name}", tuple(labels.split()), text, edges))
    return ALL[-1]


RECALLS = _declare(WORK, "recalls_total", "pool", "Recalls applied to the pool, without updates and withdrawals.")
ADMISSIONS = _declare(
    WORK,
    "admissions_total",
    "pool result",
    "Recalls that were `admitted` as a new item (which may be evicted at once), `updated` a held one, were `ignored` "
    "by `ignore_before`, or were `refused` and became dead letters. The rest were dropped on arrival.",
)
UPDATES = _declare(
    WORK,
    "updates_total",
    "pool result",
    "Updates that were `applied` to a held or remembered item, or were `unmatched` and left nothing behind.",
)
CROWDED = _declare(WORK, "crowded_total", "pool", "Items that `fairness` made crowded.")
RETURNED = _declare(WORK, "returned_total", "pool", "Remembered items that came back into the pool.")
FORGOTTEN = _declare(
    WORK,
    "forgotten_total",
    "pool memory",
    "Entries that a full memory forgot to make room: `evicted` items, `unmatched` ids (withdrawals and outcomes of ids "
    "that the pool does not know), fairness `groups`, or dispatched items that were `kept` to be sent again.",
)
DISPATCHES = _declare(WORK, "dispatches_total", "pool queue", "Items committed to a queue's topic.")
FURTHER_DISPATCHES = _declare(
    WORK,
    "further_dispatches_total",
    "pool reason",
    "Those of the dispatches that follow an earlier one of their item: after a `timeout`, or as its `score_rose`.",
)
AUDITS = _declare(WORK, "audit_dispatches_total", "pool", "Those of the dispatches that were drawn for the `audit`.")
CANCELLATIONS = _declare(
    WORK,
    "cancellations_total",
    "pool queue reason",
    "Cancellations committed to a queue's `cancel_topic`: `withdrawn` or `timed_out`.",
)
DROPS = _declare(
    WORK,
    "drops_total",
    "pool reason",
    "Drops committed to the drops topic: `evicted`, `expired`, `withdrawn` or `duplicate`.",
)
SUPPRESSED = _declare(
    WORK, "must_review_suppressed_total", "pool reason", "Those of the drops that were must-review recalls."
)
OUTCOMES = _declare(
    WORK,
    "outcomes_total",
    "pool result",
    "Outcomes that ended a dispatch (`reviewed`, `closed`), were `repeated`, or were `unmatched`. `early` counts the "
    "unmatched or repeated ones that met their dispatch later, and were then also counted as reviewed or closed.",
)
VERDICTS = _declare(
    WORK,
    "verdicts_total",
    "pool verdict",
    "Reviews in a pool with `violating_verdicts`: `violating` or `cleared`. The share of the first is the precision.",
)
TIMEOUTS = _declare(WORK, "review_timeouts_total", "pool", "Dispatches that had no outcome within `review_timeout`.")
MUST_REVIEW_TIMEOUTS = _declare(
    WORK,
    "must_review_timeouts_total",
    "pool",
    "Those of the timeouts that were of must-review items, with no retry left.",
)
DISPATCHED_SCORE = _declare(WORK, "dispatched_score", "pool", "Scores of dispatched items.", SCORE_EDGES)
EVICTED_SCORE = _declare(WORK, "evicted_score", "pool", "Scores of evicted items.", SCORE_EDGES)
WAIT = _declare(
    WORK,
    "dispatch_wait_seconds",
    "pool band",
    "Time from an item's first recall to its dispatch. `band` is `must_review`, or the range of the score, with its "
    f"lower end: {', '.join(f'`{name}`' for name in BANDS)}.",
    WAIT_EDGES_S,
)
DEAD_LETTERS = _declare(
    WORK, "dead_letters_total", "code", "Records committed to the dead-letter topic, by their `error_code`."
)
SKIPPED = _declare(
    WORK,
    "skipped_events_total",
    "topic",
    "Events of an input topic that no entry took: no `when` held, or they were tombstones to `skip`. They are counted "
    "when their offsets are committed, and not again by a restore or a replay.",
)
TRANSACTIONS = _declare(
    WORK,
    "transactions_total",
    "result",
    "Kafka transactions: `committed`, `aborted` (a few with every rebalance) or `in_doubt`.",
)
TRANSACTION_TIME = _declare(WORK, "transaction_seconds", "", "How long a transaction took.", STEP_EDGES_S)
ROUND_TIME = _declare(WORK, "round_seconds", "", "How long a round took, its transaction included.", STEP_EDGES_S)
ROUND_DELAY = _declare(WORK, "round_delay_seconds", "", "How late a round started.", STEP_EDGES_S)

STATE = _declare(
    POOLS,
    "pool_state",
    "pool state",
    "1 for the pool's state: `starting`, `running`, `paused`, `restoring`, `blocked` (a topic can't be written), "
    "`unavailable` (no store answers) or `halted` (waits for `acknowledge`). Absent while no worker owns the pool.",
)
LIMITED_BY = _declare(
    POOLS,
    "pool_limited_by",
    "pool limit",
    "1 for what holds dispatch back: `supply` (the pool has run dry), `pacing`, `max_backlog`, `hold` (another queue "
    "is full), `stalled` or `paused`; or the state, when the pool is not running.",
)
ITEMS = _declare(POOLS, "pool_items", "pool kind", f"Items held, by the order that they are in: {_KINDS}.")
CAPACITY = _declare(POOLS, "pool_capacity", "pool", "The most regular and crowded items that the active store holds.")
MUST_REVIEW_CAPACITY = _declare(
    POOLS, "pool_must_review_capacity", "pool", "At this many must-review items, the pool's recalls wait in Kafka."
)
FLOOD = _declare(
    POOLS,
    "pool_flood_items",
    "pool sender",
    f"Items crowded so far in each of the {MAX_FLOODS} largest floods that went on within the fairness window, from "
    f"{MIN_FLOOD_ITEMS} items on. `sender` is the value of `fairness.by`, cut short, with control characters escaped.",
)
MEMORY_ENTRIES = _declare(
    POOLS, "pool_memory_entries", "pool memory", "What the pool remembers: `evicted`, `unmatched`, `groups` or `kept`."
)
MEMORY_CAPACITY = _declare(
    POOLS, "pool_memory_capacity", "pool memory", "The most entries of that memory; 0 if the pool has no use for it."
)
CUTOFF = _declare(
    POOLS,
    "pool_cutoff_score",
    "pool",
    "The score that a newcomer must beat: the lowest held by a full pool or, for a minute after the latest eviction, "
    "the cut-off at that time. Otherwise absent.",
)
CUTOFF_KIND = _declare(
    POOLS,
    "pool_cutoff_kind",
    "pool kind",
    "1 for the order that the cut-off is in. While that is `crowded`, only crowded newcomers have to beat its score.",
)
HEAD_AGE = _declare(
    POOLS,
    "pool_head_age_seconds",
    "pool kind",
    f"Time since the first recall of the oldest among the {HEAD_ITEMS} best items of its kind, or 0 if there are none.",
)
MUST_REVIEW_AGE = _declare(
    POOLS,
    "pool_must_review_age_seconds",
    "pool",
    "Time since the first recall of the oldest must-review item that has no outcome, whether it waits in the pool or "
    "in a queue; 0 if there is none. One that passes `review_timeout` leaves this figure, and is counted as a timeout.",
)
PROBLEMS = _declare(
    POOLS,
    "pool_problems",
    "pool",
    "Losses in Kafka, and checkpoints that were passed over, that wait for `acknowledge`. `status` names them.",
)
ACTIVE_STORE = _declare(
    POOLS, "pool_active_store", "pool store", "1 for the store that the pool dispatches from: `primary` or `standby`."
)
BEHIND = _declare(
    POOLS,
    "pool_catch_up_offsets",
    "pool store",
    "Offsets that this store has yet to catch up on, besides a backfill's.",
)
BACKFILL = _declare(
    POOLS,
    "pool_backfill_offsets",
    "pool store",
    "Offsets of old recalls that are yet to be read beside new ones: for a `replay`, a new pool or topic, or a long "
    "restore from history. It stands still at first, while they are searched for withdrawals.",
)
CHECKPOINT_AGE = _declare(
    POOLS,
    "pool_checkpoint_age_seconds",
    "pool",
    "Time since the pool's latest checkpoint began. Absent if it has none. This and the next three are also absent "
    "while Kafka does not answer, or the primary does not have the pool or is not the active store.",
)
CHECKPOINT_PERIOD = _declare(
    POOLS,
    "pool_checkpoint_period_seconds",
    "pool",
    "The age at which the next checkpoint is due at the latest: an hour, or a quarter of the shortest retention.",
)
RESTORE_TIME = _declare(
    POOLS,
    "pool_restore_seconds",
    "pool",
    "An estimate of how long loading and reading would take to make the pool whole, if Redis were lost now.",
)
RESTORE_OFFSETS = _declare(
    POOLS,
    "pool_restore_offsets",
    "pool",
    "The input offsets that such a restore would read again: since the checkpoint, or all the history without one.",
)
IN_ORDER = _declare(
    POOLS,
    "pool_catch_up_in_order",
    "pool store",
    "1 while the owner alone reads the pool into this store, in time order. Otherwise absent.",
)
POOL_LAG = _declare(
    POOLS,
    "pool_lag_offsets",
    "pool topic",
    "Offsets of an input topic beyond the pool's own place in it, with those behind an open transaction. Other pools' "
    "records are among them, so an idle pool shows a few seconds' worth. Absent while Kafka does not answer.",
)
POOL_LAG_TIME = _declare(
    POOLS,
    "pool_lag_seconds",
    "pool topic",
    "How long the oldest of those offsets has waited, at least: it counts from when the owner first saw the offset.",
)
BACKLOG = _declare(POOLS, "queue_backlog", "pool queue", "Dispatched items that have no outcome yet.")
TARGET_BACKLOG = _declare(POOLS, "queue_target_backlog", "pool queue", "The backlog that pacing aims at.")
MAX_BACKLOG = _declare(POOLS, "queue_max_backlog", "pool queue", "The queue's `max_backlog`.")
THROUGHPUT = _declare(POOLS, "queue_throughput", "pool queue", "The estimate of reviews a second that pacing uses.")
QUEUE_LIMITED_BY = _declare(
    POOLS, "queue_limited_by", "pool queue limit", "1 for what held this queue back in the last round, as for the pool."
)
SILENCE = _declare(
    POOLS,
    "queue_last_outcome_age_seconds",
    "pool queue",
    "Time since an outcome last ended one of the queue's dispatches. Absent before the first.",
)

INFO = _declare(
    WORKERS,
    "worker_info",
    "worker version rules_version",
    "Always 1. `rules_version` names the rules in force, of all pools together.",
)
READY = _declare(WORKERS, "worker_ready", "", "1 while `/readyz` passes, else 0.")
LOOP_AGE = _declare(WORKERS, "worker_loop_age_seconds", "", "Time since the loop last came round.")
OWNED = _declare(WORKERS, "worker_pools", "", "Pools that this worker owns.")
TROUBLES = _declare(
    WORKERS,
    "worker_troubles",
    "about",
    "Open troubles, which the log and `status` spell out: about `kafka`, `redis`, `transactions`, the consumer "
    "`group` or its `offsets`, a `pool`, `topics`, the `journal`, `retention`, `truncation`, an `upstream` producer's "
    "open transaction, a pool's `lag`, its `checkpoints`, `records` that met a fault of ours, another `deployment` on "
    "our topics or the `search` for one, the schema `registry`, the status `page`, a refused `reload`, or settings "
    "that wait for a `restart`.",
)
MAPPING_WARNINGS = _declare(
    WORKERS,
    "mapping_warnings",
    "topic",
    "Paths and queries of an input topic that have found nothing in any of 100 or more events since this worker "
    "started. A topic for whose events no `when` has ever held counts as one. The log and `status` name them.",
)
STORE_UP = _declare(WORKERS, "store_up", "store", "1 while this worker can use the `primary` or the `standby`, else 0.")
LAG = _declare(
    WORKERS,
    "consumer_lag_offsets",
    "role topic partition",
    "Offsets that are written and that this worker has not read, of its partitions. `role` is `recalls` or "
    "`outcomes`. A pool that has fallen behind the worker shows in `pool_stream_pool_lag_offsets`. Absent while Kafka "
    "does not answer.",
)
HELD_BACK = _declare(
    WORKERS,
    "open_transaction_offsets",
    "role topic partition",
    "Those of the lag that can't be read until a producer's open transaction ends: its own, and all after them.",
)
