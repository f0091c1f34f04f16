"""A study as tables of plain text, for the terminal and for the report alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from pool_stream.domain.times import format_duration
from pool_stream.domain.wording import printable
from pool_stream.presentation.tables import Table, score, seconds, share
from pool_stream.simulation.difference import Difference, OneSided
from pool_stream.simulation.measures import Band, Measures
from pool_stream.simulation.study import AGAINST, CONFIGURED, Study
from pool_stream.simulation.world import BANDS

_EVIDENCE = {  # a count's heading, and what the caption says of it
    "updates_applied": ("Updates applied", ""),
    "updates_unmatched": ("Updates unmatched", "An unmatched update's item was sent, forgotten or never recalled."),
    "returned": ("Came back", "An item that came back had been evicted and remembered."),
    "evicted_forgotten": ("Forgotten", ""),
    "audited": ("Audited", "An audited item was drawn at random from those that the pool let go."),
    "crowded": ("Crowded", "A crowded item leaves only when nothing else waits."),
}
_AFTER_DISPATCH = {
    "timed_out": ("Timed out", ""),
    "retried": ("Retried", ""),
    "timed_out_unreviewed": ("Never reviewed", "Never reviewed counts the items that timed out and stayed unreviewed."),
    "timed_out_violations": ("Violating, of those", ""),
    "reviewed_again": ("Reviewed again", "Modelled reviewers are never wrong, so a second review shows only its cost."),
    "cancelled": ("Cancelled", ""),
}


def summary(study: Study) -> str:
    known = "" if study.violations is None else f", {study.violations:,} of them violating"
    known += f" and {study.spam:,} spam" if study.spam else ""
    updates = f", and {study.updates:,} updates" if study.updates else ""
    return printable(
        f"Pool {study.pool_id}, {study.source}, seed {study.seed}: {study.recalls:,} recalls of {study.items:,} items"
        f"{known}{updates}, over {format_duration(study.duration_s * 1000)}."
    )


def tables(study: Study) -> Iterator[Table]:
    yield _results(study)
    if _used(study, ("retried", "reviewed_again", "cancelled")):
        yield from _counts(study, "After the dispatch", _AFTER_DISPATCH)
    if study.difference:
        yield from _differences(study.difference)
    ranking = "Items are ranked by the highest score that the configured formula gives them."
    ranking += " Spam is left out." if study.spam else ""
    yield _by_band(study, "Reviewed, by score", lambda band: share(band.reviewed, band.items), ranking)
    waiting = "From an item's first recall until a reviewer opens it."
    yield _by_band(study, "Median wait, by score", lambda band: seconds(band.wait_p50_s), waiting)
    if any(result.measures.counts["evicted"] for result in study.policies.values()):
        yield _by_band(study, "Evicted, by score", lambda band: f"{band.evicted:,}")
    yield from _counts(study, "Evidence and floods", _EVIDENCE)
    settings = [[name, printable(result.setting)] for name, result in study.policies.items()]
    tuned = (
        "A baseline with several settings is shown at its best."
        if study.policies.keys() - {CONFIGURED, AGAINST}
        else ""
    )
    yield Table("Settings", ["Policy", "Order and pacing"], settings, 2, tuned)


def _results(study: Study) -> Table:
    columns: dict[str, Callable[[Measures], str]] = {}
    if study.violating_views is not None:
        columns["Views prevented"] = lambda m: share(m.views_prevented, study.violating_views)
    if study.violations is None:
        columns["Mean score"] = lambda m: score(m.mean_score)
    else:
        columns["Violations found"] = lambda m: f"{m.violations_found:,}"
    if study.spam:
        columns["Spam reviewed"] = lambda m: f"{m.spam_reviewed:,}"
    columns |= {
        "Reviewed": lambda m: f"{m.reviewed:,}",
        "Idle": lambda m: share(m.idle),
        "Queue wait p95": lambda m: seconds(m.queue_wait_p95_s),
        "Largest backlog": lambda m: f"{m.backlog_max:,}",
    }
    rows = [[name, *(cell(result.measures) for cell in columns.values())] for name, result in study.policies.items()]
    caption = "Idle is the share of reviewers' time without an item while the pool had one."
    if study.violating_views is not None:
        caption += f" Unreviewed, the violating items would get {study.violating_views:,} more views."
    if study.violations is None:
        caption += " The mean score is that of the reviewed items, by the configured formula."
    return Table("Results", ["Policy", *columns], rows, caption=caption)


def _counts(study: Study, title: str, columns: Mapping[str, tuple[str, str]]) -> Iterator[Table]:
    """Only the columns that apply."""
    if used := _used(study, columns):
        counts = {name: result.measures.counts for name, result in study.policies.items()}
        rows = [[name, *(f"{of_policy[count]:,}" for count in used)] for name, of_policy in counts.items()]
        header = ["Policy", *(columns[count][0] for count in used)]
        yield Table(title, header, rows, caption=" ".join(filter(None, (columns[count][1] for count in used))))


def _used(study: Study, counts: Iterable[str]) -> list[str]:
    return [count for count in counts if any(result.measures.counts.get(count) for result in study.policies.values())]


def _by_band(study: Study, title: str, cell: Callable[[Band], str], caption: str = "") -> Table:
    rows = [[name, *map(cell, result.measures.bands)] for name, result in study.policies.items()]
    return Table(title, ["Policy", *map(str.capitalize, BANDS)], rows, caption=caption)


def _differences(difference: Difference) -> Iterator[Table]:
    rows = [[change.configured, change.against, f"{change.items:,}"] for change in difference.changes]
    caption = f"Both sent the same {difference.sent_by_both:,} items. 'held' is still in the pool at the end."
    yield Table("Items with another fate", ["Configured", "Against", "Items"], rows or [["none", "", "0"]], 2, caption)
    for name, other, side in (
        (CONFIGURED, AGAINST, difference.only_configured),
        (AGAINST, CONFIGURED, difference.only_against),
    ):
        if side.items:
            yield _one_sided(name, other, side)


def _one_sided(name: str, other: str, side: OneSided) -> Table:
    truths = {None: "unknown", True: "yes", False: "no"}
    rows = [
        [printable(e.item_id), e.other_fate, truths[e.violating], score(e.score), score(e.against_score)]
        for e in side.examples
    ]
    violating = "" if side.violations is None else f", {side.violations:,} of them violating"
    header = ["Item", f"Under '{other}'", "Violating", "Configured score", "Against score"]
    return Table(f"Sent only by '{name}'", header, rows, 3, f"The highest scores of {side.items:,} items{violating}.")
