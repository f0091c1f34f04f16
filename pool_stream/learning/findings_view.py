"""Findings in sentences, tables and charts, for a reader who knows review work and no statistics."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil

import pygal

from pool_stream.domain.phrases import counted
from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.pool.state import SCORE_ROSE, TIMEOUT
from pool_stream.domain.times import format_duration
from pool_stream.domain.wording import printable
from pool_stream.learning.findings import ENOUGH_REVIEWS, Findings, Row
from pool_stream.learning.ledger import MUST_REVIEW, RANKED
from pool_stream.learning.misses import Missed
from pool_stream.presentation import page
from pool_stream.presentation.charts import Chart, drawn, settings
from pool_stream.presentation.tables import Table, seconds, share

BY_KIND = "By why it was sent"
_KINDS = {
    RANKED: "by score",
    MUST_REVIEW: "must-review",
    AUDIT: "audit sample",
    TIMEOUT: "retries",
    SCORE_ROSE: "second looks",
}
_FOUND = "#0072b2"
_PALE = "#b8cfe0"
_MISSED = "#d55e00"
_PALE_MISSED = "#f0c4a4"
_TIME_LABELS = 6


def render(findings: Findings) -> str:
    title = f"What review found and missed in {printable(findings.pool_id)}"
    return page.render(title, summary(findings), findings.notes, tables(findings), charts(findings))


def summary(findings: Findings) -> list[str]:
    first = findings.first_dispatched_at
    last = findings.last_dispatched_at
    when = f", from {_minute(first)} to {_minute(last)} UTC" if first and last else ""
    found = f"Pool {printable(findings.pool_id)}{when}: {counted(findings.reviewed, 'review')}"
    if findings.precision is None or findings.violations is None:
        return [f"{found}."]
    sentences = [f"{found} found {counted(findings.violations, 'violation')} ({share(findings.precision)})."]
    if findings.reviewed < ENOUGH_REVIEWS:
        sentences[0] += " That is too few reviews to tell much."
    if findings.missed:
        sentences.append(_missed(findings.missed))
    if not (findings.evicted or findings.expired or findings.missed):
        sentences.append("No item was evicted or expired, so more reviews would only find the same ones sooner.")
    elif more := findings.more_reviews:
        rough = " That rests on too few verdicts to plan by." if more.is_rough else ""
        sentences.append(
            f"10% more reviews ({more.reviews:,}) would find about {more.estimate:,.0f} more "
            f"({more.low:,.0f} to {more.high:,.0f}), if they did as well as the lowest-scoring tenth.{rough}"
        )
    return sentences


def tables(findings: Findings) -> Iterator[Table]:
    counts = (findings.dispatched, findings.reviewed, findings.closed, findings.unanswered)
    yield Table(
        "What happened",
        ["Sent", "Reviewed", "Closed unreviewed", "No outcome", "Evicted", "Expired"],
        [[f"{count:,}" for count in (*counts, findings.evicted, findings.expired)]],
        text_columns=0,
        caption="Evicted and expired items were not sent. Each drop counts, also one that a restore repeats.",
    )
    if findings.missed:
        yield _sample(findings.missed)
    yield from _precisions(BY_KIND, "Why", findings.by_kind, _KINDS)
    yield from _precisions("By score", "Score", findings.by_score)
    yield from _precisions("By queue", "Queue", findings.by_queue)
    yield from _precisions("By rules version", "Version", findings.by_rules_version)
    yield from _precisions(f"By {printable(findings.label or '')}", "Value", findings.by_label)
    if findings.reviewed:
        times = {"must-review": findings.must_review_time_to_action_s, "all others": findings.time_to_action_s}
        rows = [[name, seconds(one.p50), seconds(one.p95)] for name, one in times.items() if one.p50 is not None]
        yield Table("From first flag to verdict", ["Items", "Half within", "95% within"], rows)
        verdicts = [[verdict, f"{count:,}"] for verdict, count in findings.verdicts.items()]
        yield Table("Verdicts", ["Verdict", "Reviews"], verdicts)


def charts(findings: Findings) -> Iterator[Chart]:
    if missed := findings.missed:
        chart = pygal.Bar(**settings([_FOUND, _MISSED]), show_legend=False, print_values=False)
        chart.x_labels = ["found", "missed, at least", "missed, estimate", "missed, at most"]
        values = [missed.found, missed.low, missed.estimate, missed.high]
        colours = [_FOUND, _PALE_MISSED, _MISSED, _PALE_MISSED]
        chart.add("", [{"value": round(value), "color": colour} for value, colour in zip(values, colours, strict=True)])
        caption = f"By the ranking, {_span(missed)}. The pale bars are the ends of the 95% interval."
        yield drawn("Violations found and missed", chart, caption)
    if findings.by_score:
        bands = findings.by_score[::-1]
        chart = pygal.Bar(**settings([_FOUND]), show_legend=False, x_title="score, from")
        chart.x_labels = [row.name.partition(" to ")[0] for row in bands]
        chart.add("", [{"value": 100 * row.precision, "color": _PALE if row.is_rough else _FOUND} for row in bands])
        pale = " A pale bar rests on too few verdicts." if any(row.is_rough for row in bands) else ""
        caption = f"Rising bars show a score that points to violations. Weighing views flattens them.{pale}"
        yield drawn("Share of reviews that found a violation, %", chart, caption)
    if len(findings.timeline) > 1:
        yield _over_time(findings)


def _missed(missed: Missed) -> str:
    found = missed.found
    sentence = (
        f"About {missed.estimate:,.0f} violations were missed (with 95% confidence, {missed.low:,.0f} to "
        f"{missed.high:,.0f}), among some {missed.items:,} flagged items that the pool let go {_span(missed)}."
    )
    if missed.is_rough:
        return (
            f"{sentence} That rests on too few verdicts, as the audit's {missed.sample:,} reviews found "
            f"{missed.sample_violations:,}: trust the range, and not the figure."
        )
    if found:
        sentence += f" So the ranking caught about {found / (found + missed.estimate):.0%} of the flagged violations."
    return sentence


def _span(missed: Missed) -> str:
    return f"from {_minute(missed.since)} to {_minute(missed.until)} UTC"


def _sample(missed: Missed) -> Table:
    rows = {
        "Reviewed, of those let go for the first time": missed.sample,
        "Violating, of those": missed.sample_violations,
        "With no review, and taken to be like those": missed.unanswered,
        "Let go or sent before, and so not counted": missed.repeats,
        "Violations that came back and were found, and so taken off": missed.found_later,
    }
    return Table(
        "The audit sample",
        ["Items", "Count"],
        [[name, f"{count:,}"] for name, count in rows.items()],
        caption=(
            f"It is a random sample of what was evicted or expired {_span(missed)}. "
            "It can't see content that nothing flagged."
        ),
    )


def _precisions(title: str, name: str, rows: Sequence[Row], names: Mapping[str, str] | None = None) -> Iterator[Table]:
    if not rows:
        return
    cells = [
        [
            printable((names or {}).get(row.name, row.name)),
            f"{row.reviewed:,}",
            f"{row.violations:,}",
            share(row.precision) + "*" * row.is_rough,
            f"{row.low:.0%} to {row.high:.0%}",
        ]
        for row in rows
    ]
    caption = f"* Too few verdicts: under {ENOUGH_REVIEWS}." if any(row.is_rough for row in rows) else ""
    yield Table(title, [name, "Reviewed", "Violations", "Precision", "Likely range"], cells, caption=caption)


def _over_time(findings: Findings) -> Chart:
    line = findings.timeline
    chart = pygal.StackedBar(**settings([_FOUND, _PALE]), legend_at_bottom_columns=2, x_title="sent at, UTC")
    labels = [_time_label(one.at, findings.stretch_s) for one in line]
    every = ceil(len(line) / _TIME_LABELS)
    chart.x_labels = ["" if index % every else label for index, label in enumerate(labels)]
    chart.add("violations", [one.violations for one in line])
    chart.add("other reviews", [one.reviewed - one.violations for one in line])
    return drawn(f"Reviews in each {format_duration(findings.stretch_s * 1000)}", chart)


def _time_label(time: str, stretch_s: int) -> str:
    """Only the part that tells neighbouring bars apart."""
    if stretch_s < 60:
        return time[11:19]  # 12:30:05
    if stretch_s < 86_400:
        return _minute(time)[5:]  # 03-01 12:30
    return time[:10]  # 2026-03-01


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
