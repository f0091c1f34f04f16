"""An item's story as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from pool_stream.cli.display import console, score, short_json, table, text

Fields = Mapping[str, Any]

_RULES_SHOWN = (
    *("score", "must_review", "labels", "on_reentry", "accumulate", "fairness"),
    *("capacity", "remember", "max_age", "dedup_ttl"),
    *("violating_verdicts", "retry_timeouts", "review_again"),
    *("half_life", "audit", "paused"),
)
_EFFECTS = {"unmatched": "not applied", "refused": "not applied", "unknown": "perhaps applied"}


def show(answer: Fields) -> None:
    output = console()
    output.print(text(f"{answer['item_id']} in {answer['pool_id']}: {answer['fate'].replace('_', ' ')}", "bold"))
    output.print(text(answer["summary"]))
    if item := answer["waiting"] or answer["remembered"]:
        output.print(text(f"Its labels: {short_json(item['labels'])}"))
    for note in answer["notes"]:
        output.print(text(note, "yellow"))
    if answer["events"]:
        _section(output, table(("time", "event", ""), ((one["at"], *_event(one)) for one in answer["events"])))
    for version, rules in answer["rules"].items():
        title = f"rules {version}" + " (current)" * (version == answer["rules_version"])
        _section(output, table((title, ""), _rules(rules)))
    _section(output, table(("searched", ">records", "back to"), map(_searched, answer["searched"])))


def _section(output: Console, content: Text) -> None:
    output.print()
    output.print(content)


def _event(event: Fields) -> tuple[str, str]:
    match event:
        case {"kind": "skipped"}:
            return "skipped", f"at {event['position']}, by `when`"
        case {"kind": "recall", "action": "delete"}:
            return "delete", f"at {event['position']}"
        case {"kind": "recall", "withdraw": True}:
            return "withdrawal", f"at {event['position']}"
        case {"kind": "recall"}:
            return "recall", f"{short_json(event['labels'])} at {event['position']}"
        case {"kind": "update"}:
            effect = ": ".join(filter(None, (_EFFECTS.get(event["effect"], event["effect"]), event["why"])))
            return "update", f"{short_json(event['labels'])} at {event['position']}, {effect}"
        case {"kind": "held_back"}:
            return "held back", f"{event['record']} at {event['position']}, perhaps not committed"
        case {"kind": "drop"}:
            return event["reason"], f"score {score(event['score'])}, recalled {event['recalled_at']}"
        case {"kind": "dispatch"}:
            urgency = ", must-review" * bool(event["must_review"])
            after = f", after {event['previous_dispatch_id']}" if event["previous_dispatch_id"] else ""
            again = f"{after} ({event['reason']})" if event["reason"] else ""
            return (
                "dispatched",
                f"to {event['queue_id']}, score {score(event['score'])}{urgency}, id {event['dispatch_id']}{again}",
            )
        case {"kind": "cancellation"}:
            return "cancelled", f"in {event['queue_id']}, id {event['dispatch_id']} ({event['reason']})"
        case {"kind": "outcome"}:
            verdict = "" if event["verdict"] is None else f"verdict {short_json(event['verdict'])} "
            return "closed" if event["closed"] else "reviewed", f"{verdict}at {event['position']}"
        case _:
            return "dead letter", f"{event['error_code']} at {event['position']}: {event['error']}"


def _rules(rules: Fields | None) -> Iterator[tuple[str, str]]:
    if rules is None:
        yield "The journal no longer has their text.", ""
        return
    for name in _RULES_SHOWN:
        value = rules.get(name)
        if value is not None and value is not False:
            yield name, value if isinstance(value, str) else short_json(value)


def _searched(topic: Fields) -> tuple[str, str, str]:
    reach = "its beginning" if topic["complete"] else topic["oldest_at"] or "-"
    return topic["topic"], f"{topic['records']:,}", reach
