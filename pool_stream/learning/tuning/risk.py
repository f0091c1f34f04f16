"""The chance that an item is violating, as a ridge logistic regression that can be written as a formula."""

from dataclasses import dataclass
from enum import Enum
from keyword import iskeyword

import numpy as np
from sklearn.linear_model import LogisticRegression

from pool_stream.domain.formula.functions import FUNCTIONS
from pool_stream.learning.tuning.records import Flags, Numbers, Records

_RESERVED = (*FUNCTIONS, "label", "true", "false")
_MAX_LOGIT = 50
_MAX_ODDS = 9  # so that no one item stands for very many


class Scale(Enum):
    """How a label enters the sum. Each has its text in a formula, which no number makes fail."""

    PROBABILITY = "log(max(0.001, {0}) / max(0.001, 1 - {0}))"
    COUNT = "log1p(max(0, {0}))"
    PLAIN = "{0}"

    @classmethod
    def of(cls, values: Numbers) -> "Scale":
        low, high = np.quantile(values, (0.01, 0.99), method="nearest")  # a classifier that fails may write -9999
        if low < 0 or np.isin(values, (0, 1)).all():
            return cls.PLAIN
        return cls.PROBABILITY if high <= 1 else cls.COUNT

    def apply(self, values: Numbers) -> Numbers:
        if self is Scale.PROBABILITY:
            logits: Numbers = np.log(np.maximum(0.001, values) / np.maximum(0.001, 1 - values))
            return logits
        return np.log1p(np.maximum(0, values)) if self is Scale.COUNT else values


@dataclass(frozen=True, slots=True)
class Risk:
    """The part of a proposed formula that tells violating items from others."""

    labels: tuple[str, ...]
    scales: tuple[Scale, ...]
    weights: tuple[float, ...] = ()  # none if the one label is a probability, and serves as it is
    intercept: float = 0

    def of(self, risks: Numbers) -> Numbers:
        if not self.weights:
            return risks[:, 0]
        return _chance(_features(self.scales, risks) @ np.array(self.weights) + self.intercept)

    @property
    def formula(self) -> str:
        if not self.weights:
            return name_of(self.labels[0])
        terms = [
            f" {'-' if weight > 0 else '+'} {abs(weight):g} * {scale.value.format(name_of(label))}"
            for label, scale, weight in zip(self.labels, self.scales, self.weights, strict=True)
            if weight
        ]
        total = f"{0 - self.intercept:.12g}{''.join(terms)}"
        return f"1 / (1 + exp(min({_MAX_LOGIT}, {total})))"  # an overflow would make a recall a dead letter


class Learner:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._scales = tuple(map(Scale.of, records.risks.T))
        self._features = _features(self._scales, records.last_risks)
        self._knows_all = bool(records.judged.all())

    def risk(self, among: Flags) -> Risk:
        """Its figures are rounded, for people to read."""
        labels = tuple(self._records.risk_labels)
        weights, intercept = self._fit(self._features, among)
        if self._scales == (Scale.PROBABILITY,) and weights[0] > 0:
            return Risk(labels, self._scales)
        rounded = tuple(float(f"{weight:.2g}") for weight in weights)
        intercept += float((weights - rounded) @ self._features.mean(axis=0))
        return Risk(labels, self._scales, rounded, round(intercept, 1))

    def expected(self, among: Flags, resample: np.random.Generator | None = None) -> Numbers:
        """How many violations each of these items stands for, by their own verdicts. The others get 0.

        With chances in place of verdicts, every viral item counts a little, and not the few violating ones alone.
        """
        records = self._records
        if self._knows_all:  # then it can allow for violations that spread more than the rest
            features = np.column_stack([self._features, np.log1p(records.last_reach)])
            return np.where(among, self._chances(features, among, resample), 0)
        chances = self._chances(self._features, among, resample)
        if records.reach_label:
            # A violation that was found was taken down, so its later views are not on record. Cleared items stand in
            # for those: where the chance is p, there are p / (1 - p) violations to each.
            odds = np.minimum(_MAX_ODDS, chances / (1 - chances + 1e-9))
            chances = np.where(records.judged, np.where(records.violating, 0, odds), chances)
        return np.where(among, chances, 0)

    def counted(self, among: Flags, resample: np.random.Generator | None = None) -> Numbers:
        """Likewise, but to count violations an item's own verdict serves, if it has one."""
        records = self._records
        if records.reach_label:
            return self.expected(among, resample)
        estimated = 0 if self._knows_all else self.expected(among, resample)
        return np.where(among & records.judged, records.violating.astype(float), estimated)

    def _chances(self, features: Numbers, among: Flags, resample: np.random.Generator | None = None) -> Numbers:
        weights, intercept = self._fit(features, among, resample)
        return _chance(features @ weights + intercept)

    def _fit(
        self, features: Numbers, among: Flags, resample: np.random.Generator | None = None
    ) -> tuple[Numbers, float]:
        """With `resample`, the verdicts get random weights, as in a bootstrap."""
        rows = among & self._records.judged
        known = features[rows]
        mean = known.mean(axis=0)
        spread = np.where(known.std(axis=0) > 1e-12, known.std(axis=0), 1)  # the penalty treats all labels alike
        counts = resample.exponential(size=len(known)) if resample else None
        model = LogisticRegression().fit((known - mean) / spread, self._records.violating[rows], counts)
        weights: Numbers = model.coef_[0] / spread
        return weights, float(model.intercept_[0] - weights @ mean)


def name_of(label: str) -> str:
    is_plain = label.isascii() and label.isidentifier() and not iskeyword(label) and label not in _RESERVED
    return label if is_plain else f"label({label!r})"


def _features(scales: tuple[Scale, ...], risks: Numbers) -> Numbers:
    return np.column_stack([scale.apply(values) for scale, values in zip(scales, risks.T, strict=True)])


def _chance(logits: Numbers) -> Numbers:
    chances: Numbers = 1 / (1 + np.exp(np.minimum(_MAX_LOGIT, -logits)))
    return chances
