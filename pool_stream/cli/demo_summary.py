"""The demo's last words: what became of the items, and of what each source sent; what review found and missed."""

from rich.console import Console

from pool_stream.cli import display, results
from pool_stream.demo.tally import Tally
from pool_stream.demo.traffic import CLASSIFIER, DELETIONS, REPORTS, SPAMMER, VIEWS
from pool_stream.learning import findings_view
from pool_stream.learning.findings import Findings


def summarise(console: Console, tally: Tally, findings: Findings) -> None:
    notes = {fate: f"mean score {mean:,.1f}, spam aside" for fate, mean in tally.mean_scores.items()}
    console.print(f"\nCounted from the topics: {tally.recalls:,} recalls of {tally.items:,} items\n")
    rows = ((fate, f"{count:,}", notes.get(fate, "")) for fate, count in tally.fates.items())
    console.print(display.table(("fate", ">items", ""), rows))
    console.print()
    console.print(display.table(("source", "what happened"), _stories(tally)))
    queues = ", ".join(f"{queue_id} {count:,}" for queue_id, count in tally.dispatches.items()) or "none"
    console.print(f"\nDispatches: {queues}. Reviewed so far: {tally.outcomes:,}.")
    console.print(f"Evicted, and brought back by later evidence: {tally.came_back:,}.")
    console.print(f"Recalls dropped as duplicates of a dispatch: {tally.duplicates:,}.")
    console.print(f"Dispatched twice: {tally.dispatched_twice:,}. Unaccounted for: {tally.vanished:,}.", style="bold")
    console.print("\nWhat `pool-stream report video` says\n", style="bold")
    by_kind = (table for table in findings_view.tables(findings) if table.title == findings_view.BY_KIND)
    results.print_result(findings_view.summary(findings), findings.notes, by_kind)
    console.print(f"\nThe demo made the videos up, so it knows how many violations were missed: {tally.missed:,}.")
    console.print("\nThe servers and their data are gone. For your own topics: pool-stream init")


def _stories(tally: Tally) -> list[tuple[str, str]]:
    def dispatched(source: str, verb: str) -> str:
        fates = tally.fates_by_source[source]
        if not fates:
            return "sent nothing in this time"
        share = fates["dispatched"] / fates.total()
        return f"{verb} {fates.total():,} videos, of which {fates['dispatched']:,} were dispatched ({share:.1%})"

    deleted = tally.fates_by_source[DELETIONS]
    withdrawn = deleted["withdrawn"]
    return [
        (CLASSIFIER, dispatched(CLASSIFIER, "flagged")),
        (REPORTS, dispatched(REPORTS, "named")),
        (VIEWS, f"sent {tally.updates:,} totals, {tally.updates_of_unflagged:,} of them for unflagged videos;"),
        ("", f"{tally.unflagged_entered:,} of those videos entered the pool"),
        (DELETIONS, f"named {deleted.total() + tally.deletions_of_unflagged:,} videos: {withdrawn:,} were withdrawn,"),
        ("", f"{deleted.total() - withdrawn:,} had left the pool, and {tally.deletions_of_unflagged:,} were unflagged"),
        (SPAMMER, dispatched(SPAMMER, "posted")),
    ]
