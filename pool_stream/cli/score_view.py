"""What `score` prints: a line for each record that an event becomes, and then the sums."""

import sys
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from pool_stream.cli import display
from pool_stream.cli.common import print_json
from pool_stream.domain.phrases import counted
from pool_stream.domain.pool.summary import Summary
from pool_stream.domain.pool.trial import Tried
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.events import RECALL, WITHDRAW, Outcome, Recall
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import printable
from pool_stream.files.checks import Checked

_NO_RECORD = {"pool_id": None, "item_id": None, "score": None}


class Listing:
    def __init__(self, *, as_json: bool, only_summary: bool) -> None:
        self.summary = Summary()
        self._as_json = as_json
        self._only_summary = only_summary

    def add_row(self, checked: Checked) -> None:
        line = checked.row.line
        results = checked.results
        self.summary.add(f"line {line}", results)
        if self._only_summary:
            return
        if not self._as_json:
            for cells in [_cells(result, f"line {line}: ") for result in results] or [_skipped(f": line {line}")]:
                _print_cells(cells)
            return
        for result in results:
            print_json(_as_object(result) | {"line": line} if result.refusal else _as_object(result))
        if not results:
            print_json(_NO_RECORD | {"skipped": True, "line": line})

    def add_event(self, position: str, results: list[Tried]) -> None:
        self.summary.add(position, results)
        if self._only_summary:
            return
        if not self._as_json:
            for cells in [[*_cells(result), *_content(result)] for result in results] or [_skipped()]:
                _print_cells([position, *cells])
            return
        for fields in [_as_object(one) | _details(one) for one in results] or [_NO_RECORD | {"skipped": True}]:
            print_json({"position": position} | fields)

    def sum_up(self, decoder: TopicDecoder) -> None:
        """Beside the events it goes to standard error, so that standard output has only one kind of line."""
        self.summary.add_matches(decoder.tally)
        if self._only_summary and self._as_json:
            print_json(self.summary)
        else:
            console = display.console(stderr=not self._only_summary)
            for index, part in enumerate(_parts(self.summary)):
                if index or not self._only_summary:
                    console.print()
                console.print(part)
        for warning in self.summary.warnings:
            display.warn(warning)


def _print_cells(cells: list[str]) -> None:
    sys.stdout.write("\t".join(map(printable, cells)) + "\n")


def _skipped(place: str = "") -> list[str]:
    return ["-", "-", f"skipped{place}"]


def _cells(tried: Tried, place: str = "") -> list[str]:
    event = tried.event
    ids = [event.pool_id, event.item_id] if event else ["-", "-"]
    if tried.refusal:
        return [*ids, f"refused: {place}{tried.refusal.message}"]
    if isinstance(event, Outcome):
        return [*ids, _status(event)]
    assert event
    if tried.score is None:
        return [*ids, "withdrawal" if event.action == WITHDRAW else event.action]
    return [*ids, repr(tried.score), *["must_review"] * tried.must_review, *[event.action] * (event.action != RECALL)]


def _content(tried: Tried) -> list[str]:
    event = tried.event
    if isinstance(event, Outcome):
        content = {"verdict": event.verdict, "dispatch_id": event.dispatch_id}
    elif event and not event.withdraw:
        content = event.labels
    else:
        return []
    return [display.short_json(content)]


def _as_object(tried: Tried) -> dict[str, Any]:
    event = tried.event
    fields: dict[str, Any] = {"pool_id": event.pool_id, "item_id": event.item_id} if event else dict(_NO_RECORD)
    fields["score"] = tried.score
    if tried.refusal:
        return fields | {"error_code": tried.refusal.code, "error": tried.refusal.message}
    if isinstance(event, Outcome):
        return fields | {"status": _status(event), "verdict": event.verdict, "dispatch_id": event.dispatch_id}
    if event and event.action != RECALL:
        fields["action"] = event.action
    if tried.score is not None:
        fields["must_review"] = tried.must_review
    return fields


def _details(tried: Tried) -> dict[str, Any]:
    match tried.event:
        case Recall() as recall:
            return {"labels": recall.labels, "recalled_at": format_time(recall.recalled_at)}
        case Outcome() as outcome:
            return {"reviewed_at": format_time(outcome.reviewed_at)}
    return {}


def _status(outcome: Outcome) -> str:
    return "closed" if outcome.closed else "reviewed"


def _parts(summary: Summary) -> Iterator[Text]:
    fates = f"{summary.taken:,} taken, {summary.skipped:,} skipped, {summary.refused:,} refused"
    yield display.text(f"{counted(summary.events, 'event')}: {fates}.")
    if summary.pools:
        yield display.table(("pool", ">records"), ((name, f"{count:,}") for name, count in summary.pools.items()))
    if summary.causes:
        rows = (
            (one.error_code, one.pool_id or "-", f"{one.count:,}", f"{one.first}: {one.error}")
            for one in summary.causes
        )
        yield display.table(("refused as", "by pool", ">count", "the first"), rows)
    for number, entry in enumerate(summary.entries, 1):
        condition = f", when {entry.when}," if entry.when else ""
        lines = [display.text(f"Entry {number}{condition} applied to {counted(entry.taken, 'event')}.")]
        if entry.matches:
            found = ((one.target, one.text, f"{one.found:,}", f"{one.tried:,}") for one in entry.matches)
            lines.append(display.table(("for", "path or query", ">matched", ">of"), found))
        if entry.when or entry.matches:
            yield Text("\n").join(lines)
