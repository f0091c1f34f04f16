"""The note that a worker keeps in each store, from which `status` knows that it lives and what troubles it."""

from collections.abc import Sequence

from pool_stream import __version__
from pool_stream.clock import Moment
from pool_stream.store.jobs import run_all
from pool_stream.store.link import Link
from pool_stream.store.notes import Notes, WorkerNote
from pool_stream.worker.schedule import Timer
from pool_stream.worker.telemetry.reporter import Reporter

_PERIOD_S = 1.0
_TIDY_S = 60.0
_FORGET_WORKERS_MS = 600_000


class Heartbeat:
    def __init__(self, name: str, worker_id: str, links: Sequence[Link], reporter: Reporter, now: int) -> None:
        self._boards = {link: Notes.of_workers(link, name) for link in links}
        self._worker_id = worker_id
        self._reporter = reporter
        self._started_at = now
        self._beat = Timer()
        self._tidy = Timer()

    def is_due(self, now: Moment) -> bool:
        return self._beat.is_due(now.steady_s)

    def report_stores(self) -> None:
        """A store in trouble is reported even while nothing is asked of it."""
        for link in self._boards:
            if trouble := link.trouble() or link.discovery_failure:
                self._reporter.store_failed(link, trouble)

    def beat(self, now: Moment, rules_version: str, pools: int) -> None:
        self._beat.set(now.steady_s + _PERIOD_S)
        self.report_stores()
        note = WorkerNote(
            at=now.ms,
            started_at=self._started_at,
            version=__version__,
            rules_version=rules_version,
            pools=pools,
            troubles=self._reporter.troubles.summary(),
            warnings=self._reporter.inputs.summary() | self._reporter.warnings,
            skipped=dict(self._reporter.inputs.skipped),
        )
        dead = self._long_dead(now) if self._tidy.is_due(now.steady_s) else {}
        jobs = {link: board.write({self._worker_id: note}, dead.get(link, [])) for link, board in self._boards.items()}
        self._reporter.answered(run_all(jobs))

    def stop(self) -> None:
        """A worker that stopped cleanly leaves no note."""
        jobs = {link: board.write({}, [self._worker_id]) for link, board in self._boards.items()}
        self._reporter.answered(run_all(jobs))

    def _long_dead(self, now: Moment) -> dict[Link, list[str]]:
        self._tidy.set(now.steady_s + _TIDY_S)
        boards = self._reporter.answered(run_all({link: board.read() for link, board in self._boards.items()}))
        return {
            link: [worker_id for worker_id, note in notes.items() if note.at < now.ms - _FORGET_WORKERS_MS]
            for link, notes in boards.items()
        }
