"""What tuned rules gain over the present ones, counted on items whose verdicts they were not fitted to."""

from collections.abc import Mapping, Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from pool_stream.learning.intervals import Z
from pool_stream.learning.proposal import Gain
from pool_stream.learning.tuning.records import Flags, Numbers, Records
from pool_stream.learning.tuning.risk import Learner

_RESAMPLES = 50

Reviews = Mapping[str, int]  # when each item's first review ended


class Trial(NamedTuple):
    held_out: Flags  # no item is in two trials
    reviews: Reviews


def judge(records: Records, present: Reviews, trials: Sequence[Trial], seed: int) -> Gain:
    learner = Learner(records)
    before = records.benefits_by_id(present)
    after = np.sum([trial.held_out * records.benefits_by_id(trial.reviews) for trial in trials], axis=0)

    def violations(resample: np.random.Generator | None = None) -> Numbers:
        total: Numbers = np.sum([learner.counted(trial.held_out, resample) for trial in trials], axis=0)
        return total

    counted = violations()
    gains = counted * (after - before)
    # Item by item, so a gain that rests on two viral items is as uncertain as it is large.
    of_items = float(gains @ gains)
    chance = np.random.default_rng(seed)
    of_estimates = float(np.var([violations(chance) @ (after - before) for _ in range(_RESAMPLES)]))
    variance = of_items + of_estimates
    gain = float(gains.sum())
    chosen = after > 0
    return Gain(
        present=round(float(counted @ before), 1),
        tuned=round(float(counted @ after), 1),
        possible=round(float(counted @ records.most_benefits()), 1),
        estimate=round(gain, 1),
        low=round(gain - Z * sqrt(variance), 1),
        high=round(gain + Z * sqrt(variance), 1),
        without_verdict=float((chosen & ~records.judged).sum() / max(1, chosen.sum())),
    )
