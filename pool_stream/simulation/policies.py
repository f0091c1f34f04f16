"""The baselines. Each gets the configured pool and reviewers, and changes the order, the pacing or a setting.

Those that change the order stand for other systems, so they have no `fairness`, `half_life` or `audit`.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from math import inf, log10
from typing import Any

from pool_stream.domain.records.events import Labels, Recall
from pool_stream.domain.rules import PacingRules, PoolRules
from pool_stream.domain.times import format_duration
from pool_stream.simulation.engine import Priority
from pool_stream.simulation.world import World

PACINGS = ("fixed", "uplift-1.00", "uplift-1.05", "adaptive")
POLICIES = ("fifo", "view-tiers", *PACINGS, "clairvoyant")
# The configured pool, less one setting
WITHOUT = {
    "no-fairness": "fairness",
    "no-remember": "remember",
    "no-retry": "retry_timeouts",
    "no-review-again": "review_again",
}
RETRY = "retry"  # the configured pool, with `retry_timeouts: 1`
BASELINES = (*WITHOUT, RETRY, *POLICIES)  # in the order of the tables
FRESH_S = 600  # the work in a pool that is kept small, so that it holds nothing stale
FIXED_LOADS = (0.9, 1.0, 1.1)


@dataclass(frozen=True, slots=True)
class Setting:
    """One way to run a policy."""

    about: str
    rules: PoolRules
    priority: Priority | None = None


def as_configured(rules: PoolRules) -> Setting:
    about = f"by {rules.score}; {_pacing(rules.pacing)}; capacity {rules.capacity:,}"
    if rules.half_life_ms:
        about += f"; half-life {format_duration(rules.half_life_ms)}"
    if rules.audit_share:
        about += f"; audit {100 * rules.audit_share:g}%"
    if rules.remember:
        about += f"; remember {rules.remember:,}"
    if fairness := rules.fairness:
        about += f"; {fairness.limit:,} for each {fairness.by} in {format_duration(fairness.window_ms)}"
    if rules.retry_timeouts:
        about += f"; retry_timeouts {rules.retry_timeouts}"
    if again := rules.review_again:
        about += f"; review again at {again.score_factor:g} times the score"
    return Setting(about, rules)


def chosen(names: list[str], world: World) -> list[str]:
    """In the order of the tables. `all` does not take away a setting that the pool lacks, or retry with no outage."""
    rules = world.rules
    if "all" in names:
        names = [*names, *POLICIES, *(policy for policy, setting in WITHOUT.items() if getattr(rules, setting))]
        if world.scenario.outages and not rules.retry_timeouts:
            names.append(RETRY)
    return [policy for policy in BASELINES if policy in names]


def settings_of(policy: str, world: World) -> list[Setting]:
    """The settings to try, of which the best counts. Empty if the traffic or the pool lacks what the policy needs."""
    rules = world.rules
    scenario = world.scenario
    traffic = world.traffic
    adaptive = _best_paced(world)
    if world.is_metered and policy in PACINGS:
        return []
    if setting := WITHOUT.get(policy):
        unset: dict[str, Any] = {setting: next(one.default for one in fields(rules) if one.name == setting)}
        return [as_configured(replace(rules, **unset))] if getattr(rules, setting) else []
    if policy == RETRY:
        return [as_configured(replace(rules, retry_timeouts=1))]
    if policy == "fifo":
        # An item that came back would keep its early arrival, and so go to the front.
        return _by_capacity("first in, first out", world, lambda labels: 0.0, remember=0)
    if policy == "view-tiers":
        label = scenario.label("views")
        if not any(type(recall.labels.get(label)) in (int, float) for recall in traffic.recalls):
            return []
        return _by_capacity("by tenfold tiers of views", world, lambda labels: _tier(labels.get(label)), rules.remember)
    if policy == "fixed":
        peak = max(shift.reviewers for shift in scenario.shifts) * 1000 / scenario.handling
        near_capacity = [scenario.capacity() * load for load in FIXED_LOADS]
        rates = dict.fromkeys(float(f"{rate:.3g}") for rate in (*near_capacity, peak))
        return [_by_score(_paced(rules, policy="fixed", rate=rate)) for rate in rates]
    if policy == "clairvoyant":
        if traffic.violations is None:
            return []
        other = _as_another_system(adaptive)
        about = f"only violations, by true harm; {other.pacing.policy}"
        return [Setting(about, other, lambda recall: _harm(world, recall))]
    if policy == "adaptive":
        return [_by_score(adaptive)]
    return [_by_score(_paced(rules, policy="uplift", uplift=float(policy.removeprefix("uplift-"))))]


def _pacing(pacing: PacingRules) -> str:
    detail = {
        "adaptive": f"target wait {format_duration(pacing.target_wait_ms)}",
        "uplift": f"x {pacing.uplift:.2f}",
        "fixed": f"{pacing.rate or 0:.3g} a second",
    }[pacing.policy]
    return f"{pacing.policy}, {detail}"


def _by_score(rules: PoolRules) -> Setting:
    return Setting(f"by score; {_pacing(rules.pacing)}", rules)


def _paced(rules: PoolRules, **pacing: Any) -> PoolRules:
    return replace(rules, pacing=replace(rules.pacing, **pacing))


def _best_paced(world: World) -> PoolRules:
    return world.rules if world.is_metered else _paced(world.rules, policy="adaptive")


def _as_another_system(rules: PoolRules) -> PoolRules:
    return replace(rules, fairness=None, half_life_ms=0, audit_share=0)


def _by_capacity(about: str, world: World, rank: Callable[[Labels], float], remember: int) -> list[Setting]:
    """These orders get the best pacing, so that only the order is on trial."""

    def scorer(labels: Labels) -> tuple[float, bool]:
        _, must_review = world.rules.scorer(labels)  # so the same records are refused, and the same skip the line
        return rank(labels), must_review

    rules = replace(_as_another_system(_best_paced(world)), score=about, scorer=scorer)
    reviews_a_second = min(world.scenario.capacity(), world.most_a_second if world.is_metered else inf)
    fresh = min(rules.capacity, max(10, round(FRESH_S * reviews_a_second)))
    return [
        Setting(
            f"{about}; {rules.pacing.policy}; capacity {capacity:,}",
            replace(rules, capacity=capacity, remember=remember),
        )
        for capacity in dict.fromkeys((rules.capacity, fresh))
    ]


def _tier(views: Any) -> float:
    return float(int(log10(views))) if type(views) in (int, float) and views >= 1 else 0.0


def _harm(world: World, recall: Recall) -> float | None:
    """Harmless items are never sent, so no violating one waits behind them."""
    violation = (world.traffic.violations or {}).get(recall.item_id)
    return 1 + violation.views_after(recall.recalled_at) if violation else None
