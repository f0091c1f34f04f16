"""The audit's part on what comes after a dispatch: retries, second reviews and cancellations."""

from collections import Counter, defaultdict

from pool_stream.domain.times import parse_time
from tests.chaos.rules import MAX_SKEW_MS

_NOTICED_WITHIN_MS = 2 * MAX_SKEW_MS  # a timeout, in a deployment that is well


class FollowUps:
    def __init__(self, dispatches, cancellations, ledger, went_on, stopping_at):
        """`went_on` has the items that are held, or that have left their pool otherwise than by a dispatch."""
        self._dispatches, self._cancellations = dispatches, cancellations
        self._went_on, self._stopping_at = went_on, stopping_at
        self._by_id = {one["dispatch_id"]: one for one in dispatches}
        self._latest = {one["key"]: one for one in sorted(dispatches, key=lambda one: one["dispatched_at"])}
        self._outcomes, self._withdrawn_at = defaultdict(list), defaultdict(list)
        for sent in ledger.values():
            if sent.kind == "outcome":
                self._outcomes[sent.dispatch_id].append(sent)
            elif sent.kind == "withdrawal":
                self._withdrawn_at[sent.pool_id, sent.item_id].append(sent.at)

    @property
    def totals(self):
        reasons = Counter(one.get("reason") for one in self._dispatches)
        cancelled = Counter(
            reason for _, reason in {(one["dispatch_id"], one["reason"]) for one in self._cancellations}
        )
        return {
            "retries": reasons["timeout"],
            "audits": reasons["audit"],
            "second_reviews": reasons["score_rose"],
            "cancelled_as_withdrawn": cancelled["withdrawn"],
            "cancelled_as_timed_out": cancelled["timed_out"],
        }

    def problems(self):
        named = Counter(one["previous_dispatch_id"] for one in self._dispatches if "previous_dispatch_id" in one)
        yield from (f"followed {times} times: {self._by_id.get(name)}" for name, times in named.items() if times > 1)
        for one in self._dispatches:
            if "previous_dispatch_id" in one and not self._is_allowed(one):
                yield f"against the rules: {one} after {self._by_id.get(one['previous_dispatch_id'])}"
        yield from (f"a cancellation without a cause: {one}" for one in self._cancellations if not self._has_cause(one))
        cancelled = {one["dispatch_id"] for one in self._cancellations}
        for one in (one for one in self._dispatches if not self._outcomes[one["dispatch_id"]]):
            has_timed_out = one["expires_at"] < self._stopping_at - _NOTICED_WITHIN_MS
            is_withdrawn = any(at > one["recalled_at"] for at in self._withdrawn_at[one["key"]])
            has_topic = "cancel_topic" in one["rules"]["queues"][one["queue_id"]]
            if has_topic and (has_timed_out or is_withdrawn) and one["dispatch_id"] not in cancelled:
                yield f"a cancellation was lost: {one}"
            if (
                has_timed_out
                and "previous_dispatch_id" not in one
                and one["rules"].get("retry_timeouts")
                and not self._has_sequel(one)
            ):
                yield f"a retry was lost: {one}"

    def _is_allowed(self, one):
        chain = [one]
        while "previous_dispatch_id" in chain[-1]:
            previous = self._by_id.get(chain[-1]["previous_dispatch_id"])
            if not previous or previous["key"] != one["key"] or previous["dispatched_at"] >= chain[-1]["dispatched_at"]:
                return False
            chain.append(previous)
        previous, times = chain[1], sum(other.get("reason") == one["reason"] for other in chain)
        if one["reason"] == "timeout":
            return times <= one["rules"].get("retry_timeouts", 0) and one["dispatched_at"] >= previous["expires_at"]
        again = one["rules"].get("review_again")
        first_try = next(at for at, other in enumerate(chain) if at and other.get("reason") != "timeout")
        tries = chain[1 : first_try + 1]
        is_cleared = any(sent.verdict == "keep" for other in tries for sent in self._outcomes[other["dispatch_id"]])
        has_risen = again and one["score"] >= again["score_factor"] * previous["score"]
        return has_risen and is_cleared and times <= again["times"]

    def _has_cause(self, cancellation):
        one = self._by_id.get(cancellation["dispatch_id"])
        if not one or any(one[name] != cancellation[name] for name in ("pool_id", "item_id", "queue_id")):
            return False
        if cancellation["reason"] == "timed_out":
            return parse_time(cancellation["cancelled_at"]) >= one["expires_at"]
        return bool(self._withdrawn_at[one["key"]])

    def _has_sequel(self, one):
        return self._latest[one["key"]] is not one or one["key"] in self._went_on or self._withdrawn_at[one["key"]]
