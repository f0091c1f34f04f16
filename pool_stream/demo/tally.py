"""What the demo did, counted from the topics and not from the worker's own counters."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import msgspec
import orjson

from pool_stream.demo.traffic import CLASSIFIER, DELETIONS, REPORTS, SPAM_ACCOUNT, SPAMMER, TOPICS
from pool_stream.domain.partition import RECALLS
from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.pool.state import LET_GO
from pool_stream.domain.records.events import RECALL, UPDATE, Recall
from pool_stream.domain.records.outputs import DeadLetter, Dispatch, Drops, part_of, read_headers
from pool_stream.kafka import history
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.reader import Message
from pool_stream.kafka.topics import Cluster
from pool_stream.store import queries
from pool_stream.store.shards import StoredPool

FATES = ("dispatched", "still waiting", "evicted", "expired", "withdrawn", "dead-lettered")

_Dispatch = part_of(Dispatch, ("item_id", "queue_id", "score"), ("reason",))
_SOURCES = {topic: source for source, topic in TOPICS.items()}


@dataclass(frozen=True, slots=True)
class Tally:
    recalls: int
    items: int
    fates: dict[str, int]  # each item once, under its last fate
    fates_by_source: dict[str, Counter[str]]  # of the items that each one named
    updates: int
    updates_of_unflagged: int
    deletions_of_unflagged: int
    came_back: int  # items that were evicted, and later dispatched or held
    dispatches: dict[str, int]  # by queue
    outcomes: int
    duplicates: int  # recalls of items that had been dispatched
    mean_scores: dict[str, float]  # of the dispatches and of the evictions, without spam and audits
    dispatched_twice: int
    vanished: int
    unflagged_entered: int  # ids that no recall named, and that the pool held all the same
    missed: int  # violating items that were evicted or expired, and that the ranking never sent


@dataclass(slots=True)
class _Inputs:
    recalls: Counter[str] = field(default_factory=Counter)  # by item id
    updates: Counter[str] = field(default_factory=Counter)
    dead_lettered: set[str] = field(default_factory=set)
    named_by: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, topic: str, record: Recall) -> None:
        if record.action == UPDATE:
            self.updates[record.item_id] += 1
            return
        if record.action == RECALL:
            self.recalls[record.item_id] += 1
        source = SPAMMER if record.labels.get("author") == SPAM_ACCOUNT else _SOURCES.get(topic, topic)
        self.named_by[source].add(record.item_id)


def count_topics(cluster: Cluster, pool: StoredPool, violating: Set[str]) -> Tally:
    topics = cluster.config.topics
    inputs = _read_inputs(cluster, pool.rules.pool_id)
    recalled = inputs.recalls
    queue_records = (record for queue in pool.rules.queues.values() for record in _records(cluster, queue.topic))
    dispatches = [msgspec.convert(record, _Dispatch) for record in queue_records]
    drops = [drop for batch in _records(cluster, topics.drops) for drop in msgspec.convert(batch, Drops).drops]
    sent = Counter(record.item_id for record in dispatches)
    held = {item_id for page in queries.held_ids(pool) for item_id in page}
    evicted = [drop for drop in drops if drop.reason == "evicted"]
    ranked = [record for record in dispatches if record.reason != AUDIT]
    let_go = {drop.item_id for drop in drops if drop.reason in LET_GO} | sent.keys()

    # Each line overrules those before it: an evicted item can come back.
    fates = dict.fromkeys(inputs.dead_lettered, "dead-lettered")
    fates |= {drop.item_id: drop.reason for drop in drops if drop.reason != "duplicate"}
    fates |= dict.fromkeys(held, "still waiting")
    fates |= dict.fromkeys(sent, "dispatched")

    def fates_of(item_ids: set[str]) -> Counter[str]:
        return Counter(fates[item_id] for item_id in item_ids if item_id in fates and item_id in recalled)

    of_all = fates_of(set(recalled))
    spam = inputs.named_by[SPAMMER]
    return Tally(
        recalls=recalled.total(),
        items=len(recalled),
        fates={fate: of_all[fate] for fate in FATES},
        fates_by_source={name: fates_of(inputs.named_by[name]) for name in (CLASSIFIER, REPORTS, DELETIONS, SPAMMER)},
        updates=inputs.updates.total(),
        updates_of_unflagged=sum(count for item_id, count in inputs.updates.items() if item_id not in recalled),
        deletions_of_unflagged=len(inputs.named_by[DELETIONS] - recalled.keys()),
        came_back=len({drop.item_id for drop in evicted} & (held | sent.keys())),
        dispatches=Counter(record.queue_id for record in dispatches),
        outcomes=sum(1 for _ in _records(cluster, topics.outcomes[0].topic)),
        duplicates=sum(drop.reason == "duplicate" for drop in drops),
        mean_scores=_mean_scores({"dispatched": ranked, "evicted": evicted}, spam),
        dispatched_twice=sum(count > 1 for count in sent.values()),
        vanished=len(recalled) - of_all.total(),
        unflagged_entered=len((held | sent.keys() | {drop.item_id for drop in evicted}) - recalled.keys()),
        missed=len((let_go - {record.item_id for record in ranked}) & violating),
    )


def _read_inputs(cluster: Cluster, pool_id: str) -> _Inputs:
    """Through the configuration's entries, as the worker read them."""
    inputs = _Inputs()
    letters = _messages(cluster, cluster.config.topics.dead_letters)
    refused = {read_headers(DeadLetter, letter.headers()).position for letter in letters}
    decoders = input_decoders(cluster.config)
    partitions = cluster.layout().of_role(RECALLS)
    for partition, messages in history.read_topics(
        cluster.config, cluster.earliest(partitions), cluster.ends(partitions)
    ):
        for record in decoders[partition.topic].decode(messages, partition.name).records:
            if record.pool_id == pool_id:
                inputs.add(partition.topic, record)
                if f"{partition.topic}:{partition.number}:{record.offset}" in refused:
                    inputs.dead_lettered.add(record.item_id)
    return inputs


def _mean_scores(records: dict[str, list[Any]], spam: set[str]) -> dict[str, float]:
    means = {}
    for fate, some in records.items():
        if scores := [record.score for record in some if record.score is not None and record.item_id not in spam]:
            means[fate] = fmean(scores)
    return means


def _records(cluster: Cluster, topic: str) -> Iterator[dict[str, Any]]:
    return filter(None, (_object(message.value()) for message in _messages(cluster, topic)))


def _messages(cluster: Cluster, topic: str) -> Iterator[Message]:
    partitions = cluster.describe([topic])[topic].as_partitions("")
    for _, messages in history.read_topics(cluster.config, cluster.earliest(partitions), cluster.ends(partitions)):
        yield from messages


def _object(value: bytes | None) -> dict[str, Any] | None:
    """Whoever watches the demo can send to its topics too."""
    try:
        record = orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return None
    return record if isinstance(record, dict) else None
