"""Which items a round sends, and to which queues. The worker and the simulator both do this:

1. The planner makes a `Plan`, which has each queue's room.
2. For each order in turn, `wanted` says how many of its best items to read, and `fits` which to pass over.
3. If a stalled queue is due a probe, the last `TAIL` items of each bounded order are read too.
4. With `audit`, the sample is drawn if the planner says so, and what is drawn is read.
5. `select` gives each of those a queue.

Must-review items have a rate of their own, whatever the backlog. The other orders share the
queues' room, and a later order gets only what the earlier ones leave. Drawn items have the first claim.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from pool_stream.domain.pacing.planner import Plan, Planner
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.auditing import Drawn
from pool_stream.domain.pool.ranking import MUST_REVIEW, Order
from pool_stream.domain.pool.state import TIMEOUT, Item

TAIL = 20

Heads = Mapping[Order, Sequence[Item]]  # the best of each order read so far, best first
_Routed = list[tuple[Item, str]]  # each item with its queue


@dataclass(frozen=True, slots=True)
class Selection:
    items: list[Item] = field(default_factory=list)  # the must-review ones first
    queue_ids: list[str] = field(default_factory=list)  # one for each item
    audits: dict[str, float] = field(default_factory=dict)  # the probability of each that was drawn, by id

    @property
    def must_review(self) -> int:
        return sum(item.must_review for item in self.items)


def wanted(order: Order, plan: Plan, heads: Heads) -> int:
    if order is MUST_REVIEW:
        return plan.must_review
    found = sum(len(items) for earlier, items in heads.items() if earlier is not MUST_REVIEW)
    return plan.regular - found


def holds_back(order: Order, *, is_all: bool) -> bool:
    """Whether later orders must wait. A store may read less than was wanted, and those left still come first."""
    return order is not MUST_REVIEW and not is_all


def fits(order: Order, plan: Plan, *, reads_back: bool = False) -> Callable[[Item], bool]:
    """Is asked of an order's items in turn. It passes over the retries that the other queues have no room for.

    Without that, a queue that is back at work would stand idle behind the items that timed out in it.
    While the pool `reads_back` it passes over all reopened items, which it may have put together only in part.
    """
    taken: Counter[str] = Counter()

    def has_room(item: Item) -> bool:
        if reads_back and item.follows:
            return False
        avoided = _avoided(item, plan)
        if avoided is None or order is MUST_REVIEW:
            return True
        taken[avoided] += 1
        return taken[avoided] <= sum(room for queue_id, room in plan.rooms.items() if queue_id != avoided)

    return has_room


def select(
    planner: Planner, plan: Plan, heads: Heads, tail: Sequence[Item] = (), drawn: Sequence[Drawn] = ()
) -> Selection:
    # One that has become must-review leaves with those.
    first = [one.item for one in drawn if not one.item.must_review]
    items, queue_ids = _route(planner, plan, heads.get(MUST_REVIEW, ()), chain(first, *heads.values()), tail)
    if not drawn:
        return Selection(items, queue_ids)
    sent = {item.item_id for item in items if not item.follows}
    return Selection(items, queue_ids, {item.item_id: chance for item, chance in drawn if item.item_id in sent})


def _route(
    planner: Planner, plan: Plan, urgent: Sequence[Item], others: Iterable[Item], tail: Sequence[Item]
) -> tuple[list[Item], list[str]]:
    candidates: dict[str, Item] = {}
    for item in chain(urgent, others):
        # An item that changed its order between two reads is in both.
        candidates.setdefault(item.item_id, item)
    probes = _probes(plan, tail, urgent)
    for item, _ in probes:
        candidates.pop(item.item_id, None)
    queue_ids = planner.route(plan, len(urgent), len(candidates) - len(urgent))
    items = list(candidates.values())[: len(queue_ids)]
    if not (probes or any(item.follows for item in items)):
        return items, queue_ids

    routed = _steered(plan, items[: len(urgent)], queue_ids[: len(urgent)], Counter(), needs_room=False)
    used = Counter(queue_id for _, queue_id in routed)
    routed += _steered(plan, items[len(urgent) :], queue_ids[len(urgent) :], used, needs_room=True)
    routed += probes
    return [item for item, _ in routed], [queue_id for _, queue_id in routed]


def _probes(plan: Plan, tail: Sequence[Item], urgent: Sequence[Item]) -> _Routed:
    """A probe is likely to be lost, so it gets the item that the pool values least, and never its best."""
    if not plan.probes:
        return []
    taken = {item.item_id for item in urgent}
    ranked = sorted({item.item_id: item for item in tail}.values(), key=ranking.key)
    spare = [item for item in reversed(ranked[1:]) if not item.follows and item.item_id not in taken]
    return list(zip(spare, plan.probes, strict=False))


def _avoided(item: Item, plan: Plan) -> str | None:
    """The queue in which a retry timed out, if there is another to go to."""
    follows = item.follows
    if follows and follows.reason == TIMEOUT and any(queue_id != follows.queue_id for queue_id in plan.working):
        return follows.queue_id
    return None


def _steered(plan: Plan, items: list[Item], dealt: list[str], used: Counter[str], *, needs_room: bool) -> _Routed:
    """A retry that was dealt the queue that it avoids trades places, or takes spare room, or else waits."""
    avoided = [_avoided(item, plan) for item in items]
    queue_ids: list[str | None] = list(dealt)
    used = used + Counter(dealt)
    for shunned in dict.fromkeys(filter(None, avoided)):
        stuck = [at for at, queue_id in enumerate(queue_ids) if queue_id == shunned == avoided[at]]
        partners = [at for at, queue_id in enumerate(queue_ids) if queue_id and shunned not in (queue_id, avoided[at])]
        for at in stuck:
            if partners:
                partner = partners.pop()
                queue_ids[at], queue_ids[partner] = queue_ids[partner], shunned
                continue
            spare = {name: plan.rooms[name] - used[name] for name in plan.working if name != shunned}
            roomiest = max(spare, key=spare.__getitem__)
            queue_ids[at] = roomiest if spare[roomiest] > 0 or not needs_room else None
            used[shunned] -= 1
            used[roomiest] += queue_ids[at] is not None
    return [(item, queue_id) for item, queue_id in zip(items, queue_ids, strict=True) if queue_id]
