"""Watches, beside the loop, what waits in the input topics and for how long.

One look can't tell trouble from health: a sound producer has a transaction open most of the time, and an idle pool's
cursors move only every few seconds. Records' timestamps can't either, since producers set them. So the watcher
remembers when it first saw each offset, and it is trouble when one of them has waited for `PATIENCE_S`.
"""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter

from pool_stream.clock import Clock
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.partition import OUTCOMES, RECALLS, Partition
from pool_stream.domain.phrases import counted, format_age, listed
from pool_stream.kafka.topics import Cluster
from pool_stream.kafka.watermarks import Lookup, Watermarks
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch.timeouts import OutcomeEnds
from pool_stream.worker.session import Session
from pool_stream.worker.telemetry import catalog, restore_costs
from pool_stream.worker.telemetry.catalog import Sample
from pool_stream.worker.telemetry.reporter import Reporter, must_review_subject
from pool_stream.worker.telemetry.surveys import survey_gently
from pool_stream.worker.telemetry.troubles import TroubleSet, kind_of

PATIENCE_S = 15.0  # an idle pool's cursors stand still for up to 7 s

_PERIOD_S = 2.0  # times the chore period, so up to 10 s with many pools
_STALE_S = 30.0
_MAX_SIGHTINGS = 2000  # of each partition; at the least they cover an hour


class Sightings:
    """When each partition's end was first seen at each offset."""

    def __init__(self) -> None:
        self._seen: dict[Partition, list[tuple[int, float]]] = defaultdict(list)

    def add(self, ends: Mapping[Partition, int], now: float) -> None:
        for partition, end in ends.items():
            seen = self._seen[partition]
            while seen and seen[-1][0] > end:  # the log lost its tail, and those offsets will be used again
                seen.pop()
            if not seen or seen[-1][0] < end:
                seen.append((end, now))
            del seen[:-_MAX_SIGHTINGS]

    def waited_s(self, partition: Partition, offset: int, now: float) -> float:
        """How long this offset has been there at least, or 0 if it is not there yet."""
        seen = self._seen[partition]
        first = bisect_right(seen, offset, key=itemgetter(0))
        return now - seen[first][1] if first < len(seen) else 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Lag(Lookup):
    """Never changed, so that other threads may read it."""

    at: float
    samples: list[Sample] = field(default_factory=list)  # of the pools owned


