"""What a second recall does to an item that is still held."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from pool_stream.domain.errors import Refusal
from pool_stream.domain.events import Recall
from pool_stream.domain.limits import MAX_ITEM_BYTES, MAX_LABELS
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.state import Item

SURELY_SMALL_BYTES = MAX_ITEM_BYTES // 8  # of a record: JSON can grow when written again (1e15), but not this much
_PAYLOAD = "\0payload"  # its name in `Item.set_at`


def reenter(rules: PoolRules, held: Item, recall: Recall) -> Item:
    """Raises Refusal if the result can't be scored or is too large; the held item then stays as it was."""
    item = _merge(rules, held, recall) if rules.on_reentry == "merge" else _choose(rules, held, recall)
    item.first_recalled_at = min(held.first_recalled_at, recall.recalled_at)
    item.recalled_at = max(held.recalled_at, recall.recalled_at)
    item.must_review = item.must_review or held.must_review
    if item.labels is not recall.labels or item.payload is not recall.payload or len(recall.value) > SURELY_SMALL_BYTES:
        check_size(item)
    return item


def check_size(item: Item) -> None:
    """An item that outgrew a Kafka record would fail every round that picked it."""
    if len(item.labels) > MAX_LABELS:
        raise Refusal("too_large", f"the item would have {len(item.labels)} labels; the limit is {MAX_LABELS}")
    size = len(msgspec.json.encode(item.labels)) + len(item.payload)
    if size > MAX_ITEM_BYTES:
        raise Refusal(
            "too_large", f"the item's labels and payload would take {size} bytes; the limit is {MAX_ITEM_BYTES}"
        )


def _choose(rules: PoolRules, held: Item, recall: Recall) -> Item:
    score, must_review = recall.scored or rules.scorer(recall.labels)
    is_latest = recall.recalled_at >= held.recalled_at
    wins = is_latest if rules.on_reentry == "replace" or score == held.score else score > held.score
    if not wins:
        return replace(held, must_review=must_review, payload=held.payload or recall.payload)
    payload = recall.payload or held.payload
    return replace(held, score=score, must_review=must_review, labels=recall.labels, payload=payload, set_at=None)


def _merge(rules: PoolRules, held: Item, recall: Recall) -> Item:
    at = recall.recalled_at
    if at >= held.recalled_at and recall.labels.keys() >= held.labels.keys() and (recall.payload or not held.payload):
        # The usual case: it covers all that was stored.
        score, must_review = recall.scored or rules.scorer(recall.labels)
        return replace(
            held, score=score, must_review=must_review, labels=recall.labels, payload=recall.payload, set_at=None
        )

    parts, offered = dict(held.labels), dict(recall.labels)
    if held.payload:
        parts[_PAYLOAD] = held.payload
    if recall.payload:
        offered[_PAYLOAD] = recall.payload
    set_at = dict.fromkeys(parts, held.recalled_at) | (held.set_at or {})
    for name, value in offered.items():
        if at >= set_at.get(name, 0):
            parts[name], set_at[name] = value, at
    payload = parts.pop(_PAYLOAD) if held.payload or recall.payload else b""

    score, must_review = rules.scorer(parts)
    if at < held.recalled_at:
        # Had it come in order, it might have made the item must-review for good.
        with suppress(Refusal):
            must_review = must_review or (recall.scored or rules.scorer(recall.labels))[1]
    latest = max(at, held.recalled_at)
    older = {name: time for name, time in set_at.items() if time < latest}
    return replace(held, score=score, must_review=must_review, labels=parts, payload=payload, set_at=older or None)
