"""Holds the topics and pools to the driver's own ledger. It shares no logic with `verify`, and accepts no excuse."""

import heapq
from collections import Counter, defaultdict
from itertools import pairwise

import orjson

from pool_stream.domain.times import parse_duration, parse_time
from pool_stream.kafka import history
from pool_stream.store import queries
from pool_stream.store.jobs import run
from tests.chaos.follow_ups import FollowUps
from tests.chaos.rules import CANCEL_TOPIC, MAX_SKEW_MS


class Audit:
    """For a deployment that has converged, and whose workers stopped after `stopping_at`."""

    def __init__(self, deployment, ledger, unplaced, stopping_at):
        self._deployment, self._ledger, self._stopping_at = deployment, ledger, stopping_at
        inputs = (one for topic in (deployment.recalls, deployment.outcomes) for one in self._messages(topic))
        self._inputs = {(one.topic(), one.partition(), one.offset()): one for one in inputs}
        self._place(unplaced)
        config = deployment.config
        self._rules = {
            (record["pool_id"], record["version"]): orjson.loads(record["text"])
            for record in self._records(config.topics.journal)
            if record["kind"] == "rules"
        }
        topics = [queue.topic for rules in config.pools.values() for queue in rules.queues.values()]
        self.dispatches = [self._dispatch(message) for topic in topics for message in self._messages(topic)]
        self._drops = [
            ((batch["pool_id"], drop["item_id"]), parse_time(drop["recalled_at"]), drop["reason"])
            for batch in self._records(config.topics.drops)
            for drop in batch["drops"]
        ]
        letters = list(self._messages(config.topics.dead_letters))
        self._letters = Counter(map(_source, letters))
        self._letter_codes = {_source(letter): dict(letter.headers())["error_code"].decode() for letter in letters}
        self._answered_at = {}
        for sent in ledger.values():
            if sent.kind == "outcome":
                self._answered_at.setdefault(sent.dispatch_id, sent.at)
        went_on = {key for key, _, reason in self._drops if reason in ("evicted", "expired")}
        went_on |= {(pool_id, item_id) for pool_id in config.pools for item_id in deployment.held_ids(pool_id)}
        self.follow_ups = FollowUps(self.dispatches, list(self._records(CANCEL_TOPIC)), ledger, went_on, stopping_at)

    def problems(self):
        checks = (
            self._unlisted,
            self._doubles,
            self.follow_ups.problems,
            self._vanished,
            self._invented,
            self._overcounted,
            self._fast_clocks,
            self._dead_letters,
            self._bounds,
            self._backlogs,
        )
        return [problem for check in checks for problem in check()]

    def _place(self, unplaced):
        """Adds to the ledger the records that were acknowledged without an offset."""
        unlisted = defaultdict(list)
        for at in sorted(self._inputs.keys() - self._ledger.keys()):
            unlisted[_content(self._inputs[at])].append(at)
        for message, sent in unplaced:
            assert unlisted[_content(message)], f"acknowledged, but not in Kafka: {sent}"
            self._ledger[unlisted[_content(message)].pop(0)] = sent

    def _unlisted(self):
        """The other checks prove nothing unless the ledger is just what the input topics hold."""
        held = self._inputs
        yield from (
            f"not in the ledger: {held[at].value()} at {at}" for at in sorted(held.keys() - self._ledger.keys())
        )
        yield from (f"not in Kafka: {self._ledger[at]} at {at}" for at in self._ledger.keys() - held.keys())

    def _doubles(self):
        by_item = defaultdict(list)
        for one in sorted(self.dispatches, key=lambda one: one["dispatched_at"]):
            by_item[one["key"]].append(one)
        for first, second in (pair for of_item in by_item.values() for pair in pairwise(of_item)):
            follows_first = second.get("previous_dispatch_id") == first["dispatch_id"]
            is_too_soon = min(second["dispatched_at"], second["recalled_at"]) < first["until"]
            if not follows_first and (is_too_soon or "previous_dispatch_id" in second):
                yield f"dispatched twice: {first} and {second}"

    def _vanished(self):
        ends = [(one["key"], one["until"] - 1) for one in self.dispatches]
        ends += [(key, at) for key, at, _ in self._drops]
        for pool_id in self._deployment.config.pools:
            known = run(queries.look_up(self._deployment.stored(pool_id), list(self._deployment.held_ids(pool_id))))
            ends += [((pool_id, item.item_id), item.recalled_at) for item in known.items.values()]
        latest = dict(sorted(ends, key=lambda end: end[1]))
        evicted = {key for key, _, reason in self._drops if reason == "evicted"}
        for source, sent in self._ledger.items():
            key = sent.pool_id, sent.item_id
            needs_an_end = sent.kind in ("recall", "urgent") or (
                sent.kind == "unscorable" and not self._letters[source]
            )
            if needs_an_end and latest.get(key, 0) < sent.at:
                yield f"vanished: {sent} at {source}"
            if sent.kind == "urgent" and key in evicted:
                yield f"a must-review item was evicted: {sent}"

    def _invented(self):
        others = ("withdrawal", "update", "outcome")
        sent = {((s.pool_id, s.item_id), s.at) for s in self._ledger.values() if s.kind not in others}
        for one in self.dispatches:
            if (one["key"], one["recalled_at"]) not in sent or tuple(one["payload"]) != one["key"]:
                yield f"a dispatch that no recall asked for: {one}"
        yield from (f"a drop of what was never recalled: {drop}" for drop in self._drops if drop[:2] not in sent)

    def _overcounted(self):
        """However often a record was read, it counts once."""
        with_reports = ("recall", "urgent", "unscorable")
        sent = Counter((s.pool_id, s.item_id) for s in self._ledger.values() if s.kind in with_reports)
        for one in self.dispatches:
            if one["rules"].get("accumulate") and one["labels"].get("reports", 0) > sent[one["key"]]:
                yield f"more reports than the {sent[one['key']]} that were sent: {one}"

    def _fast_clocks(self):
        dispatched = {one["key"] for one in self.dispatches}
        withdrawn = {(key, at) for key, at, reason in self._drops if reason == "withdrawn"}
        for source, sent in self._ledger.items():
            key = sent.pool_id, sent.item_id
            if sent.kind in ("withdrawn_later", "far_ahead") and key in dispatched:
                yield f"a recall from a fast clock was dispatched: {sent} at {source}"
            if sent.kind == "withdrawn_later" and (key, sent.at) not in withdrawn:
                yield f"a recall from a fast clock outran its withdrawal: {sent} at {source}"
            if sent.kind == "far_ahead" and self._letter_codes.get(source) != "future_time":
                yield f"no dead letter with the code future_time for {sent} at {source}"

    def _dead_letters(self):
        for source, sent in self._ledger.items():
            # After a restore, an unscorable recall may be old enough to be dropped as expired instead.
            if self._letters[source] not in {"bad": [1], "far_ahead": [1], "unscorable": [0, 1]}.get(sent.kind, [0]):
                yield f"{self._letters[source]} dead letters for {sent} at {source}"

    def _bounds(self):
        """The ledger knows when each outcome was sent, so only timeouts need room for a skewed clock."""
        leaving = defaultdict(list)
        for one in (one for one in self.dispatches if not one["must_review"]):
            backlog = leaving[one["pool_id"], one["queue_id"]]
            while backlog and backlog[0] <= one["stamp"]:
                heapq.heappop(backlog)
            timeout = one["expires_at"] - MAX_SKEW_MS
            heapq.heappush(backlog, min(timeout, self._answered_at.get(one["dispatch_id"], timeout)))
            if len(backlog) > one["rules"]["queues"][one["queue_id"]]["max_backlog"]:
                yield f"a backlog of {len(backlog)} after {one['dispatch_id']} of {one['key']}"
        for pool_id, rules in self._deployment.config.pools.items():
            if (size := self._deployment.survey(pool_id).regular) > rules.capacity:
                yield f"pool {pool_id} holds {size} items"

    def _backlogs(self):
        """After all the losses and repeats, what Redis counts is what reviewers have not answered."""
        unanswered = [one for one in self.dispatches if one["dispatch_id"] not in self._answered_at]
        for pool_id in self._deployment.config.pools:
            left = [one["expires_at"] - self._stopping_at for one in unanswered if one["pool_id"] == pool_id]
            least, most = sum(ms > 2 * MAX_SKEW_MS for ms in left), sum(ms > -2 * MAX_SKEW_MS for ms in left)
            if not least <= (backlog := sum(self._deployment.survey(pool_id).backlogs.values())) <= most:
                yield f"pool {pool_id} has a backlog of {backlog}, not of {least} to {most}"

    def _dispatch(self, message):
        one = orjson.loads(message.value())
        one |= {name: parse_time(one[name]) for name in ("recalled_at", "dispatched_at", "expires_at")}
        rules = self._rules[one["pool_id"], one["rules_version"]]
        until = max(one["dispatched_at"] + parse_duration(rules["dedup_ttl"]), one["recalled_at"] + 1)
        key = one["pool_id"], one["item_id"]
        return one | {"key": key, "rules": rules, "until": until, "stamp": message.timestamp()[1]}

    def _records(self, topic):
        return (orjson.loads(message.value()) for message in self._messages(topic))

    def _messages(self, topic):
        cluster = self._deployment.cluster
        partitions = cluster.describe([topic])[topic].as_partitions("audit")
        for _, messages in history.read_topics(
            cluster.config, cluster.earliest(partitions), cluster.written(partitions)
        ):
            yield from messages


def _content(message):
    return message.topic(), message.partition(), message.key(), message.value()


def _source(letter):
    headers = dict(letter.headers())
    return headers["source_topic"].decode(), int(headers["source_partition"]), int(headers["source_offset"])
