"""A pool's validated rules. Durations are milliseconds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal
from zlib import crc32

import msgspec

from pool_stream.domain.formula.syntax import labels_read
from pool_stream.domain.limits import MAX_KEPT_ITEMS, MIN_UNMATCHED_IDS
from pool_stream.domain.records.events import Labels, Recall

# Gives (score, must_review) or raises Refusal. It may put label values into their declared types, in place.
Scorer = Callable[[Labels], tuple[float, bool]]

Accumulation = Literal["distinct", "count", "max", "min"]
TALLIED = ("distinct", "count")  # those that keep a tally of what they have seen

HOUR_MS = 3_600_000
MUST_REVIEW_CAPACITY = 1_000_000
_ROUNDING = 1e-9  # three times 0.1 is a little more than 0.3


@dataclass(frozen=True, slots=True)
class QueueRules:
    topic: str
    weight: float = 1
    min_backlog: int = 10
    max_backlog: int = 1000
    paused: bool = False
    cancel_topic: str | None = None

    @property
    def topics(self) -> list[str]:
        return [self.topic, self.cancel_topic] if self.cancel_topic else [self.topic]


@dataclass(frozen=True, slots=True)
class PacingRules:
    policy: Literal["adaptive", "uplift", "fixed"] = "adaptive"
    interval_ms: int = 1000
    window_ms: int = 60_000
    smoothing_ms: int = 30_000
    uplift: float = 1.05
    target_wait_ms: int = 60_000
    rate: float | None = None
    must_review_rate: float = 100
    review_timeout_ms: int = 2 * HOUR_MS


@dataclass(frozen=True, slots=True)
class Fairness:
    by: str
    limit: int
    window_ms: int = HOUR_MS


@dataclass(frozen=True, slots=True)
class ReviewAgain:
    score_factor: float
    times: int = 1

    def is_met(self, sent_with: float, score: float) -> bool:
        """A multiple of zero or less is no rise, so such a score has to become positive."""
        return score > 0 and score >= self.score_factor * sent_with * (1 - _ROUNDING)


@dataclass(frozen=True, slots=True)
class PoolRules:
    pool_id: str
    scorer: Scorer = field(compare=False)
    queues: Mapping[str, QueueRules]
    labels: Labels = field(default_factory=dict)
    score: str = ""
    must_review: str | None = None
    on_reentry: Literal["merge", "replace", "max"] = "merge"
    capacity: int = 100_000
    max_age_ms: int = 24 * HOUR_MS
    dedup_ttl_ms: int = 24 * HOUR_MS
    ignore_before: int | None = None
    paused: bool = False
    segment_size: int = 100_000
    shards: int = 1
    pacing: PacingRules = PacingRules()
    on_full_queue: Literal["spill", "hold"] = "spill"
    accumulate: Mapping[str, Accumulation] = field(default_factory=dict)
    remember: int = 0
    fairness: Fairness | None = None
    must_review_capacity: int = MUST_REVIEW_CAPACITY
    unmatched_ids: int = MIN_UNMATCHED_IDS  # and as many fairness groups
    violating_verdicts: frozenset[str] = frozenset()  # each as `verdicts.word_of` gives it
    retry_timeouts: int = 0
    review_again: ReviewAgain | None = None
    half_life_ms: int = 0  # 0 for none
    audit_share: float = 0
    kept_items: int = MAX_KEPT_ITEMS
    text: str = ""  # these rules as canonical JSON, in the configuration's own words
    version: str = ""  # a short hash of `text`
    must_review_id: int = field(init=False, compare=False)  # changes only with what `must_review` means
    follows_dispatches: bool = field(init=False, compare=False)  # it may cancel one, or send its item again

    def __post_init__(self) -> None:
        cancels = any(queue.cancel_topic for queue in self.queues.values())
        object.__setattr__(self, "follows_dispatches", cancels or self.reopens)
        rule = " ".join((self.must_review or "").split())
        read = labels_read(self.must_review or "False")
        defaults = {name: default for name, default in self.labels.items() if name in read}
        object.__setattr__(self, "must_review_id", crc32(msgspec.json.encode([rule, defaults], order="sorted")))

    @property
    def reopens(self) -> bool:
        return bool(self.retry_timeouts or self.review_again)

    def cancel_topic(self, queue_id: str) -> str | None:
        """A dispatch can outlast its queue."""
        return self.queues[queue_id].cancel_topic if queue_id in self.queues else None

    def score_of(self, recall: Recall) -> tuple[float, bool]:
        """What `scorer` makes of a recall's own labels, which may have been worked out ahead."""
        return recall.scored or self.scorer(recall.labels)
