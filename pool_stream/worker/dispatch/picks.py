"""A pool's part in a round: the items that it sends, and what waits in its outbox. Nothing is claimed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pool_stream.domain.pacing.planner import Plan
from pool_stream.domain.partition import RECALLS, Partition
from pool_stream.domain.pool import ranking, selection
from pool_stream.domain.pool.ranking import Order
from pool_stream.domain.pool.selection import Selection
from pool_stream.domain.pool.state import HALT, Drop, Item, Mark, Settlement, refusal_id
from pool_stream.kafka import journal
from pool_stream.kafka.transactions import Outgoing
from pool_stream.store import auditing, changes, queries, upkeep
from pool_stream.store.jobs import Job
from pool_stream.store.link import PRIMARY, StoreTrouble
from pool_stream.store.outbox import Dropped, Outbox, Refused
from pool_stream.store.shards import StoredPool
from pool_stream.worker.dispatch.owned import Owned
from pool_stream.worker.dispatch.round_records import RoundRecords
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

MAX_ROUND_ITEMS = 50_000  # of one order; more would outlast the transaction's timeout


@dataclass(eq=False)
class Pick:
    owned: Owned
    now: int
    plan: Plan | None = None
    selected: Selection = field(default_factory=Selection)
    outbox: Outbox = field(default_factory=Outbox)
    refused: list[Refused] = field(default_factory=list)  # those of the outbox that still need a dead letter
    records: list[Outgoing] = field(default_factory=list)
    entries: list[journal.Record] = field(default_factory=list)  # those of `records` that go to the journal

    def settlements(self, offsets: Sequence[int]) -> list[Settlement]:
        placed = zip(self.entries, offsets, strict=True)
        return [line for entry, at in placed if isinstance(entry, journal.Round) for line in entry.settlements(at)]

    def tell_planner(self) -> None:
        if self.plan:
            selected = self.selected
            self.owned.planner.committed(self.plan, selected.queue_ids, selected.must_review, len(selected.audits))


def pick(setup: Setup, reporter: Reporter, owned: Owned, now: int, *, takes_items: bool) -> Job[Pick]:
    copies = {copy.link.role: copy for copy in setup.pools[owned.pool_id]}
    picked = Pick(owned, now)
    if takes_items:
        yield from _take_items(picked, copies[owned.active], reporter)
    if PRIMARY in owned.surveys and owned.surveys[PRIMARY].outbox:
        try:
            yield from _take_outbox(picked, copies[PRIMARY])
        except StoreTrouble as trouble:  # the standby's dispatches go out all the same
            reporter.store_failed(copies[PRIMARY], trouble)
    _write_records(picked, setup)
    return picked


def _take_items(picked: Pick, source: StoredPool, reporter: Reporter) -> Job[None]:
    owned = picked.owned
    survey = owned.surveys[source.link.role]
    plan = owned.planner.plan(picked.now, survey.backlogs, survey.sample if source.audits else None)
    journal_end = owned.journal.name, owned.journal_end
    heads: dict[Order, list[Item]] = {}
    for order in ranking.ORDERS:
        wanted = min(selection.wanted(order, plan, heads), survey.sizes[order.name], MAX_ROUND_ITEMS)
        fits = selection.fits(order, plan, reads_back=bool(survey.backfills))
        peeked = yield from queries.peek(source, order, wanted, picked.now, journal_end, fits)
        if peeked is None:  # Redis has fallen behind the journal since the survey
            return
        heads[order] = peeked.items
        if peeked.expired:
            applied = yield from changes.expire(source, peeked.expired, picked.now)
            reporter.applied({source: applied})
        if selection.holds_back(order, is_all=peeked.is_all or len(peeked.items) >= survey.sizes[order.name]):
            break
    tail = (yield from queries.tail(source, picked.now, journal_end)) if plan.probes and survey.regular > 1 else []
    drawn = (yield from auditing.draw(source, plan.next_sample_size, picked.now, journal_end)) if plan.audits else []
    picked.plan = plan
    picked.selected = selection.select(owned.planner, plan, heads, tail, drawn)


def _take_outbox(picked: Pick, primary: StoredPool) -> Job[None]:
    owned = picked.owned
    outbox = yield from upkeep.read_outbox(primary, with_refusals=owned.is_current(PRIMARY))
    if outbox.refused:
        # A dead letter leaves a mark through the journal, so that it is written once however often it is refused.
        refused = {refusal_id(one.source, one.offset): one for one in outbox.refused}
        known = yield from queries.look_up(primary, list(refused), (owned.journal.name, owned.journal_end))
        unmarked = [one for mark_id, one in refused.items() if not _has_letter(one, known.marks.get(mark_id))]
        stale: list[Drop] = []
        for one in unmarked:
            # An older recall's mark may have been purged meanwhile. It expires, as it would if it were read only now.
            if one.recalled_at < known.horizon and Partition.named(one.source).role == RECALLS:
                stale.append(Drop(one.item_id, "expired", None, one.recalled_at))
            else:
                picked.refused.append(one)
        if stale:
            outbox.dropped.append(Dropped(picked.now, owned.rules.version, stale))
    picked.outbox = outbox


def _has_letter(refused: Refused, mark: Mark | None) -> bool:
    """A mark lasts past its own record's time, unless that is far ahead. A later record is at a reused offset."""
    return mark is not None and (refused.recalled_at < mark.until or refused.code == "future_time")


def _write_records(picked: Pick, setup: Setup) -> None:
    owned = picked.owned
    records = RoundRecords(setup, owned.rules, picked.now)
    if owned.journaled_version != owned.rules.version:
        records.add_rules()
    if picked.selected.items:
        records.add_dispatches(picked.selected.items, picked.selected.queue_ids, picked.selected.audits)
    if picked.outbox.digests:
        records.add_drops(picked.outbox.dropped)
        records.add_cancellations(picked.outbox.cancelled)
        records.add_dead_letters(picked.refused)
        records.add_restore_points(picked.outbox.restore_points, owned.surveys[PRIMARY].problems.get(HALT, ""))
    picked.entries = records.entries
    picked.records = records.outgoing(owned.journal)
