"""`fairness` for one batch of changes: which items become crowded. `groups` has the rule.

It is decided on the way in. At dispatch it would be too late: a flood would have evicted all else.
"""

from hashlib import blake2b
from math import inf

import msgspec
from msgspec.structs import replace

from pool_stream.domain.limits import MAX_NAME_CHARS
from pool_stream.domain.pool import eviction, ranking
from pool_stream.domain.pool.accumulation import id_text
from pool_stream.domain.pool.groups import Seating
from pool_stream.domain.pool.state import NO_GROUP, Changes, Item, Known, Seat
from pool_stream.domain.rules import Fairness, PoolRules
from pool_stream.domain.wording import printable


def value_of(fairness: Fairness, item: Item) -> str:
    """Empty if it has none."""
    value = item.labels.get(fairness.by)
    if value is None or value == []:
        return ""
    text = id_text(value)
    return msgspec.json.encode(value).decode() if text is None else text


def group_of(rules: PoolRules, item: Item) -> str:
    """Empty if it is exempt. The id covers the rule too, so that a changed rule judges every item anew."""
    fairness = rules.fairness
    if fairness is None or item.must_review or item.follows or not (value := value_of(fairness, item)):
        return ""
    named = f"{fairness.limit}\n{fairness.window_ms}\n{fairness.by}\n{value}"
    return blake2b(named.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


class Crowding:
    """Has three steps, since the store must read more between them."""

    def __init__(self, rules: PoolRules, fairness: Fairness, known: Known, changes: Changes) -> None:
        self._rules = rules
        self._fairness = fairness
        self._known = known
        self._changes = changes
        self._seatings: dict[str, Seating] = {}
        self._contenders: list[Item] = []
        self._rescored: list[Item] = []  # that rank as usual, which only a better item can end
        self._losers: dict[str, str] = {}  # the group of each item that is left without a seat
        self._group_ids: list[str] = []

    def assign_groups(self) -> list[str]:
        """Gives the groups that the next step needs."""
        cutoff = self._known.cutoff
        to_beat = eviction.priorities_to_beat(cutoff)[ranking.REGULAR.name] if cutoff else -inf
        for item in filter(None, self._changes.items.values()):
            self._assign_group(item, to_beat)
        of_items = [item.group for item in (*self._rescored, *self._contenders)]
        self._group_ids = list(dict.fromkeys([*self._changes.seats_sent, *of_items]))
        return self._group_ids

    def assign_seats(self) -> list[str]:
        """Gives the ids of the items that are left without one, which the next step needs."""
        for group_id in self._group_ids:
            self._seatings[group_id] = Seating(self._fairness, self._known.groups.get(group_id, NO_GROUP))
        for group_id, seats in self._changes.seats_sent.items():
            for seat in seats:
                self._seatings[group_id].send(seat)
        for item in self._rescored:
            self._seatings[item.group].rescore(_seat_for(item))
        for item in self._contenders:
            self._losers.pop(item.item_id, None)
            if (loser := self._seatings[item.group].contest(_seat_for(item))) is not None:
                self._losers[loser] = item.group
        for group_id, seating in self._seatings.items():
            if (group := seating.group()) == self._known.groups.get(group_id):
                self._changes.groups_kept.append(group_id)
            else:
                self._changes.groups[group_id] = group
        return list(self._losers)

    def crowd_losers(self) -> None:
        changes = self._changes
        for item_id, group_id in self._losers.items():
            item = changes.item(self._known, item_id)
            if item is None or item.group != group_id:  # it has left the pool, or the group
                continue
            before = self._known.items.get(item_id) or self._known.evicted.get(item_id)
            changes.items[item_id] = replace(item, crowded=True)
            if not (before and before.crowded):
                changes.counts["crowded"] += 1
                changes.crowded_by.append(printable(value_of(self._fairness, item)[:MAX_NAME_CHARS]))
        ranking.rank(self._rules, changes.items.values())

    def _assign_group(self, item: Item, to_beat: float) -> None:
        held = self._known.items.get(item.item_id)
        # Most newcomers miss the cut in any case. Their groups would only push out those that matter.
        misses_cut = held is None and item.priority <= to_beat
        item.group = "" if misses_cut else group_of(self._rules, item)
        stays_in_group = held is not None and held.group == item.group
        if held and stays_in_group and held.score == item.score:
            return
        if item.group and stays_in_group and not item.crowded:
            self._rescored.append(item)
        elif item.group:
            self._contenders.append(item)
        item.crowded = False


def _seat_for(item: Item) -> Seat:
    return Seat(item.score, item.recalled_at, item.item_id)
