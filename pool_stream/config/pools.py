"""From a pool's settings to its rules: the checks that span several keys, the compiled formulas, the version."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import asdict

import msgspec

from pool_stream.config import evidence, follow_ups, values
from pool_stream.config.model import Key
from pool_stream.config.problems import Problem
from pool_stream.config.settings import PacingSettings, PoolSettings, QueueSettings
from pool_stream.domain.formula.compiler import FormulaError, compile_scorer
from pool_stream.domain.limits import MAX_CONFIG_BYTES, MAX_HALF_LIFE_DAYS, MAX_LABELS, MAX_SEGMENTS, MIN_UNMATCHED_IDS
from pool_stream.domain.records.verdicts import word_of
from pool_stream.domain.rules import HOUR_MS, PacingRules, PoolRules, QueueRules

# Keys that came after the first release. A file that does not use them keeps its rules' version.
_ONLY_IF_USED = (
    *("accumulate", "remember", "fairness", "must_review_capacity"),
    *("violating_verdicts", "retry_timeouts", "review_again", "half_life", "audit"),
)
_IGNORED_BY = {
    "adaptive": ("uplift", "rate"),
    "uplift": ("target_wait", "rate"),
    "fixed": ("uplift", "target_wait", "window", "smoothing"),
}


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def pool_rules(pool_id: str, pool: PoolSettings) -> PoolRules:
    key = ("pools", pool_id)
    _check_sizes(key, pool)
    evidence.check_accumulate(key, pool)
    try:
        scorer = compile_scorer(pool.labels, pool.score, pool.must_review)
    except FormulaError as error:
        raise Problem((*key, *error.key), str(error)) from None
    queues = {queue_id: _queue_rules(pool_id, queue_id, queue) for queue_id, queue in pool.queues.items()}
    unused = {name for name in _ONLY_IF_USED if getattr(pool, name) == PoolSettings.model_fields[name].default}
    queues_used = {queue_id: _without_unset(queue) for queue_id, queue in queues.items()}
    text = msgspec.json.encode(pool.model_dump(exclude=unused) | {"queues": queues_used}, order="sorted")
    if len(text) > MAX_CONFIG_BYTES:  # it must fit one journal record
        raise Problem(key, f"its rules take {len(text):,} bytes, and the limit is {MAX_CONFIG_BYTES:,}; shorten them")
    return PoolRules(
        pool_id=pool_id,
        scorer=scorer,
        queues=queues,
        labels=pool.labels,
        score=pool.score,
        must_review=pool.must_review,
        on_reentry=pool.on_reentry,
        capacity=pool.capacity,
        max_age_ms=pool.max_age,
        dedup_ttl_ms=pool.dedup_ttl,
        ignore_before=pool.ignore_before,
        paused=pool.paused,
        segment_size=pool.segment_size,
        shards=pool.shards,
        pacing=_pacing_rules((*key, "pacing"), pool.pacing),
        on_full_queue=pool.on_full_queue,
        accumulate=pool.accumulate,
        fairness=evidence.fairness_rules(key, pool),
        must_review_capacity=pool.must_review_capacity,
        unmatched_ids=max(MIN_UNMATCHED_IDS, pool.capacity),
        violating_verdicts=frozenset(map(word_of, pool.violating_verdicts)),
        retry_timeouts=pool.retry_timeouts,
        review_again=follow_ups.review_again_rules(key, pool),
        half_life_ms=_half_life_ms(key, pool),
        audit_share=pool.audit.share if pool.audit else 0,
        text=text.decode(),
        version=short_hash(text.decode()),
    )


def pool_warnings(pool_id: str, pool: PoolSettings) -> Iterator[Problem]:
    pacing = pool.pacing
    for name in _IGNORED_BY[pacing.policy]:
        if name in pacing.model_fields_set and getattr(pacing, name) is not None:
            message = f"the {pacing.policy} policy ignores it; remove it, or change `policy`"
            yield Problem(("pools", pool_id, "pacing", name), message)


def _check_sizes(key: Key, pool: PoolSettings) -> None:
    if len(pool.labels) > MAX_LABELS:
        raise Problem((*key, "labels"), f"the limit is {MAX_LABELS:,}; declare only the labels that formulas read")
    if pool.shards > pool.capacity:
        raise Problem((*key, "shards"), f"it can't be more than `capacity`, which is {pool.capacity}")
    least = math.ceil(max(pool.capacity, pool.remember or 0) / (pool.shards * MAX_SEGMENTS))
    if pool.segment_size < least:
        written = "segment_size" if "segment_size" in pool.model_fields_set else "capacity"  # so that it has a line
        raise Problem(
            (*key, written),
            f"a shard can have {MAX_SEGMENTS:,} segments; raise `segment_size` to {least} or more, or raise `shards`",
        )


def _half_life_ms(key: Key, pool: PoolSettings) -> int:
    if (pool.half_life or 0) > MAX_HALF_LIFE_DAYS * 24 * HOUR_MS:
        raise Problem((*key, "half_life"), f"the limit is {MAX_HALF_LIFE_DAYS}d; for scores that never fade, remove it")
    return pool.half_life or 0


def _queue_rules(pool_id: str, queue_id: str, queue: QueueSettings) -> QueueRules:
    key = ("pools", pool_id, "queues", queue_id)
    if queue.min_backlog > queue.max_backlog and "min_backlog" in queue.model_fields_set:
        raise Problem((*key, "min_backlog"), f"it can't be more than `max_backlog`, which is {queue.max_backlog}")
    try:
        topic = queue.topic or values.topic(f"review.{pool_id}.{queue_id}")
    except ValueError as error:
        raise Problem(key, f"give it a `topic`, because the default {error}") from None
    min_backlog = min(queue.min_backlog, queue.max_backlog)  # the default gives way to a small max_backlog
    return QueueRules(topic, queue.weight, min_backlog, queue.max_backlog, queue.paused, queue.cancel_topic)


def _without_unset(queue: QueueRules) -> dict[str, object]:
    return {name: value for name, value in asdict(queue).items() if value is not None}


def _pacing_rules(key: Key, pacing: PacingSettings) -> PacingRules:
    if pacing.policy == "fixed" and pacing.rate is None:
        raise Problem((*key, "policy"), "the fixed policy needs `rate`, in items a second")
    return PacingRules(
        policy=pacing.policy,
        interval_ms=pacing.interval,
        window_ms=pacing.window,
        smoothing_ms=pacing.smoothing,
        uplift=pacing.uplift,
        target_wait_ms=pacing.target_wait,
        rate=pacing.rate,
        must_review_rate=pacing.must_review_rate,
        review_timeout_ms=pacing.review_timeout,
    )
