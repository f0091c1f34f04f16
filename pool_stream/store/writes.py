"""Turns a decision into the request of `write.lua`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pool_stream.domain.state import NO_MARK, Changes, Item, Known
from pool_stream.store import codec


def drop_hopeless(changes: Changes, known: Known, cutoff: float) -> None:
    """Drops the newcomers that a full shard would evict at once, so that their bodies never travel."""
    items, held = changes.items, known.items
    hopeless = [
        item
        for item in items.values()
        if item and item.score <= cutoff and not item.must_review and item.item_id not in held
    ]
    # Each held item that leaves the ranks, or sinks to the cut-off, may let one of them in after all.
    openings = sum(1 for item_id in held if item_id in items and _sinks(items[item_id], cutoff))
    if openings:
        hopeless.sort(key=Item.rank)
        del hopeless[:openings]
    for item in hopeless:
        del items[item.item_id]
    changes.drops += [(item.item_id, "evicted", item.score, item.recalled_at, False) for item in hopeless]
    changes.counts["evicted"] += len(hopeless)


def _sinks(item: Item | None, cutoff: float) -> bool:
    return item is None or item.must_review or item.score <= cutoff


def describe(changes: Changes, known: Known, fields: Mapping[str, bytes]) -> dict[str, Any]:
    orders: defaultdict[str, dict[str, list[Any]]] = defaultdict(lambda: {"remove": [], "add": []})
    items_set: list[bytes] = []
    items_deleted: list[bytes] = []
    held, place_of, encode_item = known.items, codec.place_of, codec.encode_item
    added = (orders["regular"]["add"], orders["must"]["add"])
    for item_id, item in changes.items.items():
        field = fields[item_id]
        if item_id in held:
            old = held[item_id]
            orders[codec.order_of(old)]["remove"] += (old.score, place_of(old) + field)
        if item:
            place = place_of(item)
            items_set += (field, encode_item(item, place))
            added[item.must_review].extend((item.score, place + field))
        else:
            items_deleted.append(field)

    marks_set: list[bytes] = []
    latest_until = latest_expiry = 0
    for item_id, mark in changes.marks.items():
        field = fields[item_id]
        marks_set += (field, codec.encode_mark(mark))
        latest_until = max(latest_until, mark.until)
        for sent in known.marks.get(item_id, NO_MARK).open():
            orders[f"backlog:{sent.queue_id}"]["remove"] += (sent.expires_at, codec.backlog_member(field, sent))
        for sent in mark.open():
            orders[f"backlog:{sent.queue_id}"]["add"] += (sent.expires_at, codec.backlog_member(field, sent))
            latest_expiry = max(latest_expiry, sent.expires_at)

    request = {
        "fields": list(dict.fromkeys([*items_set[::2], *items_deleted, *marks_set[::2]])),
        "items": {"set": items_set, "delete": items_deleted},
        "marks": {"set": marks_set, "delete": []},
        "orders": {name: change for name, change in orders.items() if change["remove"] or change["add"]},
        "counts": {name: amount for name, amount in changes.counts.items() if amount},
        "latest_until": latest_until,
        "latest_expiry": latest_expiry,
    }
    if changes.observations:
        request["observations"] = codec.to_msgpack(changes.observations)
    return request
