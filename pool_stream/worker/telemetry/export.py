"""Answers a scrape, on the HTTP server's thread. It reads only what the loop has finished with, or guards."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.utils import floatToGoString

from pool_stream import __version__
from pool_stream.background import in_background
from pool_stream.domain.records.sources import by_topic
from pool_stream.worker.telemetry import catalog, gauges, health
from pool_stream.worker.telemetry.catalog import Metric, Sample
from pool_stream.worker.telemetry.troubles import kind_of
from pool_stream.worker.worker import Worker

_REUSE_S = 1.0
_REST = 20  # times as long as a look-up took, before the next
_PATIENCE_S = 1.0
_STALE_S = 30.0  # a worker whose loop has stood still this long has lost its pools


class _LookUp:
    """A question to Redis. Scrapes share its answer, and do not wait long for it."""

    def __init__(self, ask: Callable[[], list[Sample]]) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._pending: Future[None] | None = None
        self._answer: tuple[list[Sample], float] = [], 0.0  # and when to ask again

    def start(self) -> Future[None]:
        with self._lock:
            if not self._pending or (self._pending.done() and time.monotonic() >= self._answer[1]):
                self._pending = in_background(self._run)
            return self._pending

    @property
    def samples(self) -> list[Sample]:
        return self._answer[0]

    def _run(self) -> None:
        started = time.monotonic()
        samples = self._ask()
        now = time.monotonic()
        self._answer = samples, now + min(_STALE_S, max(_REUSE_S, _REST * (now - started)))


class Exporter:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._head_ages = _LookUp(self._find_head_ages)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Family]:
        for finished in wait([self._head_ages.start()], _PATIENCE_S).done:
            finished.result()
        counts, distributions = self._worker.reporter.meter.read(self._worker.rules.config.pools)
        histograms = {
            metric: HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
            for metric in catalog.ALL
            if metric.edges
        }
        for (metric, labels), found in distributions.items():
            edges = map(floatToGoString, (*metric.edges, float("inf")))
            histograms[metric].add_metric(labels, list(zip(edges, found.up_to, strict=True)), found.total)
        plain = {metric: _plain_family(metric) for metric in catalog.ALL if not metric.edges}
        for metric, labels, value in (*counts, *self._of_worker(), *self._of_pools(), *self._of_partitions()):
            plain[metric].add_metric(labels, value)
        yield from (*plain.values(), *histograms.values())

    def _of_worker(self) -> Iterator[Sample]:
        worker = self._worker
        session = worker.session
        stores = worker.stores
        in_force = (session.setup if session else worker.rules).config
        yield catalog.INFO, (worker.worker_id, __version__, in_force.version), 1
        yield catalog.READY, (), not health.why_not_ready(worker)
        yield catalog.LOOP_AGE, (), worker.clock.steady_s() - worker.turned_at
        yield catalog.OWNED, (), len(session.ownership.pools) if session else 0
        for about, count in Counter(map(kind_of, worker.reporter.troubles.current())).items():
            yield catalog.TROUBLES, (about,), count
        inputs = worker.reporter.inputs
        for topic in by_topic((*in_force.topics.recalls, *in_force.topics.outcomes)):
            yield catalog.SKIPPED, (topic,), inputs.skipped[topic]
            yield catalog.MAPPING_WARNINGS, (topic,), len(inputs.warnings.get(topic, ()))
        for link in stores.links if stores else ():
            yield catalog.STORE_UP, (link.role,), not link.trouble()

    def _of_pools(self) -> list[Sample]:
        """A pool that has moved on since the snapshot is its new owner's to report."""
        session = self._worker.session
        snapshot = self._worker.gauges
        if not session or self._worker.clock.steady_s() - snapshot.taken_at > _STALE_S:
            return []
        owned = session.ownership.pools
        lag = self._worker.lag.latest.samples if self._worker.lag else []
        return [sample for sample in (*snapshot.samples, *self._head_ages.samples, *lag) if sample[1][0] in owned]

    def _of_partitions(self) -> Iterator[Sample]:
        session = self._worker.session
        watermarks = self._worker.lag.latest.watermarks if self._worker.lag else None
        if not session or not watermarks:
            return
        # A copy of a dict or a set is made in one step.
        assigned = session.group.assigned.copy()
        positions = {partition: at for intake in session.intakes for partition, at in intake.positions.copy().items()}
        for partition in watermarks.written:
            if (partition.topic, partition.number) in assigned:
                labels = partition.role, partition.topic, str(partition.number)
                # A partition that is not being read yet has lag too.
                yield (
                    catalog.LAG,
                    labels,
                    watermarks.unread(partition, positions.get(partition, watermarks.committed.get(partition))),
                )
                yield catalog.HELD_BACK, labels, watermarks.held_back(partition)

    def _find_head_ages(self) -> list[Sample]:
        worker = self._worker
        return gauges.head_ages(worker.gauges.sources, worker.reporter, worker.clock.now())


def _plain_family(metric: Metric) -> CounterMetricFamily | GaugeMetricFamily:
    family = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
    return family(metric.name, metric.help, labels=metric.labels)
