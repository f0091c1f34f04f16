"""Runs batches of jobs one after another, and sends each job's first read behind the write of the one before it.

A batch can't be decided until the one before is written. But Redis runs a connection's calls in order, so one round
trip can write a batch and read for the next. Python decodes a third meanwhile.

No promise rests on this. A read that has gone stale is like one that another worker overtook: the write checks it.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple

from pool_stream.store.jobs import Call, Job, K, Pipeline, T
from pool_stream.store.link import StoreTrouble


class Queued(Generic[T]):
    """A job that waits its turn. It must begin with calls that only read."""

    def __init__(self, job: Job[T]) -> None:
        self._job = job
        self._reads = next(job)
        self._replies: list[Any] | None = None

    def run(self, successor: "Queued[T] | None") -> Job[T]:
        replies = self._replies or (yield self._reads)
        while True:
            try:
                calls = self._job.send(replies)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if successor and any(call.script.writes for call in calls):
                replies = yield from successor.read_behind(calls)
            else:
                replies = yield calls

    def read_behind(self, calls: list[Call[Any]]) -> Job[list[Any]]:
        """Gives the replies to those calls, and keeps its own."""
        self._replies = None  # an earlier write's are outdated, even if this one fails
        replies = yield calls + self._reads
        self._replies = replies[len(calls) :]
        return replies[: len(calls)]


class _Batch(NamedTuple, Generic[K, T]):
    jobs: dict[K, Queued[T]]
    on_done: Callable[[dict[K, T | StoreTrouble]], None]


class BatchQueue(Generic[K, T]):
    """Has up to two batches under way. Jobs with the same key run in the order of their batches."""

    def __init__(self) -> None:
        self._writing: _Batch[K, T] | None = None
        self._reading: _Batch[K, T] | None = None
        self._pipeline: Pipeline[K, Any] = Pipeline({})

    def add(self, jobs: Mapping[K, Job[T]], on_done: Callable[[dict[K, T | StoreTrouble]], None]) -> None:
        self._move_up(_Batch({key: Queued(job) for key, job in jobs.items()}, on_done))

    def finish(self) -> None:
        while self._writing or self._reading:
            self._move_up(None)

    def _move_up(self, newest: _Batch[K, T] | None) -> None:
        results = self._pipeline.finish()
        if self._writing:
            self._writing.on_done({key: results[key] for key in self._writing.jobs})
        self._writing = self._reading
        self._reading = newest
        self._pipeline = Pipeline(in_turn(self._writing.jobs if self._writing else {}, newest.jobs if newest else {}))
        self._pipeline.go_on_to_writes()
        del results  # only now, so that the batch (`Applied.spent`) is freed while Redis works


def in_turn(due: Mapping[K, Queued[T]], following: Mapping[K, Queued[T]]) -> dict[K, Job[Any]]:
    """The jobs that run the first, and read for the second. Only the results for the keys of `due` mean anything."""
    jobs: dict[K, Job[Any]] = {key: job.run(following.get(key)) for key, job in due.items()}
    return jobs | {key: job.read_behind([]) for key, job in following.items() if key not in due}
