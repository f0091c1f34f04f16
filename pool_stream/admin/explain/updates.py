"""Whether each of an item's updates took effect.

Nothing records that. It follows from where the item was at the time, and from the labels that it had afterwards.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from pool_stream.admin.explain.evidence import DeadLettered, Dispatched, Dropped, Evidence, Recalled, Updated
from pool_stream.domain.errors import Refusal
from pool_stream.domain.formula.labels import coerce, kind_of
from pool_stream.domain.pool.state import Item
from pool_stream.domain.records.events import RECALL
from pool_stream.domain.rules import PoolRules

_Verdict = tuple[str, str]  # the effect, and why

_APPLIED = "applied", ""
_SUPERSEDED = "superseded", "a later record has these labels too"
_UNKNOWN = "unknown", "neither the pool nor a dispatch shows the item's labels after it"


class _Exit(NamedTuple):
    at: int
    how: str
    until: int = 0  # recalls from before this time do not bring it back


def judge(rules: PoolRules, evidence: Evidence) -> None:
    """Sets each update's `effect` and `why`."""
    story = _Story(rules, evidence)
    for update in evidence.all(Updated):
        update.effect, update.why = story.verdict(update)


class _Story:
    def __init__(self, rules: PoolRules, evidence: Evidence) -> None:
        held = evidence.held
        self._rules = rules
        self._item = (held.item or held.remembered or (held.kept and held.kept.item)) if held else None
        self._refused = {one.position for one in evidence.all(DeadLettered) if one.is_certain}
        self._recalls = [
            one for one in evidence.all(Recalled) if one.action == RECALL and one.position not in self._refused
        ]
        self._updates = [
            one for one in evidence.all(Updated) if one.effect != "unread" and one.position not in self._refused
        ]
        self._dispatches = evidence.all(Dispatched)
        self._exits = _exits(rules, evidence)
        self._saw_all = all(topic.complete for topic in evidence.searched.values()) and not evidence.left_out

    def verdict(self, update: Updated) -> _Verdict:
        if update.position in self._refused:
            return "refused", "it became a dead letter"
        if self._item and _has_labels_of(self._item, update):
            return _APPLIED
        if update.effect == "unread":  # only now, since a replay has yet to read what the pool has read before
            return "unread", "the pool has not read that far"
        if cause := self._why_absent(update):
            return "unmatched", cause
        if dispatch := next((one for one in self._dispatches if one.at >= update.written_at), None):
            return self._by_dispatch(update, dispatch)
        if self._item is None or self._item.first_written_at > update.written_at:
            return _UNKNOWN
        if self._is_superseded(update):
            return _SUPERSEDED
        return "unmatched", "the item lacks its labels, as when an update is read before the recall"

    def _why_absent(self, update: Updated) -> str | None:
        """Why the pool can't have known the item when the update was written."""
        recalls = [one for one in self._recalls if one.written_at <= update.written_at]
        if not recalls and self._saw_all:
            return "no recall had come"
        left = max((one for one in self._exits if one.at <= update.written_at), default=None)
        if left and not any(one.written_at >= left.at and one.at >= left.until for one in recalls):
            return f"the item had been {left.how}"
        return None

    def _by_dispatch(self, update: Updated, dispatch: Dispatched) -> _Verdict:
        # An accumulated label has no one record's value.
        own = {name: value for name, value in update.labels.items() if name not in self._rules.accumulate}
        sent = dispatch.labels
        if own and sent and all(sent.get(name) == self._typed(name, value) for name, value in own.items()):
            return _APPLIED
        if self._is_superseded(update, before=dispatch.at):
            return _SUPERSEDED
        if own and sent is not None:
            return "unmatched", "the item's dispatch lacks its labels"
        return "unknown", "the item's dispatch does not tell"

    def _is_superseded(self, update: Updated, before: float = float("inf")) -> bool:
        records: list[Recalled | Updated] = [*self._recalls, *self._updates]
        later = [one for one in records if one is not update and one.at >= update.at and one.written_at <= before]
        return update.labels.keys() <= {name for one in later for name in one.labels}

    def _typed(self, name: str, value: Any) -> Any:
        with suppress(Refusal):  # the label's type may have been another then
            if value is not None and (kind := kind_of(self._rules.labels.get(name))):
                return coerce(name, value, kind)
        return value


def _exits(rules: PoolRules, evidence: Evidence) -> list[_Exit]:
    """Each time that the item left, so that no update could reach it."""
    final = [] if rules.reopens else evidence.all(Dispatched)  # updates still reach an item that may be sent again
    exits = [_Exit(one.at, "dispatched", one.covers_until(rules)) for one in final]
    final_reasons = ("withdrawn", "expired") if rules.remember else ("withdrawn", "expired", "evicted")
    return exits + [_Exit(one.at, one.reason) for one in evidence.all(Dropped) if one.reason in final_reasons]


def _has_labels_of(item: Item, update: Updated) -> bool:
    """An item knows which record set each label that is not from its latest recall."""
    offset = int(update.position.rpartition(":")[2])
    stamps = (item.set_at or {}).values()
    return (update.at, update.written_at, offset) in {(at, written_at, last) for at, written_at, *_, last in stamps}
