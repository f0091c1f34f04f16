"""What `tune` found. As JSON it is what `tune --json` gives, so the field names are public."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from pool_stream.domain.records.events import Labels
from pool_stream.domain.wording import printable
from pool_stream.presentation.tables import NOTHING, Table, share


class Proposal(Struct, kw_only=True):
    """In the configuration's own words."""

    score: str
    half_life: str | None
    max_age: str
    labels: Labels  # that the pool must declare as well


class Gain(Struct, kw_only=True):
    """In violations found or views prevented."""

    present: float
    tuned: float
    possible: float  # if every violation were reviewed at once
    estimate: float
    low: float
    high: float
    without_verdict: float  # the share of the tuned rules' reviews whose verdict had to be estimated


class Tuning(Struct, kw_only=True):
    pool_id: str
    source: str
    seed: int
    goal: str  # violations_found | views_prevented
    items: int
    verdicts: int
    violations: int
    answer: str = ""
    present: Proposal
    proposal: Proposal | None = None
    gain: Gain | None = None
    notes: list[str]


def summary(tuning: Tuning) -> list[str]:
    about = (
        f"Pool {tuning.pool_id}, {tuning.source}, seed {tuning.seed}: {tuning.items:,} items, "
        f"{tuning.verdicts:,} with a verdict, {tuning.violations:,} of those violating."
    )
    return [printable(about), tuning.answer]


def tables(tuning: Tuning) -> Iterator[Table]:
    gain = tuning.gain
    if gain is None:
        return
    rows = [
        ["present", f"{gain.present:,.0f}", share(gain.present, gain.possible)],
        ["tuned", f"{gain.tuned:,.0f}", share(gain.tuned, gain.possible)],
        ["gain", f"{gain.estimate:+,.0f}", _points(gain.estimate, gain)],
        ["gain, at least", f"{gain.low:+,.0f}", _points(gain.low, gain)],
        ["gain, at most", f"{gain.high:+,.0f}", _points(gain.high, gain)],
    ]
    caption = "Each half of the items is judged under rules that were fitted to the other. The range is a 95% interval."
    if tuning.goal == "views_prevented":
        caption += " An item's views count by its chance of being violating, or a few viral items would decide all."
    if gain.without_verdict:
        caption += (
            f" Of what the tuned rules would review, {gain.without_verdict:.0%} has no verdict. That part is estimated "
            "from the risk labels of the items that have one, and is wrong if those labels mislead."
        )
    yield Table("Results", ["Rules", tuning.goal.replace("_", " ").capitalize(), "Of all"], rows, caption=caption)


def as_yaml(proposal: Proposal) -> list[str]:
    """Lines to paste. JSON's strings are YAML's too."""
    lines = [f"score: {msgspec.json.encode(proposal.score).decode()}"]
    lines += [f"half_life: {proposal.half_life or 'null'}", f"max_age: {proposal.max_age}"]
    if proposal.labels:
        lines.append(f"# and under `labels`: {msgspec.json.encode(proposal.labels).decode()}")
    return lines


def _points(part: float, gain: Gain) -> str:
    return f"{100 * part / gain.possible:+.1f} points" if gain.possible else NOTHING
