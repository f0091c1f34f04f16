"""Sentences on what `fairness` and `remember` have done to an item. Each is empty if there is nothing to tell."""

from pool_stream.admin.explain.evidence import Dropped, Evidence, Held, Recalled
from pool_stream.domain.limits import MAX_NAME_CHARS
from pool_stream.domain.phrases import counted
from pool_stream.domain.pool import crowding, ranking
from pool_stream.domain.pool.state import Item
from pool_stream.domain.records.events import Labels
from pool_stream.domain.rules import Fairness, PoolRules
from pool_stream.domain.times import format_duration, format_time
from pool_stream.domain.wording import printable, shown


def crowded_by(rules: PoolRules, item: Item) -> str | None:
    """The value of `fairness.by`, if the item is crowded."""
    is_crowded = item.order == ranking.CROWDED.name
    return crowding.value_of(rules.fairness, item) if is_crowded and rules.fairness else None


def of_waiting(rules: PoolRules, evidence: Evidence, held: Held, item: Item) -> list[str]:
    return [_crowded(rules, held, item), _cutoff(held), _return(rules, evidence, item)]


def of_evicted(rules: PoolRules, evidence: Evidence, drop: Dropped, now: int) -> list[str]:
    held = evidence.held
    if held is None:
        return []
    return [_was_crowded(rules, evidence, held), _memory(rules, held, drop, now)]


def of_dispatched(rules: PoolRules, evidence: Evidence, at: int) -> list[str]:
    drop = _last_eviction(evidence, before=at) if rules.remember else None
    return [f"Before that, it had been {_evicted(drop)}, and came back."] if drop else []


def _crowded(rules: PoolRules, held: Held, item: Item) -> str:
    if item.order != ranking.CROWDED.name:
        return ""
    effect = "It is crowded, so it leaves only when nothing else waits, and is evicted first"
    if rules.fairness is None:
        return f"{effect}. This file has no fairness; `pool-stream rescore` applies that."
    return f"{effect}: {_flood(rules.fairness, held, crowding.value_of(rules.fairness, item))}."


def _was_crowded(rules: PoolRules, evidence: Evidence, held: Held) -> str:
    fairness = rules.fairness
    if fairness is None:
        return ""
    if held.remembered:
        value = crowded_by(rules, held.remembered)
        return "" if value is None else f"It was crowded: {_flood(fairness, held, value)}."
    # A drop does not say in which order its item was.
    labels: Labels = {name: value for one in evidence.all(Recalled) for name, value in one.labels.items()}
    value = crowding.value_of(fairness, Item(evidence.item_id, 0, False, 0, 0, 0, labels, b""))
    return f"It was probably crowded: {_flood(fairness, held, value)}." if _flood_size(held, value) else ""


def _flood(fairness: Fairness, held: Held, value: str) -> str:
    window = format_duration(fairness.window_ms)
    cause = f"{fairness.by} {shown(value)} went past the limit of {counted(fairness.limit, 'item')} in {window}"
    size = _flood_size(held, value)
    return f"{cause}, and has had {size:,} crowded" if size else cause


def _flood_size(held: Held, value: str) -> int:
    return held.floods.get(printable(value[:MAX_NAME_CHARS]), 0)


def _cutoff(held: Held) -> str:
    if held.cutoff is None or (held.item and held.item.must_review):
        return ""
    among = "" if held.cutoff.order == ranking.REGULAR.name else f" among its {held.cutoff.order} items"
    return f"The pool is full or has lately evicted, with a cut-off of {held.cutoff_score:g}{among}."


def _return(rules: PoolRules, evidence: Evidence, item: Item) -> str:
    drop = _last_eviction(evidence) if rules.remember else None
    if drop is None:
        return ""
    if item.first_recalled_at <= drop.recalled_at:
        return f"It was {_evicted(drop)}, and came back with its labels."
    return f"It was {_evicted(drop)}, and was no longer remembered when it was recalled again, so it began anew."


def _memory(rules: PoolRules, held: Held, drop: Dropped, now: int) -> str:
    if not rules.remember:
        return ""
    if now > drop.recalled_at + rules.max_age_ms:
        return "It is past max_age, so it is no longer remembered."
    if item := held.remembered:
        return (
            f"The pool remembers it, with score {item.score:g}. "
            "A later recall or update brings it back if it then makes the cut."
        )
    if not held.is_sure:
        return ""
    if held.has_withdrawal:
        return "It is not remembered, and it has been withdrawn."
    latest = counted(rules.remember, "evicted item")
    return (
        f"It has been forgotten since, as the pool remembers only the latest {latest}. "
        "An update can't bring it back, and a recall would begin anew."
    )


def _last_eviction(evidence: Evidence, before: float = float("inf")) -> Dropped | None:
    return next((one for one in reversed(evidence.all(Dropped)) if one.reason == "evicted" and one.at <= before), None)


def _evicted(drop: Dropped) -> str:
    score = "" if drop.score is None else f" with score {drop.score:g}"
    return f"evicted at {format_time(drop.at)}{score}"
