"""Where the parts of a worker tell what they did and what went wrong. Safe to share between threads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import structlog

from pool_stream.domain.errors import Refusal
from pool_stream.store.applying import Applied
from pool_stream.store.link import Link, PoolIsFull, StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.worker.telemetry.inputs import Inputs
from pool_stream.worker.telemetry.meter import Meter
from pool_stream.worker.telemetry.troubles import Troubles

log = structlog.get_logger()

T = TypeVar("T")
Place = TypeVar("Place", StoredPool, Link)


@dataclass(frozen=True, slots=True)
class Reporter:
    troubles: Troubles = field(default_factory=Troubles)
    meter: Meter = field(default_factory=Meter)
    inputs: Inputs = field(default_factory=Inputs)
    warnings: dict[str, str] = field(default_factory=dict)  # by subject; they hold nothing up

    def answered(self, results: Mapping[Place, T | StoreTrouble]) -> dict[Place, T]:
        """The results of the jobs that worked. The others' troubles are reported."""
        answers = {}
        for place, result in results.items():
            if isinstance(result, StoreTrouble):
                self.store_failed(place, result)
            else:
                answers[place] = result
        return answers

    def store_failed(self, place: StoredPool | Link, trouble: object) -> None:
        if isinstance(place, StoredPool) and isinstance(trouble, PoolIsFull):
            self.troubles.report(must_review_subject(place.rules.pool_id), trouble)
            return
        link = place.link if isinstance(place, StoredPool) else place
        self.troubles.report(f"redis {link.role}", trouble)

    def applied(self, results: Mapping[StoredPool, Applied | StoreTrouble]) -> dict[StoredPool, Applied]:
        """Like `answered`, for records that were applied, which it also counts."""
        for copy, result in results.items():
            applied = result.done if isinstance(result, StoreTrouble) else result
            if not isinstance(applied, Applied):
                continue
            if copy.is_primary and applied.counts:  # or a standby would count them again
                self.meter.applied(copy.rules.pool_id, applied.counts)
            for fault in applied.faults:
                self.fault(fault)
        return self.answered(results)

    def problems(self, pool_id: str, problems: Mapping[str, str], *, is_news: bool = False) -> None:
        for name, problem in problems.items():
            self.troubles.report(f"pool {pool_id} {name}", problem, is_news=is_news)

    def fault(self, fault: Refusal) -> None:
        """A fault of ours made a record a dead letter. A run of them gets one traceback."""
        if "records" not in self.troubles.current():
            log.error("a record met a fault, and becomes a dead letter", exc_info=fault.__cause__)
        self.troubles.report("records", f"A record became a dead letter: {fault.message}.")


def must_review_subject(pool_id: str) -> str:
    return f"pool {pool_id} must_review_capacity"
