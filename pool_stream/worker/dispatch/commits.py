"""A round's transactions. As a rule, one carries all that the worker has to say.

When Kafka refuses a record, the whole transaction is lost. So that one bad topic holds up
nothing else, suspects get transactions apart: pools in groups that halve with each
refusal, until the one at fault is alone and backs off; and dead letters by themselves.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import structlog

from pool_stream.clock import Clock
from pool_stream.config.model import Config
from pool_stream.domain.partition import Partition
from pool_stream.kafka.transactions import Aborted, InDoubt, Outgoing, Transactor, Truncated
from pool_stream.worker.dispatch.owned import COMMON_GROUP
from pool_stream.worker.dispatch.picks import Pick
from pool_stream.worker.intake.live import Intake, Progress
from pool_stream.worker.schedule import Timer
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

_LETTERS_RETRY_S = 10.0


@dataclass(slots=True)
class Transaction:
    picks: list[Pick] = field(default_factory=list)
    intakes: list[Intake] = field(default_factory=list)  # whose offsets and dead letters it carries
    takeovers: Mapping[Partition, Outgoing] = field(default_factory=dict)
    halts: Sequence[Outgoing] = ()  # with the takeover, which wipes out the group's evidence of a loss
    is_common: bool = False

    @property
    def subject(self) -> str:
        """Of its troubles. That one kind of transaction commits says nothing about the others."""
        if self.is_common:
            return "transactions"
        return "transactions of dead letters" if self.intakes else "transactions of suspect pools"


@dataclass(frozen=True, slots=True)
class Committed:
    records: list[Outgoing]
    takeovers: dict[Partition, int]  # where each takeover record landed
    picks: dict[Pick, list[int]]  # where each pick's journal records landed
    progress: dict[Intake, Progress]


class Committer:
    def __init__(
        self, config: Config, worker_id: str, reporter: Reporter, clock: Clock, meanwhile: Callable[[], bool]
    ) -> None:
        self._transactor = Transactor(config, worker_id, meanwhile)
        self._dead_letters_topic = config.topics.dead_letters
        self._reporter = reporter
        self._clock = clock
        self._groups = itertools.count(COMMON_GROUP + 1)
        self._letters_are_refused = False
        self._letters_retry = Timer()

    def is_ready(self) -> bool:
        return self._transactor.is_ready()

    def divide(
        self,
        picks: Sequence[Pick],
        intakes: Sequence[Intake],
        takeovers: Mapping[Partition, Outgoing],
        halts: Sequence[Outgoing],
    ) -> list[Transaction]:
        common = Transaction(takeovers=takeovers, halts=halts, is_common=True)
        by_group = {COMMON_GROUP: common}
        for pick in picks:
            by_group.setdefault(pick.owned.group, Transaction()).picks.append(pick)
        letters = Transaction()
        for intake in intakes:
            is_apart = self._letters_are_refused and intake.has_dead_letters
            (letters if is_apart else common).intakes.append(intake)
        if letters.intakes and self._letters_retry.is_due(self._clock.steady_s()):
            return [*by_group.values(), letters]
        return list(by_group.values())

    def commit(
        self, transaction: Transaction, fence: object, journal_offsets: Mapping[Partition, int]
    ) -> Committed | None:
        """Gives None if it was aborted. Raises InDoubt or Truncated."""
        records = list(transaction.takeovers.values())
        for pick in transaction.picks:
            records += pick.records
        records += transaction.halts
        offsets: dict[Partition, int] = {}
        progress = {intake: intake.progress() for intake in transaction.intakes}
        for of_intake in progress.values():
            offsets |= of_intake.offsets
            records += of_intake.letters.values()
        if not (records or offsets or transaction.picks):
            return Committed([], {}, {}, progress)

        # With an offset for each journal partition, the broker refuses a worker that has lost any of them.
        offsets |= journal_offsets
        placed = self._send(transaction, records, offsets, fence)
        if placed is None:
            return None
        if transaction.intakes and not transaction.is_common:
            self._letters_are_refused = False
        landed = iter(placed)
        takeovers = {partition: next(landed) for partition in transaction.takeovers}
        picks = {pick: list(itertools.islice(landed, len(pick.entries))) for pick in transaction.picks}
        return Committed(records, takeovers, picks, progress)

    def close(self) -> None:
        self._transactor.close()

    def _send(
        self, transaction: Transaction, records: list[Outgoing], offsets: dict[Partition, int], fence: object
    ) -> list[int] | None:
        if not self._transactor.is_ready():
            cause = "the one before it was slow or failed, and a new producer is starting"
            self._after_abort(transaction, Aborted(f"A transaction was put off: {cause}. Check the brokers."))
            return None
        started_s = self._clock.steady_s()
        try:
            placed = self._transactor.commit(records, offsets, fence)
        except (InDoubt, Truncated) as trouble:
            self._count("in_doubt" if isinstance(trouble, InDoubt) else "aborted", started_s)
            raise
        except Aborted as aborted:
            self._count("aborted", started_s)
            self._after_abort(transaction, aborted)
            return None
        self._count("committed", started_s)
        self._reporter.troubles.clear(transaction.subject)
        return placed

    def _count(self, result: str, started_s: float) -> None:
        self._reporter.meter.transaction(result, self._clock.steady_s() - started_s)

    def _after_abort(self, transaction: Transaction, aborted: Aborted) -> None:
        now = self._clock.read()
        picks = transaction.picks
        if transaction.intakes and self._dead_letters_topic in (aborted.refused or ()):
            self._letters_are_refused = True
            self._letters_retry.set(now.steady_s + _LETTERS_RETRY_S)

        if aborted.refused is not None and len(picks) == 1 and not transaction.is_common:
            owned = picks[0].owned
            mend = "if that is a queue's topic, pausing the queue lets it go on"
            owned.refused(f"{aborted} Only this pool is held up; {mend}.", now)
            self._reporter.troubles.report(f"pool {owned.pool_id}", owned.trouble)
            return

        if aborted.is_fenced:
            log.info("the group changed during a round, which is repeated")
        else:
            self._reporter.troubles.report(transaction.subject, aborted)
        if aborted.refused is not None:
            group = next(self._groups)
            for pick in _suspects(picks, aborted.refused):
                pick.owned.suspected(group)
        for pick in picks:
            pick.owned.aborted()


def _suspects(picks: list[Pick], refused: set[str]) -> list[Pick]:
    """Those that wrote to a refused topic. Where that tells none apart, half of them."""
    suspects = picks
    if refused:
        suspects = [pick for pick in picks if any(record.topic in refused for record in pick.records)]
    if len(suspects) == len(picks):
        return suspects[: (len(suspects) + 1) // 2]
    return suspects
