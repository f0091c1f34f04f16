"""A world's traffic as arrays: one row for each record that takes effect, and one for each item."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pool_stream.domain.errors import UsageError
from pool_stream.domain.formula.labels import Kind, kind_of
from pool_stream.domain.limits import MAX_TUNED_VALUE
from pool_stream.domain.pool.state import Item
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.wording import shown
from pool_stream.simulation.traffic import Curve
from pool_stream.simulation.truth import number_of, require_label
from pool_stream.simulation.world import World, stages

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

GONE = -1  # as a record's time: it is a withdrawal


class Records:
    def __init__(self, world: World, risks: Sequence[str], reach: str | None) -> None:
        self.risk_labels = list(risks)
        self.reach_label = reach
        options = dict.fromkeys(risks, "--risk") | ({reach: "--reach"} if reach else {})
        self.labels = list(options)
        for label, option in options.items():
            require_label(world.traffic, option, label)
            if kind_of(world.rules.labels.get(label)) not in (None, Kind.NUMBER, Kind.BOOLEAN):
                raise UsageError(f"{option}: the pool declares {shown(label)} as text or a list, and not as a number")

        # By record
        self.arrivals: list[int] = []
        self.items: list[int] = []
        self.recalled_ats: list[int] = []  # the item's latest recall
        must_review = []
        values: list[list[float]] = []
        # By item
        self._numbers: dict[str, int] = {}
        self._curves: list[Curve] = []
        last_rows: list[int] = []
        for at, record, item in stages(world.traffic, world.rules):
            if item is None and record.item_id not in self._numbers:
                continue
            number = self._numbers.setdefault(record.item_id, len(last_rows))
            if number == len(last_rows):
                last_rows.append(0)
                self._curves.append(Curve([], []))
            if item:
                last_rows[number] = len(values)
            values.append(_values(world.rules, item, options) if item else values[last_rows[number]])
            if item and reach and item.labels.get(reach) is not None:
                self._curves[number].add(at, values[-1][-1])
            self.arrivals.append(at)
            self.items.append(number)
            self.recalled_ats.append(item.recalled_at if item else GONE)
            must_review.append(bool(item and item.must_review))

        table = np.array(values, dtype=float).reshape(len(values), len(options))
        for (label, option), largest in zip(options.items(), np.abs(table).max(axis=0, initial=0), strict=True):
            if largest > MAX_TUNED_VALUE:
                raise UsageError(
                    f"{option}: {shown(label)} has a value as large as {largest:g}; the limit is {MAX_TUNED_VALUE:g}"
                )
        self.must_review: Flags = np.array(must_review, dtype=bool)
        self.risks: Numbers = table[:, : len(risks)]
        self.reach: Numbers = table[:, -1] if reach else np.zeros(len(values))
        if (self.reach < 0).any():
            raise UsageError(f"--reach: {shown(reach)} must be a count, but holds {self.reach.min():g}")
        self.item_ids = list(self._numbers)
        self.last_risks: Numbers = self.risks[last_rows]
        self.last_reach: Numbers = self.reach[last_rows]
        violations = world.traffic.violations or {}
        self.judged: Flags = np.array([item_id in world.traffic.judged for item_id in self.item_ids], dtype=bool)
        self.violating: Flags = np.array([item_id in violations for item_id in self.item_ids], dtype=bool)

    def benefits(self, reviewed_at: Mapping[int, int]) -> Numbers:
        """What each item's review would be worth if it is violating: its later views, or with no reach 1."""
        benefits = np.zeros(len(self.item_ids))
        for number, at in reviewed_at.items():
            benefits[number] = self._curves[number].views_after(at) if self.reach_label else 1
        return benefits

    def benefits_by_id(self, reviewed_at: Mapping[str, int]) -> Numbers:
        return self.benefits({self._numbers[one]: at for one, at in reviewed_at.items() if one in self._numbers})

    def most_benefits(self) -> Numbers:
        """Of a review at once."""
        return self.benefits(dict.fromkeys(range(len(self.item_ids)), 0))


def _values(rules: PoolRules, item: Item, options: Mapping[str, str]) -> list[float]:
    """As a formula would read them."""
    values = []
    for label, option in options.items():
        value = item.labels.get(label)
        if value is None:
            value = rules.labels.get(label, 0)
        values.append(value if type(value) in (int, float) else number_of({label: value}, option, label))
    return values
