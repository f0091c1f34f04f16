"""The round: survey, peek, commit, settle. One transaction carries all that the worker has to say."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence

import structlog

from pool_stream.domain.state import Settlement
from pool_stream.kafka.group import Group
from pool_stream.kafka.lanes import Lane
from pool_stream.kafka.transactions import Aborted, InDoubt, Outgoing, Transactor
from pool_stream.store import changes, queries, upkeep
from pool_stream.store.changes import Span
from pool_stream.store.jobs import run_all
from pool_stream.store.link import StoreTrouble
from pool_stream.worker import picks
from pool_stream.worker.catch_up import CatchUp
from pool_stream.worker.context import Context
from pool_stream.worker.intake import Intake
from pool_stream.worker.owned import Owned
from pool_stream.worker.ownership import Ownership
from pool_stream.worker.picks import Pick

log = structlog.get_logger()

_VISIT_MS = 1000  # drops, offsets and observations don't wait for a longer interval
_EAGER_MS = 200  # while a pool waits for a copy, or an outbox has more
_LETTERS_RETRY_S = 10.0
_SUMMARY_S = 10.0


class Rounds:
    def __init__(
        self, context: Context, group: Group, ownership: Ownership, intakes: Sequence[Intake], catch_up: CatchUp
    ) -> None:
        self._context, self._group, self._ownership, self._intakes, self._catch_up = (
            context,
            group,
            ownership,
            intakes,
            catch_up,
        )
        self.transactor = Transactor(context.config, context.worker_id)
        self._next_at, self._last_at = 0, 0
        self._everyone_at = 0.0
        self._cohorts = itertools.count(1)
        self._dead_letters: Counter[str] = Counter()
        self._summary_at = 0.0
        self._letters_retry_at = 0.0  # set while their topic refuses them; they then get a transaction apart

    def due_in_ms(self) -> int:
        now = self._context.now()
        if now < self._last_at:  # the clock stepped back
            self._next_at = 0
            for owned in self._ownership.pools.values():
                owned.dispatch_at = 0
        is_urgent = len(self._ownership.lanes) > len(self._ownership.ends) or any(i.wants_commit for i in self._intakes)
        return (min(self._next_at, self._last_at + _EAGER_MS) if is_urgent else self._next_at) - now

    def postpone(self) -> None:
        self._last_at = self._context.now()
        self._next_at = self._last_at + _EAGER_MS // 4

    def run(self, *, dispatch: bool = True) -> bool:
        """Raises InDoubt. Gives whether there is more to publish."""
        started, late_ms = time.monotonic(), -self.due_in_ms() if self._next_at else 0
        # 1. The fence is captured before anything is read that the transaction rests on.
        fence = self._group.fence() if self.transactor.is_ready() else None
        if fence is None:
            self.postpone()
            return True
        now = self._last_at = self._context.now()
        pools = list(self._ownership.pools.values())
        # 2. Survey every copy, and 3. peek at those that have applied all our commits.
        self._survey(pools, now)
        picked = self._pick(pools, now, dispatch)
        # 4. Commit, and 5. settle.
        cohorts: dict[int, list[Pick]] = {0: []}
        for pick in picked:
            cohorts.setdefault(pick.owned.cohort, []).append(pick)
        apart = [intake for intake in self._intakes if self._letters_retry_at and intake.has_dead_letters]
        succeeded = self._commit(fence, cohorts.pop(0), [i for i in self._intakes if i not in apart], common=True)
        for cohort in cohorts.values():
            succeeded &= self._commit(fence, cohort, [])
        if apart and time.monotonic() >= self._letters_retry_at and self._commit(fence, [], apart):
            self._letters_retry_at = 0
        self._tend(pools, now)

        more = not succeeded or any(pick.outbox.more for pick in picked)
        self._schedule(
            now,
            eager=more
            or any(owned.state != "running" or not owned.surveys for owned in self._ownership.pools.values()),
        )
        self._context.meter.round(max(0, late_ms) / 1000, time.monotonic() - started)
        return more

    def _survey(self, pools: list[Owned], now: int) -> None:
        jobs = {}
        for owned in pools:
            owned.surveys = {}
            for copy in owned.copies:
                observed = owned.observed.get(copy.link.role, ())
                observed = observed if len(observed) == len(copy.shards) else ["0-0"] * len(copy.shards)
                jobs[owned, copy] = queries.survey(copy, now, [owned.lane.name], observed)
        for (owned, copy), survey in run_all(jobs).items():
            if isinstance(survey, StoreTrouble):
                self._context.troubles.report(f"redis {copy.link.role}", survey)
                continue
            survey.behind = {lane: left for lane, left in survey.behind.items() if lane in self._context.layout.names}
            owned.surveys[copy.link.role] = survey
            for name, problem in survey.problems.items():
                self._context.troubles.report(f"pool {owned.pool_id} {name}", problem)
            if not survey.reaches(owned.lane.name, owned.required):
                self._catch_up.want(copy, owned.lane, owned.required)

    def _pick(self, pools: list[Owned], now: int, dispatch: bool) -> list[Pick]:
        jobs = {}
        for owned in pools:
            before = owned.state, owned.active
            source = owned.choose_copy()
            owned.observe(now)
            if (owned.state, owned.active) != before:
                owned.note_at = 0
            if time.monotonic() < owned.retry_at:
                continue
            if not dispatch or now < owned.dispatch_at or self._lacks_topic(owned):
                source = None
            if source:
                interval = source.rules.pacing.interval_ms
                owned.dispatch_at = now - now % interval + interval  # on a grid, so that pools share transactions
            jobs[owned] = picks.pick(self._context, owned, source, now)
        picked = []
        for owned, pick in run_all(jobs).items():
            if isinstance(pick, StoreTrouble):
                self._context.troubles.report(f"redis {owned.active}", pick)
            elif pick.records or pick.outbox.digests:
                picked.append(pick)
            elif pick.plan:
                owned.planner.committed(pick.plan, [], 0)
        return picked

    def _lacks_topic(self, owned: Owned) -> bool:
        queues, topics = owned.copies[0].rules.queues, self._context.layout.topics
        missing = next(
            (queue.topic for queue in queues.values() if not queue.paused and queue.topic not in topics), None
        )
        if missing:
            owned.trouble = f"Topic {missing} does not exist, or may not be used. Create it, or pause its queue."
            if self._context.layout_covers_rules:
                self._context.troubles.report(f"pool {owned.pool_id}", owned.trouble)
        elif not owned.failures:
            owned.trouble = None
        return missing is not None

    def _commit(self, fence: object, picked: list[Pick], intakes: list[Intake], *, common: bool = False) -> bool:
        """One transaction: as a rule the only one, with takeover markers and all that Kafka has not refused."""
        ownership, context = self._ownership, self._context
        markers = ownership.markers() if common else {}
        records: list[Outgoing] = [*markers.values(), *(record for pick in picked for record in pick.records)]
        offsets: dict[Lane, int] = {}
        for intake in intakes:
            moved, dead_letters = intake.uncommitted()
            offsets |= moved
            records += dead_letters
        if not (records or offsets or picked):
            return True
        # Every transaction has offsets for the journal too: they are what fences a worker that has lost its partitions.
        offsets |= {lane: ownership.ends.get(lane, 0) for lane in ownership.lanes}
        started = time.monotonic()
        try:
            if not self.transactor.is_ready():
                return False
            placed = iter(self.transactor.commit(records, offsets, fence))
        except Aborted as aborted:
            context.meter.transaction("aborted", time.monotonic() - started)
            if intakes and context.config.topics.dead_letters in (aborted.refused or ()):
                self._letters_retry_at = time.monotonic() + _LETTERS_RETRY_S
            self._isolate(picked, aborted, common=common)
            return False
        except InDoubt:
            context.meter.transaction("in_doubt", time.monotonic() - started)
            raise
        context.meter.transaction("committed", time.monotonic() - started)
        context.troubles.clear("transactions")

        for lane in markers:
            ownership.wrote(lane, next(placed))
        self._settle({pick: list(itertools.islice(placed, len(pick.entries))) for pick in picked})
        for intake in intakes:
            self._note_dead_letters(intake.committed())
        if markers:
            ownership.follow_rules()
        return True

    def _settle(self, placed: dict[Pick, list[int]]) -> None:
        """A copy that misses this is found behind by the next survey, and reads the same entries from the journal."""
        context, spans = self._context, {}
        for pick, offsets in placed.items():
            owned = pick.owned
            for offset in offsets:
                self._ownership.wrote(owned.lane, offset)
            if offsets:
                spans[owned] = Span(owned.lane.name, owned.required, offsets[-1] + 1, pick.settlements(offsets))
        self._follow_journal(spans)
        run_all({pick: upkeep.acknowledge(pick.owned.copies[0], pick.outbox) for pick in placed if pick.outbox.digests})
        for pick in placed:
            owned = pick.owned
            owned.journaled_version = owned.copies[0].rules.version
            if pick.items or not owned.failures:
                owned.cohort, owned.failures = 0, 0
            if pick.plan:
                owned.planner.committed(pick.plan, pick.queue_ids, sum(item.must_review for item in pick.items))
            if pick.items:
                context.meter.dispatched(owned.pool_id, pick.items, pick.queue_ids, pick.now)
            for batch in pick.outbox.dropped:
                context.meter.dropped(owned.pool_id, batch.drops)
            self._note_dead_letters(pick.dead_letter_codes())

    def _follow_journal(self, spans: dict[Owned, Span[Settlement]]) -> None:
        """The surveys move along, or a pool that dispatches would look behind, and never be swept or timed out."""
        jobs = {c: changes.settle(c, [span], self._last_at) for owned, span in spans.items() for c in owned.copies}
        results = run_all(jobs)
        self._context.count_all(results)
        for owned, span in spans.items():
            owned.required = span.end
            for copy in owned.copies:
                applied, survey = results[copy], owned.surveys.get(copy.link.role)
                if survey and not isinstance(applied, StoreTrouble) and not applied.gaps:
                    survey.cursors[owned.lane.name] = span.end

    def _isolate(self, picked: list[Pick], aborted: Aborted, *, common: bool) -> None:
        """Halves the suspects with each refusal, until the pool at fault is alone and backs off."""
        if aborted.refused is not None and len(picked) == 1 and not common:
            picked[0].owned.back_off(f"{aborted} Only this pool is held up; pausing the queue lets it go on.")
            self._context.troubles.report(f"pool {picked[0].owned.pool_id}", picked[0].owned.trouble)
            return
        if aborted.is_fenced:
            log.info("the group changed during a round, which is repeated")
        else:
            self._context.troubles.report("transactions", aborted)
        if aborted.refused is not None:
            suspects = [pick for pick in picked if any(record.topic in aborted.refused for record in pick.records)]
            if not suspects or len(suspects) == len(picked):
                suspects = suspects[: (len(suspects) + 1) // 2] if aborted.refused else picked[: (len(picked) + 1) // 2]
            cohort = next(self._cohorts)
            for pick in suspects:
                pick.owned.cohort = cohort
        for pick in picked:
            pick.owned.dispatch_at = 0

    def _tend(self, pools: list[Owned], now: int) -> None:
        """Times dispatches out, moves idle journal cursors along, and leaves notes."""
        context, ends = self._context, self._ownership.ends
        overdue = {copy: ids for owned in pools for copy in owned.copies if (ids := owned.overdue(copy.link.role))}
        context.count_all(run_all({copy: changes.time_out(copy, ids, now) for copy, ids in overdue.items()}))
        if time.monotonic() >= self._everyone_at:
            self._everyone_at = time.monotonic() + 5 * context.chore_period_s()
            idle = [owned for owned in pools if owned.required < ends[owned.lane]]
            self._follow_journal({o: Span(o.lane.name, o.required, ends[o.lane], []) for o in idle})
        self._ownership.save_notes([owned for owned in pools if time.monotonic() >= owned.note_at])
        if self._dead_letters and time.monotonic() >= self._summary_at:
            topic = context.config.topics.dead_letters
            log.warning("records were dead-lettered", topic=topic, codes=dict(self._dead_letters))
            self._dead_letters, self._summary_at = Counter(), time.monotonic() + _SUMMARY_S

    def _note_dead_letters(self, codes: Counter[str]) -> None:
        if codes:
            self._context.meter.dead_lettered(codes)
            self._dead_letters += codes

    def _schedule(self, now: int, *, eager: bool) -> None:
        pools = self._ownership.pools.values()
        self._next_at = min([now - now % _VISIT_MS + _VISIT_MS, *(o.dispatch_at for o in pools if o.dispatch_at > now)])
        if eager:
            self._next_at = min(self._next_at, now + int(_EAGER_MS * self._context.chore_period_s()))
