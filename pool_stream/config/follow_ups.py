"""The settings for what comes after a dispatch: `violating_verdicts`, `retry_timeouts`, `review_again`, `audit`."""

from collections.abc import Iterator

from pool_stream.config.model import Key
from pool_stream.config.problems import Problem
from pool_stream.config.settings import PoolSettings
from pool_stream.domain.rules import PoolRules, ReviewAgain


def review_again_rules(key: Key, pool: PoolSettings) -> ReviewAgain | None:
    again = pool.review_again
    if again is None:
        return None
    if again.score_factor <= 1:
        message = f"it must be more than 1, but is {again.score_factor:g}; 3 means a score that has tripled"
        raise Problem((*key, "review_again", "score_factor"), message)
    return ReviewAgain(again.score_factor, again.times)


def follow_up_warnings(rules: PoolRules, *, has_outcomes: bool) -> Iterator[Problem]:
    key = ("pools", rules.pool_id)
    if rules.review_again and not rules.violating_verdicts:
        message = "with no `violating_verdicts`, an item can come back although it was found violating; list them"
        yield Problem((*key, "review_again"), message)
    if rules.audit_share and not rules.violating_verdicts:
        yield Problem((*key, "audit"), "with no `violating_verdicts`, `report` can't tell what it finds; list them")
    if rules.review_again and not rules.dedup_ttl_ms:
        yield Problem((*key, "review_again"), "it works within `dedup_ttl`, which is 0; raise that, or remove this")
    if rules.retry_timeouts and not has_outcomes:
        message = "with no outcome topic every dispatch times out, so every item is sent again; add one, or remove this"
        yield Problem((*key, "retry_timeouts"), message)
