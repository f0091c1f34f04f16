"""The protocol of `checkpoint_model`, for a pool that retries, looks again and cancels.

The properties are worked out from the logs alone, and share no code with `domain.pool.reopening`.
"""

from collections import Counter

from pool_stream.domain.pool.state import Cancellation
from tests.domain.checkpoint_model import World, shard_of
from tests.support.pools import dispatch, outcome

TIMEOUT_MS = 3000


class FollowingWorld(World):
    def __init__(self, rules, shards=1, without=()):
        super().__init__(rules, shards, without)
        self.sent = []  # each line of the journal, with the item as it left

    @property
    def cancellations(self):
        return [one for one in self.drops if isinstance(one, Cancellation)]

    def answer(self, line, verdict="keep", closed=False):
        self._append("outcomes", outcome(line.item_id, self.now, line.sent.dispatch_id, closed, verdict))

    def dispatch(self, index=0):
        shard, journal = self.shard(index), self.logs["journal"]
        is_current = shard.cursors and shard.cursors["journal"] == len(journal)
        for item in shard.top(1, self.now) if is_current else ():
            self._judge(item, shard.cursors)
            self._append("journal", dispatch(item, self.now, self.rules.dedup_ttl_ms, TIMEOUT_MS, follows=True))
            self.sent.append((journal[-1], item))

    def sweep(self, index=0):
        """Like a worker, it lets dispatches time out only when it has read the outcomes, and is not restoring."""
        shard = self.shard(index)
        if shard.cursors:
            logs = ["journal"] if "outcomes first" in self.without else ["journal", "outcomes"]
            is_restoring = any(item.offset >= shard.cursors["recalls"] for _, item in self.sent)
            self.read(index, [*logs, "recalls"] if is_restoring else logs)
            super().sweep(index)

    def _judge(self, item, cursors):
        earlier = [(line, then) for line, then in self.sent if line.item_id == item.item_id]
        if not item.follows:
            if any(min(item.recalled_at, self.now) < line.until for line, _ in earlier):
                self.violations.add("sent twice")
            return
        if not earlier or earlier[-1][0].sent.dispatch_id != item.follows.dispatch_id:
            self.violations.add("followed twice")
            return
        stay = earlier[max(at for at, (_, then) in enumerate(earlier) if not then.follows) :]
        if not self._is_allowed(item, stay, cursors):
            self.violations.add("against the rules")
        if self._is_withdrawn(item.item_id, item.recalled_at, cursors["recalls"]):
            self.violations.add("withdrawn but sent")

    def _is_allowed(self, item, stay, cursors):
        (line, then), reason = stay[-1], item.follows.reason
        reasons = Counter([reason, *(one.follows.reason for _, one in stay[1:])])
        read = self.logs["outcomes"][: cursors["outcomes"]]

        def reviews(lines):
            ids = {one.sent.dispatch_id for one, _ in lines}
            return [one.verdict for one in read if one.dispatch_id in ids and not one.closed]

        if "remove" in reviews(stay):
            return False
        first_try = max(at for at, (_, one) in enumerate(stay) if not one.follows or one.follows.reason != "timeout")
        if reason == "score_rose":
            has_risen = item.score >= self.rules.review_again.score_factor * then.score
            return has_risen and reviews(stay[first_try:]) and reasons[reason] <= self.rules.review_again.times
        is_due = self.now >= line.sent.expires_at and reasons[reason] <= self.rules.retry_timeouts
        in_time = [one for one in self._outcomes_of(line) if one.reported_at < line.sent.expires_at]
        return is_due and not in_time and not reviews(stay[first_try:])

    def _outcomes_of(self, line):
        return [one for one in self.logs["outcomes"] if one.dispatch_id == line.sent.dispatch_id]

    def _is_withdrawn(self, item_id, recalled_at, read=None):
        records = self.logs["recalls"][:read]
        return any(one.item_id == item_id and one.withdraw and one.recalled_at > recalled_at for one in records)

    def verdict(self):
        super().verdict()
        for index in range(self.shards):
            self.read(index)
            self.sweep(index)
            self.publish(index)
        cancelled = {one.dispatch_id for one in self.cancellations}
        for line, item in self.sent:
            if self._outcomes_of(line):
                continue
            is_withdrawn = self._is_withdrawn(item.item_id, item.recalled_at)
            has_timed_out = line.sent.expires_at <= self.now
            if (is_withdrawn or has_timed_out) and line.sent.dispatch_id not in cancelled:
                self.violations.add("cancellation lost")
            if has_timed_out and not item.follows and self.rules.retry_timeouts and not self._has_sequel(line):
                self.violations.add("retry lost")
        return self.violations

    def _has_sequel(self, line):
        item_id = line.item_id
        drops = [one for one in self.drops if one.item_id == item_id and not isinstance(one, Cancellation)]
        return (
            any(one.item_id == item_id for one in self.logs["journal"][line.offset + 1 :])
            or item_id in self.shard(shard_of(item_id, self.shards)).items
            or any(one.item_id == item_id and one.withdraw for one in self.logs["recalls"])
            or any(drop.reason in ("evicted", "expired") for drop in drops)
        )
