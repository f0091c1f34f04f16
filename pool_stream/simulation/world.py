"""What all the runs of one simulation have in common: the traffic, the reviewers and the yardsticks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from pool_stream.domain.errors import Refusal, UsageError
from pool_stream.domain.pacing.routing import apportion
from pool_stream.domain.pool import accumulation
from pool_stream.domain.pool.reentry import reenter
from pool_stream.domain.pool.sizes import LabelSizes
from pool_stream.domain.pool.state import Item
from pool_stream.domain.records.events import RECALL, Recall
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.wording import shown, suggestion
from pool_stream.simulation.reviewers import Team
from pool_stream.simulation.scenario import Scenario
from pool_stream.simulation.traffic import Traffic

# Each band's name, and the share of all items that it and the better ones hold.
BANDS = {"top 1%": 0.01, "next 9%": 0.1, "next 40%": 0.5, "bottom 50%": 1.0}


@dataclass(frozen=True, slots=True)
class World:
    scenario: Scenario
    traffic: Traffic
    rules: PoolRules  # as configured: their scores rank the items for every run
    seed: int
    scores: Mapping[str, float]
    bands: Mapping[str, int]
    is_metered: bool = False  # the reviewers could do more, and only the rules' fixed rate sets how much they get

    @classmethod
    def of(cls, scenario: Scenario, traffic: Traffic, rules: PoolRules, seed: int) -> "World":
        for outage in scenario.outages:
            if outage.queue is not None and outage.queue not in rules.queues:
                mend = suggestion(outage.queue, rules.queues)
                raise UsageError(f"the scenario's outage is for {shown(outage.queue)}, which is no queue ({mend})")
        scores = best_scores(traffic, rules)
        ranked = sorted(
            (item_id for item_id in scores if item_id not in traffic.spam), key=scores.__getitem__, reverse=True
        )
        bands: dict[str, int] = {}
        for band, share in enumerate(BANDS.values()):
            bands |= dict.fromkeys(ranked[len(bands) : round(share * len(ranked))], band)
        return cls(scenario, traffic, rules, seed, scores, bands)

    @property
    def end(self) -> int:
        return self.traffic.start + self.scenario.duration

    @property
    def reviews(self) -> float:
        """How many there is room for in the whole run."""
        scenario = self.scenario
        duty_ms = sum(shift.reviewers * (end - shift.at) for shift, end in scenario.spans(scenario.shifts))
        return min(duty_ms / scenario.handling, self.most_a_second * scenario.duration / 1000)

    @property
    def most_a_second(self) -> float:
        pacing = self.rules.pacing
        return pacing.rate if pacing.policy == "fixed" and pacing.rate else inf

    def teams(self, rules: PoolRules) -> dict[str, Team]:
        """The reviewers, split by the configured weights; by those of `rules` only if its queues are others."""
        queues = self.rules.queues if rules.queues.keys() == self.rules.queues.keys() else rules.queues
        weights = {name: queue.weight for name, queue in queues.items() if not queue.paused}
        scenario = self.scenario
        start = self.traffic.start
        last = next(reversed(weights))
        shifts: dict[str, list[tuple[int, int]]] = {name: [] for name in queues}
        planned = {shift.at: shift.reviewers for shift in scenario.shifts}
        reviewers = 0
        for at in sorted({*planned, *(at for outage in scenario.outages for at in (outage.at, outage.until))}):
            reviewers = planned.get(at, reviewers)
            down = {o.queue if o.queue in queues else last for o in scenario.outages if o.at <= at < o.until}
            for name, count in apportion(reviewers, weights, {}).items():
                shifts[name].append((start + at, 0 if name in down else count))
        return {
            name: Team(shifts[name], scenario.habits(), f"team {index} {self.seed}", start)
            for index, name in enumerate(queues)
        }


def best_scores(traffic: Traffic, rules: PoolRules) -> dict[str, float]:
    """The highest score that each item would reach in a pool that kept everything."""
    scores: dict[str, float] = {}
    for _, _, item in stages(traffic, rules):
        if item:
            scores[item.item_id] = max(item.score, scores.get(item.item_id, item.score))
    return scores


def stages(traffic: Traffic, rules: PoolRules) -> Iterator[tuple[int, Recall, Item | None]]:
    """Each record that takes effect in a pool that keeps everything, with its arrival, and its item after it."""
    items: dict[str, Item] = {}
    for at, record in zip(traffic.arrivals, traffic.recalls, strict=True):
        item_id = record.item_id
        if record.withdraw:
            items.pop(item_id, None)
            yield at, record, None
        elif record.action == RECALL or item_id in items:
            try:
                items[item_id] = _after(rules, items.get(item_id), record)
            except Refusal:  # the pool refuses it too, and that is reported
                continue
            yield at, record, items[item_id]


def _after(rules: PoolRules, held: Item | None, record: Recall) -> Item:
    # A copy, because a scorer may change labels and the runs need them as they were.
    record = accumulation.counted(rules, replace(record, labels=dict(record.labels)))
    if held:
        return reenter(rules, held, record, LabelSizes())
    score, must_review = rules.scorer(record.labels)
    at = record.recalled_at
    return Item(record.item_id, score, must_review, 0, at, at, record.labels, b"", tallies=record.tallies)
