"""What recorded traffic says of its items: which are violating, and how far each spread."""

from collections.abc import Collection, Mapping
from itertools import islice

from pool_stream.domain.errors import UsageError
from pool_stream.domain.formula.labels import read_number
from pool_stream.domain.limits import MAX_LABELS
from pool_stream.domain.records.events import Labels
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.wording import shown, suggestion
from pool_stream.simulation.traffic import Curve, Traffic, Violation
from pool_stream.simulation.world import stages

_TRUTHS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


def require_label(traffic: Traffic, option: str, label: str) -> None:
    carried: dict[str, None] = {}
    for recall in traffic.recalls:
        if recall.labels.get(label) is not None:
            return
        if len(carried) < MAX_LABELS:
            carried |= {name: None for name, value in recall.labels.items() if value is not None}
    known = suggestion(label, list(islice(carried, MAX_LABELS))) if carried else "they have no labels at all"
    raise UsageError(f"{option}: no recall has the label {shown(label)} ({known})")


def truth_by_label(traffic: Traffic, label: str) -> dict[str, bool]:
    """Of the items that have it. One record that says so makes an item violating."""
    require_label(traffic, "--truth", label)
    truths: dict[str, bool] = {}
    for recall in traffic.recalls:
        value = recall.labels.get(label)
        if value is None:
            continue
        truth = _TRUTHS.get(str(value).lower())
        if truth is None:
            raise UsageError(f"--truth: {shown(label)} must be true or false, or 1 or 0, but holds {shown(value)}")
        truths[recall.item_id] = truth or truths.get(recall.item_id, False)
    return truths


def set_truth(traffic: Traffic, truths: Mapping[str, bool]) -> None:
    traffic.judged = set(truths)
    traffic.violations = {item_id: Violation() for item_id, is_violating in truths.items() if is_violating}


def curves_of(traffic: Traffic, rules: PoolRules, label: str, item_ids: Collection[str]) -> dict[str, Curve]:
    """The label as the pool would have it, so one that is accumulated counts as such."""
    require_label(traffic, "--reach", label)
    curves = {item_id: Curve([], []) for item_id in item_ids}
    for at, record, item in stages(traffic, rules):
        if item and record.item_id in curves and item.labels.get(label) is not None:
            curves[record.item_id].add(at, number_of(item.labels, "--reach", label))
    return curves


def number_of(labels: Labels, option: str, label: str) -> float:
    value = labels[label]
    number = read_number(str(int(value) if isinstance(value, bool) else value))
    if number is None:
        raise UsageError(f"{option}: {shown(label)} must be a number, but holds {shown(value)}")
    return float(number)
