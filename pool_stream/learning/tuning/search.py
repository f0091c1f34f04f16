"""The search for `risk * (offset + reach) ** power`, `half_life` and `max_age`: one setting at a time, twice over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pool_stream.domain.rules import HOUR_MS
from pool_stream.learning.tuning.queueing import Queue
from pool_stream.learning.tuning.records import Flags, Numbers, Records
from pool_stream.learning.tuning.risk import Learner, Risk, name_of
from pool_stream.simulation.world import World

OFFSETS = (1, 10, 100, 1000)
POWERS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5)
HALF_LIVES_MS = (60_000, 300_000, 900_000, *(hours * HOUR_MS for hours in (1, 2, 4, 8, 12, 24, 48, 168)))
MAX_AGES_MS = tuple(hours * HOUR_MS for hours in (1, 3, 6, 12, 24, 48, 168))
_PASSES = 2
_WORTH_A_CHANGE = 1.003  # a smaller gain is noise, and the plainer setting stays


@dataclass(frozen=True, slots=True)
class Settings:
    risk: Risk
    offset: float
    power: float
    half_life_ms: int
    max_age_ms: int

    def formula(self, reach: str | None) -> str:
        if not (reach and self.power):
            return self.risk.formula
        weight = f"({self.offset:g} + {name_of(reach)})" + ("" if self.power == 1 else f" ** {self.power:g}")
        if self.risk.weights:
            return weight + self.risk.formula.removeprefix("1")
        return f"{self.risk.formula} * {weight}"


class Search:
    def __init__(self, world: World, records: Records) -> None:
        self._records = records
        self._learner = Learner(records)
        self._queue = Queue(world, records)
        self._max_age_ms = world.rules.max_age_ms
        self._benefits: dict[Settings, Numbers] = {}  # they don't depend on any verdict, so all fits share them
        # The traffic says nothing of times that are about as long as itself.
        longest_ms = world.scenario.duration / 2
        self._choices: dict[str, Sequence[Any]] = {
            "half_life_ms": [0, *(one for one in HALF_LIVES_MS if one <= longest_ms)],
            "power": POWERS if records.reach_label else (),
            "offset": OFFSETS if records.reach_label else (),
            "max_age_ms": [self._max_age_ms, *(one for one in MAX_AGES_MS if one <= longest_ms)],
        }

    def fit(self, among: Flags, on_progress: Callable[[float], None]) -> Settings:
        """It uses no verdict but those of these items."""
        expected = self._learner.expected(among)
        power = 1 if self._records.reach_label else 0
        best = Settings(self._learner.risk(among), offset=10, power=power, half_life_ms=0, max_age_ms=self._max_age_ms)
        turns = [*self._choices.items()] * _PASSES
        for done, (name, values) in enumerate(turns, 1):
            tried = [replace(best, **{name: value}) for value in values]
            worth = {settings: float(expected @ self._benefits_of(settings)) for settings in (best, *tried)}
            winner = max(worth, key=worth.__getitem__)
            if worth[winner] > _WORTH_A_CHANGE * worth[best]:
                best = winner
            on_progress(done / len(turns))
        return best

    def _benefits_of(self, settings: Settings) -> Numbers:
        if settings not in self._benefits:
            records = self._records
            scores = settings.risk.of(records.risks) * (settings.offset + records.reach) ** settings.power
            reviewed_at = self._queue.reviews(scores, settings.half_life_ms, settings.max_age_ms)
            self._benefits[settings] = records.benefits(reviewed_at)
        return self._benefits[settings]
