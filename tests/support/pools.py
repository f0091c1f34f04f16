"""Rules and records for tests that drive a pool directly, and a Redis pool with the in-memory pool's methods."""

from dataclasses import replace

from pool_stream.domain.formula.compiler import compile_scorer
from pool_stream.domain.pool import reopening
from pool_stream.domain.pool.state import Sent, Settlement, seat_of, until
from pool_stream.domain.records.events import Outcome, Recall
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.domain.rules import PoolRules, QueueRules, ReviewAgain
from pool_stream.store import changes, queries, upkeep
from pool_stream.store.jobs import Pipeline, run
from pool_stream.store.shards import StoredPool
from pool_stream.store.spans import Span

T0 = 1_800_000_000_000
RECALLS, OUTCOMES, JOURNAL = "recalls:r:0:1", "outcomes:o:0:1", "journal:j:0:1"


def rules(score="risk + boost", **settings):
    labels = {"risk": 0, "boost": 0, "urgent": False} | settings.pop("labels", {})
    settings = {"max_age_ms": 10_000, "dedup_ttl_ms": 5_000, "version": "v1", "must_review": "urgent"} | settings
    scorer = compile_scorer(labels, score, settings["must_review"])
    return PoolRules(settings.pop("pool_id", "video"), scorer, {"q": QueueRules("q")}, labels, score, **settings)


def following(**settings):
    """Rules that retry once, look again at three times the score, and cancel."""
    defaults = {"retry_timeouts": 1, "review_again": ReviewAgain(3), "violating_verdicts": frozenset(["remove"])}
    queues = {name: QueueRules(name, cancel_topic="cancellations") for name in "qa"}
    return replace(rules(**defaults | settings), queues=queues)


_FOLLOWING = following()


def recall(item_id, risk=None, at=T0, payload=b"", offset=0, source=RECALLS, **labels):
    labels |= {} if risk is None else {"risk": risk}
    return Recall("video", str(item_id), at, labels, payload, "recall", source, offset)


def update(item_id, at=T0, offset=0, source=RECALLS, **labels):
    return Recall("video", str(item_id), at, labels, b"", "update", source, offset, written_at=at)


def withdrawal(item_id, at=T0, offset=0, source=RECALLS, action="withdraw", written_at=0):
    return Recall("video", str(item_id), at, {}, b"", action, source, offset, written_at=written_at)


def outcome(item_id, at=T0, dispatch_id=None, closed=False, verdict=None):
    return Outcome("video", str(item_id), at, at, dispatch_id, closed, verdict, source=OUTCOMES)


def dispatch(item, now, dedup_ttl_ms=5_000, timeout_ms=3_000, queue_id="q", follows=False):
    """`follows` is the pool's rules, or true for those of `following`."""
    since = item.first_recalled_at if item.must_review else None
    as_sent = reopening.as_sent(_FOLLOWING if follows is True else follows, item) if follows else None
    sent = Sent(f"{item.item_id}@{now}", queue_id, now, now + timeout_ms, must_review_since=since, as_sent=as_sent)
    return Settlement(item.item_id, until(now, item.recalled_at, dedup_ttl_ms), sent, 0, *seat_of(item))


class RedisPool:
    def __init__(self, link, name, rules, create=True):
        self.stored = StoredPool(link, name, rules)
        self.cursors = dict.fromkeys((RECALLS, OUTCOMES, JOURNAL), 0)
        if create:
            self.position(create=True, add=dict(self.cursors))

    def set_rules(self, rules):
        self.stored = StoredPool(self.stored.link, self.stored.name, rules)

    def position(self, now=T0, **positioning):
        return run(upkeep.position(self.stored, Positioning(**positioning), now))

    def span(self, partition, records):
        """Gives the records the partition's next offsets."""
        start = self.cursors[partition]
        for offset, record in enumerate(records, start):
            record.offset = offset
        self.cursors[partition] += len(records)
        return Span(partition, start, self.cursors[partition], list(records))

    def admit(self, recalls, now=T0):
        return run(changes.admit(self.stored, [self.span(RECALLS, recalls)], now))

    def settle(self, settlements, now=T0):
        return run(changes.settle(self.stored, [self.span(JOURNAL, settlements)], now))

    def record(self, outcomes, now=T0):
        return run(changes.record(self.stored, [self.span(OUTCOMES, outcomes)], now))

    def time_out(self, now):
        """Gives the pages of ids, in the order in which it met them."""
        pages = []
        while overdue := self.survey(now).overdue:
            run(changes.time_out(self.stored, overdue, now))
            pages.append(overdue)
        return pages

    def rescore(self, now=T0):
        """Gives the pages of ids, in the order in which it met them."""
        pages = []
        for page in queries.held_ids(self.stored):
            run(changes.rescore(self.stored, page, now))
            pages.append(page)
        return pages

    def trim(self, now=T0):
        while run(changes.trim(self.stored, now)).evicted:
            pass

    def sweep(self, now):
        unfinished = set(range(len(self.stored.shards)))
        while unfinished:
            unfinished = run(upkeep.sweep(self.stored, now, unfinished))

    def survey(self, now=T0, observed=()):
        return run(queries.survey(self.stored, now, None, observed))

    def top(self, count=10**6, now=T0):
        return run(queries.top(self.stored, count, now))

    def top_ids(self, count=10**6, now=T0):
        return [item.item_id for item in self.top(count, now)]

    def look_up(self, item_ids):
        return run(queries.look_up(self.stored, list(item_ids)))

    def read_outbox(self):
        return run(upkeep.read_outbox(self.stored, with_refusals=True))

    def publish(self):
        """Empties the outbox, and gives its pages."""
        pages = []
        while (outbox := self.read_outbox()).digests:
            run(upkeep.acknowledge(self.stored, outbox))
            pages.append(outbox)
        return pages

    def drops(self):
        return [drop for page in self.publish() for batch in page.dropped for drop in batch.drops]


def overtaken(job, meanwhile, reads=1):
    """Runs a job, with `meanwhile` between its first reads and its first write."""

    def paused():
        replies = None
        for _ in range(reads):
            replies = yield job.send(replies)
        meanwhile()
        try:
            while True:
                replies = yield job.send(replies)
        except StopIteration as stop:
            return stop.value

    return Pipeline({0: paused()}).finish()[0]


def key_sizes(client, name):
    """Entries in each of a deployment's hashes and ZSets."""
    counts = {b"zset": client.zcard, b"hash": client.hlen}
    kinds = {key: client.type(key) for key in client.scan_iter(f"{name}:*", count=10_000)}
    return {key.decode(): counts[kind](key) for key, kind in kinds.items() if kind in counts}
