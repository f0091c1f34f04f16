"""What a second recall, an update or a new formula does to an item that is held or remembered.

The cost of a re-entry must follow the size of the record, not of the item: one large item may be updated very often.
"""

from contextlib import suppress

from msgspec.structs import replace

from pool_stream.domain.errors import Refusal
from pool_stream.domain.formula.labels import fits
from pool_stream.domain.pool import accumulation, ranking
from pool_stream.domain.pool.sizes import SURELY_SMALL_BYTES, LabelSizes
from pool_stream.domain.pool.state import Item, Stamp, flagged, stamp_of
from pool_stream.domain.records.events import UPDATE, Labels, Recall
from pool_stream.domain.rules import PoolRules


def reenter(rules: PoolRules, held: Item, record: Recall, sizes: LabelSizes) -> Item:
    """Raises Refusal if the result can't be scored or is too large; the held item then stays as it was."""
    stamp = stamp_of(record)
    before = held.stamp
    latest = stamp if stamp > before else before
    is_recall = record.action != UPDATE
    try:
        if not is_recall:
            item = _with_labels(rules, held, record, stamp, latest=before)
        elif rules.on_reentry != "merge":
            item = _choose(rules, held, record, is_latest=stamp == latest)
        elif stamp == latest and not rules.accumulate and _covers(record, stamp, held):  # the usual case
            item = _overwritten(held, rules.score_of(record), record.labels, record.payload)
        else:
            item = _merge(rules, held, record, stamp, latest)
    except Refusal:
        # A value that was stored before its label's type changed is no fault of this record.
        fitting = {name: value for name, value in held.labels.items() if fits(value, rules.labels.get(name))}
        if len(fitting) == len(held.labels):
            raise
        return reenter(rules, replace(held, labels=fitting), record, sizes)

    if item.must_review:
        item.flagged_by = flagged(held.flagged_by, rules.must_review_id)
    elif held.must_review:
        item.must_review = True
    if is_recall:
        item.follows = None  # after `dedup_ttl` it begins a new stay; before, `reopening` decides anew
        item.recalled_at, item.written_at, item.source, item.epoch, item.offset = latest
        if record.recalled_at < held.first_recalled_at:
            item.first_recalled_at = record.recalled_at
        if record.written_at < held.first_written_at:
            item.first_written_at = record.written_at

    is_the_record_alone = item.labels is record.labels and item.payload is record.payload
    if not is_the_record_alone or len(record.value) > SURELY_SMALL_BYTES:
        sizes.check(held, item, record.labels)
    return item


def rescored(rules: PoolRules, held: Item) -> Item:
    """It is must-review if the present rule has ever held for it, even on labels that a later recall replaced."""
    score, holds_now = rules.scorer(dict(held.labels))
    flagged_by = flagged(held.flagged_by, rules.must_review_id) if holds_now else held.flagged_by
    must_review = rules.must_review_id in flagged_by
    if held.must_review and not flagged_by and rules.must_review:
        # Redis format 1 did not name the rule. Only an item with a single recall surely has the labels that it held on.
        must_review = held.first_recalled_at < held.recalled_at
    item = replace(held, score=score, must_review=must_review, flagged_by=flagged_by)
    ranking.rank(rules, [item])
    return item


def _choose(rules: PoolRules, held: Item, recall: Recall, *, is_latest: bool) -> Item:
    score, must_review = rules.score_of(recall)
    wins = is_latest if rules.on_reentry == "replace" or score == held.score else score > held.score
    if not wins:
        return replace(held, must_review=must_review, payload=held.payload or recall.payload)
    return _overwritten(held, (score, must_review), recall.labels, recall.payload or held.payload)


def _overwritten(held: Item, scored: tuple[float, bool], labels: Labels, payload: bytes) -> Item:
    score, must_review = scored
    return replace(
        held, score=score, must_review=must_review, labels=labels, payload=payload, set_at=None, payload_at=None
    )


def _merge(rules: PoolRules, held: Item, recall: Recall, stamp: Stamp, latest: Stamp) -> Item:
    """Each label, and the payload, comes from the latest record that has it."""
    item = _with_labels(rules, held, recall, stamp, latest)
    item.payload, item.payload_at = _merge_payload(held, recall, stamp, latest)
    if stamp != latest:
        # Had it come in order, it might have made the item must-review for good.
        with suppress(Refusal):  # alone, its labels need not be enough for the formulas
            item.must_review = item.must_review or rules.score_of(recall)[1]
    return item


def _covers(recall: Recall, stamp: Stamp, held: Item) -> bool:
    """Whether nothing of what was stored would be left."""
    if not recall.labels.keys() >= held.labels.keys() or (held.payload and not recall.payload):
        return False
    return not held.set_at or max(held.set_at.values()) <= stamp


def _with_labels(rules: PoolRules, held: Item, record: Recall, stamp: Stamp, latest: Stamp) -> Item:
    """`latest` is the stamp that the item will have."""
    labels, set_at = _merge_labels(held, record, stamp, latest)
    tallies = None
    if rules.accumulate:
        values, tallies = accumulation.combined(rules, held, record)
        labels.update(values)
    score, must_review = rules.scorer(labels)
    return replace(held, score=score, must_review=must_review, labels=labels, set_at=set_at, tallies=tallies)


def _merge_labels(held: Item, record: Recall, stamp: Stamp, latest: Stamp) -> tuple[Labels, dict[str, Stamp] | None]:
    before = held.stamp
    set_at = held.set_at or {}
    newer = {
        name: value
        for name, value in record.labels.items()
        if name not in held.labels or stamp >= set_at.get(name, before)
    }
    left_behind = held.labels if latest != before else ()
    set_at = dict.fromkeys(left_behind, before) | set_at | dict.fromkeys(newer, stamp)
    if stamp == latest:
        for name in newer:
            del set_at[name]
    return held.labels | newer, set_at or None


def _merge_payload(held: Item, recall: Recall, stamp: Stamp, latest: Stamp) -> tuple[bytes, Stamp | None]:
    payload = held.payload
    at = held.payload_at or held.stamp
    if recall.payload and (not payload or stamp >= at):
        payload = recall.payload
        at = stamp
    return payload, at if payload and at != latest else None
