"""Which workers are running, from the notes that they leave in Redis."""

from collections.abc import Iterable, Mapping

from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.config.secrets import redactor
from pool_stream.domain.status import WorkerStatus
from pool_stream.domain.times import format_time
from pool_stream.store.jobs import run_all
from pool_stream.store.link import StoreTrouble
from pool_stream.store.notes import Notes, WorkerNote
from pool_stream.store.stores import Stores

STALE_MS = 15_000  # a worker writes its notes at least every 5 s


def live_workers(config: Config, stores: Stores) -> dict[str, WorkerStatus]:
    """Raises StoreTrouble if no store answers: that must not pass for a deployment without workers."""
    answers = run_all({link: Notes.of_workers(link, config.name).read() for link in stores.links})
    boards = [answer for answer in answers.values() if not isinstance(answer, StoreTrouble)]
    if not boards and isinstance(trouble := answers[stores.links[0]], StoreTrouble):
        raise trouble
    return {name: worker for name, worker in describe_workers(config, boards).items() if worker.live}


def workers_with_other_rules(config: Config, stores: Stores) -> list[str]:
    """The live workers whose rules are not those of this file."""
    return [name for name, worker in live_workers(config, stores).items() if worker.rules_version != config.version]


def describe_workers(config: Config, boards: Iterable[Mapping[str, WorkerNote]]) -> dict[str, WorkerStatus]:
    """A worker that stopped cleanly is not listed. One that died stays for some minutes, with `live` false."""
    now = wall_clock()
    redact = redactor(config)
    notes = [pair for board in boards for pair in board.items()]
    return {
        worker_id: WorkerStatus(
            live=now - note.at < STALE_MS,
            seen_at=format_time(note.at),
            started_at=format_time(note.started_at),
            version=note.version,
            rules_version=note.rules_version,
            pools=note.pools,
            troubles={subject: redact(text) for subject, text in note.troubles.items()},
            warnings={redact(subject): redact(text) for subject, text in note.warnings.items()},
            skipped=note.skipped,
        )
        for worker_id, note in sorted(notes, key=lambda pair: (pair[0], pair[1].at))  # the latest wins
    }
