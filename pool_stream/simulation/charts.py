"""A study's charts, over time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import pygal

from pool_stream.presentation.charts import Chart, drawn, settings
from pool_stream.simulation.measures import Timeline
from pool_stream.simulation.study import AGAINST, CONFIGURED, Study

Series = Sequence[float | None]

# Okabe and Ito's colours, which people with colour blindness can tell apart, and grey for the bound.
COLOURS = {
    CONFIGURED: "#0072b2",
    AGAINST: "#000000",
    "no-fairness": "#cc79a7",
    "no-remember": "#009e73",
    "fifo": "#d55e00",
    "view-tiers": "#e69f00",
    "fixed": "#009e73",
    "uplift-1.00": "#e69f00",
    "uplift-1.05": "#cc79a7",
    "adaptive": "#56b4e9",
    "clairvoyant": "#888888",
}
_ORDERS = (CONFIGURED, AGAINST, "no-fairness", "no-remember", "fifo", "view-tiers", "clairvoyant")
_PACINGS = (CONFIGURED, AGAINST, "fixed", "uplift-1.00", "uplift-1.05", "adaptive")
_LEGEND_COLUMNS = 4


def charts(study: Study) -> Iterator[Chart]:
    own = study.policies[CONFIGURED].measures.timeline

    def compared(title: str, names: Sequence[str], values: Callable[[Timeline], Series]) -> Chart:
        lines = {name: study.policies[name].measures.timeline for name in names if name in study.policies}
        if lines.get("adaptive") == own:  # the same line twice
            del lines["adaptive"]
        return _chart(title, own.at_s, {name: values(line) for name, line in lines.items()})

    if study.violating_views is not None:
        yield compared("Violating views prevented so far", _ORDERS, lambda line: line.views_prevented)
    if study.violations is not None:
        yield compared("Violations found so far", _ORDERS, lambda line: line.violations_found)
    yield compared("Idle while the pool had work, %", _PACINGS, lambda line: _scaled(line.idle, 100))
    yield compared("Median queue wait, minutes", _PACINGS, lambda line: _scaled(line.queue_wait_s, 1 / 60))
    yield compared("Backlog", _PACINGS, lambda line: line.backlog)
    yield compared("Items in the pool", (CONFIGURED, AGAINST), lambda line: line.pool_size)
    rates = [(after - before) / own.at_s[0] for before, after in pairwise([0, *own.recalled])] if own.at_s[0] else []
    yield _chart("Recalls a second", own.at_s, {CONFIGURED: rates}, legend=False)
    yield _chart("Reviewers on duty", own.at_s, {CONFIGURED: own.on_duty}, legend=False)


def _scaled(values: Series, factor: float) -> Series:
    return [None if value is None else value * factor for value in values]


def _chart(title: str, at_s: Sequence[float], lines: Mapping[str, Series], legend: bool = True) -> Chart:
    unit, unit_s = ("hours", 3600) if at_s[-1] >= 7200 else ("minutes", 60)
    highest = max((value for values in lines.values() for value in values if value), default=1)
    chart = pygal.XY(
        **settings([COLOURS[name] for name in lines]),
        show_dots=False,
        allow_interruptions=True,
        show_legend=legend,
        legend_at_bottom_columns=min(len(lines), _LEGEND_COLUMNS),
        margin_bottom=36 if len(lines) > _LEGEND_COLUMNS else 12,  # pygal leaves no room for a second row
        x_title=unit,
        xrange=(0, at_s[-1] / unit_s),
        range=(0, 1.05 * highest),
        x_value_formatter=lambda value: f"{value:g}",
    )
    for name, values in lines.items():
        chart.add(name, [(at / unit_s, value) for at, value in zip(at_s, values, strict=False)])
    return drawn(title, chart)