class LagWatcher:
    def __init__(
        self,
        cluster: Cluster,
        session: Session,
        sources: Callable[[], list[StoredPool]],
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        """`sources` gives the active copies of the pools that this worker owns."""
        self._cluster = cluster
        self._reporter = reporter
        self._clock = clock
        self._session = session
        self._sources = sources
        self._written = Sightings()
        self._stable = Sightings()
        self._troubles = TroubleSet(reporter.troubles)
        self._latest = Lag(at=self._clock.steady_s())

    @property
    def latest(self) -> Lag:
        latest = self._latest
        if self._clock.steady_s() - latest.at > _STALE_S:
            return Lag(at=latest.at, trouble=f"The lag is unknown: Kafka has not answered for {_STALE_S:.0f} s.")
        return latest

    def watch(self, stop: threading.Event) -> None:
        while True:
            self._latest = self._look()
            if stop.wait(_PERIOD_S * self._session.setup.chore_period_s):
                return

    def _look(self) -> Lag:
        partitions = self._session.setup.layout.of_role(RECALLS, OUTCOMES)
        asked_at = self._clock.now()
        try:
            watermarks = Watermarks.read(self._cluster, partitions)
        except PoolStreamError as trouble:
            self._troubles.report({"lag unknown": str(trouble)})
            return Lag(at=self._clock.steady_s(), trouble=str(trouble))
        # With what an open transaction holds back: those outcomes were written in time too.
        ends = {partition.name: end for partition, end in watermarks.written.items() if partition.role == OUTCOMES}
        self._session.outcome_ends = OutcomeEnds(asked_at, ends)
        now = self._clock.steady_s()
        self._written.add(watermarks.written, now)
        self._stable.add(watermarks.stable, now)
        surveys = self._survey()  # after the watermarks, so that the look-up's time is no lag
        self._troubles.report(self._held_back(watermarks, now) | self._behind(watermarks, surveys, now))
        samples = list(self._samples(watermarks, surveys, now))
        samples += restore_costs.samples(surveys, self._session.checkpointer.period_ms, self._clock.now())
        return Lag(watermarks, at=now, samples=samples)

    def _survey(self) -> dict[StoredPool, Survey]:
        surveys = survey_gently(self._sources(), 0, self._reporter)
        return {copy: survey for copy, survey in surveys.items() if not survey.empty_shards}

    def _held_back(self, watermarks: Watermarks, now: float) -> dict[str, str]:
        """Of this worker's partitions, so that each is told of once."""
        assigned = self._session.group.assigned.copy()
        by_topic: dict[str, dict[Partition, float]] = defaultdict(dict)
        for partition, stable in watermarks.stable.items():
            waited_s = self._written.waited_s(partition, stable, now)
            if waited_s >= PATIENCE_S and (partition.topic, partition.number) in assigned:
                by_topic[partition.topic][partition] = waited_s
        found = {}
        for topic, waits in by_topic.items():
            places = listed(
                f"{counted(watermarks.held_back(partition), 'offset')} of {partition} "
                f"(from offset {watermarks.stable[partition]})"
                for partition in waits
            )
            found[f"upstream {topic}"] = (
                f"A producer's open transaction has held back {places} for {format_age(1000 * max(waits.values()))} "
                "or more. They can't be read until it commits, aborts or times out. Find that producer and restart it."
            )
        return found

    def _behind(self, watermarks: Watermarks, surveys: dict[StoredPool, Survey], now: float) -> dict[str, str]:
        """Only what could have been read counts, or an open transaction would be laid at every pool's door."""
        waits = {copy: self._waits(self._stable, watermarks, survey, now) for copy, survey in surveys.items()}
        longest = {copy: max(by_topic.values(), default=0) for copy, by_topic in waits.items()}
        behind = [copy for copy in surveys if longest[copy] >= PATIENCE_S]
        if not behind:
            return {}
        worst, *others = sorted(behind, key=longest.__getitem__, reverse=True)
        lag = watermarks.lag(surveys[worst].cursors)
        places = listed(f"{counted(lag[topic], 'offset')} of {topic}" for topic, wait in waits[worst].items() if wait)
        text = (
            f"Pool {worst.rules.pool_id} is behind by {places}, and the oldest has waited for "
            f"{format_age(1000 * longest[worst])} or more. {self._cause(worst, surveys[worst])}"
        )
        if others:
            text += f" Also behind: {listed(copy.rules.pool_id for copy in others)}."
        return {"lag": text}

    def _cause(self, copy: StoredPool, survey: Survey) -> str:
        troubles = self._reporter.troubles.current()
        is_full = survey.must_review >= copy.rules.must_review_capacity
        if is_full or must_review_subject(copy.rules.pool_id) in troubles:
            return "It is at its must_review_capacity."
        if f"redis {copy.link.role}" in troubles:
            return f"Its Redis ({copy.link.role}) is full or in trouble."
        if "registry" in map(kind_of, troubles):
            return "Some records wait for the schema registry."
        if survey.in_order:
            return "It is catching up in time order, which its owner does alone."
        if survey.behind:
            return "It is catching up."
        return "If no other trouble explains it, intake does not keep up: look at the CPU of the workers and of Redis."

    def _samples(self, watermarks: Watermarks, surveys: dict[StoredPool, Survey], now: float) -> Iterator[Sample]:
        for copy, survey in surveys.items():
            for topic, offsets in watermarks.lag(survey.cursors).items():
                yield catalog.POOL_LAG, (copy.rules.pool_id, topic), offsets
            for topic, waited_s in self._waits(self._written, watermarks, survey, now).items():
                yield catalog.POOL_LAG_TIME, (copy.rules.pool_id, topic), waited_s

    @staticmethod
    def _waits(sightings: Sightings, watermarks: Watermarks, survey: Survey, now: float) -> dict[str, float]:
        """For each topic, how long the oldest offset that the pool has not applied has been there."""
        waits: dict[str, float] = defaultdict(float)
        for partition in watermarks.written:
            unread = watermarks.next_unread(partition, survey.cursors.get(partition.name))
            waits[partition.topic] = max(waits[partition.topic], sightings.waited_s(partition, unread, now))
        return waits
