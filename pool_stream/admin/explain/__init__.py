"""Where an item is, or what became of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import msgspec

from pool_stream.admin.explain import fate, holdings, standing, updates
from pool_stream.admin.explain.evidence import (
    Cancelled,
    DeadLettered,
    Dispatched,
    Dropped,
    Event,
    Evidence,
    HeldBack,
    Recalled,
    Reported,
    RulesText,
    Skipped,
    Updated,
)
from pool_stream.admin.explain.search import search
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.domain.errors import Refusal, UsageError
from pool_stream.domain.limits import MAX_ID_BYTES
from pool_stream.domain.phrases import listed
from pool_stream.domain.pool.state import Item
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.status import ORDER_NAMES
from pool_stream.domain.times import format_time
from pool_stream.kafka.positions import Position
from pool_stream.store.stores import Stores

_KINDS: dict[type[Event], str] = {
    Recalled: "recall",
    Updated: "update",
    Skipped: "skipped",
    HeldBack: "held_back",
    DeadLettered: "dead_letter",
    Dropped: "drop",
    Dispatched: "dispatch",
    Cancelled: "cancellation",
    Reported: "outcome",
}


def explain(
    config: Config, rules: PoolRules, item_id: str, position: Position, progress: Callable[[str], None]
) -> dict[str, Any]:
    """Plain JSON values, described in docs/commands.md."""
    _check_id(item_id)
    evidence = Evidence(rules.pool_id, item_id)
    with Stores(config) as stores:
        holdings.look(stores, rules, evidence)
    search(config, evidence, position, progress)
    updates.judge(rules, evidence)
    name, summary = fate.decide(rules, evidence, wall_clock())
    events = sorted((event for kind in _KINDS for event in evidence.all(kind)), key=lambda event: event.at)
    # A drop that was still in the outbox may be in its topic too.
    described = {repr(event): {"kind": _KINDS[type(event)]} | _timed(asdict(event)) for event in events}
    return {
        "pool_id": rules.pool_id,
        "item_id": item_id,
        "fate": name,
        "summary": summary,
        "waiting": _waiting(rules, evidence) if name == "waiting" else None,
        "remembered": _remembered(rules, evidence) if name == "evicted" else None,
        "events": list(described.values()),
        "rules_version": rules.version,
        "rules": _rules(rules, evidence) if events or name == "waiting" else {},
        "searched": [_timed(asdict(searched)) for searched in evidence.searched.values()],
        "notes": evidence.notes + _notes(rules, evidence, name),
    }


def _check_id(item_id: str) -> None:
    with suppress(UnicodeError):
        if 0 < len(item_id.encode()) <= MAX_ID_BYTES:
            return
    raise UsageError(f"An item id is 1 to {MAX_ID_BYTES} bytes of UTF-8. Give it as the recall spells it.")


def _timed(fields: dict[str, Any]) -> dict[str, Any]:
    times = [name for name, value in fields.items() if name.rpartition("_")[2] in ("at", "until") and value is not None]
    return fields | {name: format_time(fields[name]) for name in times}


def _waiting(rules: PoolRules, evidence: Evidence) -> dict[str, Any] | None:
    held = evidence.held
    if not held or not held.item:
        return None
    of_pool = {
        "rank": held.rank,
        "size": held.size,
        "cutoff_score": held.cutoff_score,
        "cutoff_order": ORDER_NAMES[held.cutoff.order] if held.cutoff else None,
        "store": held.store,
    }
    follows = held.item.follows
    why_back = {"reason": follows.reason, "previous_dispatch_id": follows.dispatch_id} if follows else {}
    return of_pool | _item(rules, held.item) | why_back


def _remembered(rules: PoolRules, evidence: Evidence) -> dict[str, Any] | None:
    held = evidence.held
    return _item(rules, held.remembered) if held and held.remembered else None


def _item(rules: PoolRules, item: Item) -> dict[str, Any]:
    names = ("score", "must_review", "labels", "first_recalled_at", "recalled_at")
    place = {"order": ORDER_NAMES[item.order], "crowded_by": standing.crowded_by(rules, item)}
    return _timed({name: getattr(item, name) for name in names}) | place


def _rules(rules: PoolRules, evidence: Evidence) -> dict[str, Any]:
    """By version, those in force at the item's events. None where the journal no longer has the text."""
    journaled = evidence.all(RulesText)
    versions: list[str | None] = []
    for recall in evidence.all(Recalled) if journaled else ():
        earlier = [one for one in journaled if one.at <= recall.written_at]
        versions.append((earlier[-1] if earlier else journaled[0]).version)
    versions += [one.rules_version for one in evidence.all(Dropped)]
    versions += [one.rules_version for one in evidence.all(Dispatched)]
    texts = {rules.version: rules.text} | {one.version: one.text for one in journaled}
    wanted = [version for version in versions if version] or [rules.version]
    return {version: msgspec.json.decode(texts.get(version, "null")) for version in wanted}


def _notes(rules: PoolRules, evidence: Evidence, fate_name: str) -> list[str]:
    notes = []
    if evidence.held and (item := evidence.held.item):
        try:
            score = rules.scorer(dict(item.labels))[0]
        except Refusal as refusal:
            notes.append(f"This file's rules can't score its labels: {refusal.message}.")
        else:
            if score != item.score:
                notes.append(f"This file's formula gives its labels {score:g}; `pool-stream rescore` applies that.")
    if fate_name != "unread" and (held_back := evidence.all(HeldBack)):
        places = listed(f"{one.record} at {one.position}" for one in held_back)
        notes.append(f"Behind an open transaction, unread, and counted only if committed: {places}.")
    refused = {letter.position for letter in evidence.all(DeadLettered)}
    if unreadable := [position for position in evidence.unreadable if position not in refused]:
        notes.append(f"These records mention the id, but can't be understood: {listed(unreadable)}.")
    if evidence.other_pools:
        notes.append(f"The same id was recalled for other pools: {listed(sorted(evidence.other_pools))}.")
    if evidence.left_out:
        notes.append(f"{evidence.left_out:,} earlier events are left out.")
    return notes
