"""Where retries go, and which item a stalled queue gets as its probe."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_stream.domain.pacing.planner import Planner
from pool_stream.domain.pool import ranking, selection
from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.records.events import Observation
from pool_stream.domain.rules import PacingRules, QueueRules
from tests.support.pools import T0, dispatch, following, recall

TIMEOUT_MS = 3000
NOW = T0 + TIMEOUT_MS


def pool_with(fresh=(), timed_out_in=(), rooms=None, paused="", urgent=False):
    """Retries rank first, and are named after their queue. A queue's room is its `max_backlog`."""
    rooms = rooms or {"a": 10, "b": 10}
    queues = {name: QueueRules(name, max_backlog=room, paused=name in paused) for name, room in rooms.items()}
    pacing = PacingRules("fixed", rate=1000, review_timeout_ms=TIMEOUT_MS)
    pool = MemoryPool(replace(following(), queues=queues, pacing=pacing))
    for number, queue_id in enumerate(timed_out_in):
        pool.admit([recall(f"{queue_id}{number}", 1000 - number, urgent=urgent)], T0)
        pool.settle([dispatch(pool.top(1, T0)[0], T0, queue_id=queue_id, follows=True)], T0)
    pool.time_out(NOW)
    pool.admit([recall(risk, risk) for risk in fresh], NOW)
    return pool


def one_round(pool, stalled="", backlogs=None, planner=None, now=NOW):
    planner = planner or Planner(pool.rules)
    planner.observe([Observation(queue_id, "timeout", T0, NOW, NOW) for queue_id in stalled], now)
    plan = planner.plan(now, backlogs or {})
    heads = {}
    for order in ranking.ORDERS:
        heads[order] = pool.peek(order, selection.wanted(order, plan, heads), now, selection.fits(order, plan))
    selected = selection.select(planner, plan, heads, pool.tail(now))
    planner.committed(plan, selected.queue_ids, selected.must_review)
    return {item.item_id: queue_id for item, queue_id in zip(selected.items, selected.queue_ids, strict=True)}


@pytest.mark.parametrize("urgent", [False, True])
def test_retries_go_to_the_other_queue(urgent):
    assert one_round(pool_with(timed_out_in="aaab", urgent=urgent)) == {"a0": "b", "a1": "b", "a2": "b", "b3": "a"}


@pytest.mark.parametrize("other", [{"paused": "b"}, {"rooms": {"a": 10}}])
def test_with_no_other_queue_a_retry_goes_to_the_same(other):
    assert one_round(pool_with(timed_out_in="a", **other)) == {"a0": "a"}


def test_a_pool_that_reads_back_sends_only_new_items():
    pool = pool_with(fresh=[1], timed_out_in="a")
    fits = selection.fits(ranking.REGULAR, Planner(pool.rules).plan(NOW, {}), reads_back=True)
    assert [item.item_id for item in pool.peek(ranking.REGULAR, 5, NOW, fits)] == ["1"]


def test_a_stalled_queue_is_no_other_queue():
    assert one_round(pool_with(timed_out_in="aa"), stalled="b") == {"a0": "a", "a1": "a"}


def test_retries_wait_for_room_in_the_other_queue_and_do_not_leave_their_own_idle():
    pool = pool_with(fresh=[3, 2, 1], timed_out_in="aaaaa", rooms={"a": 2, "b": 1})
    assert one_round(pool) == {"a0": "b", "3": "a", "2": "a"}


@given(
    timed_out_in=st.text("abc", max_size=12),
    fresh=st.integers(0, 12),
    backlogs=st.fixed_dictionaries(dict.fromkeys("abc", st.integers(0, 4))),
)
def test_no_queue_gets_its_own_retry_or_too_much_and_none_is_left_short(timed_out_in, fresh, backlogs):
    pool = pool_with(range(fresh), timed_out_in, dict.fromkeys("abc", 4))
    sent = one_round(pool, backlogs=backlogs)
    assert not [item_id for item_id, queue_id in sent.items() if item_id[0] == queue_id]
    room_left = {queue_id: 4 - backlogs[queue_id] - Counter(sent.values())[queue_id] for queue_id in "abc"}
    assert min(room_left.values()) >= 0
    for item_id in pool.items.keys() - sent.keys():
        assert not any(room for queue_id, room in room_left.items() if queue_id != item_id[0])


@pytest.mark.parametrize(
    ("fresh", "backlog", "sent"),
    [
        (range(50), 10, {"0": "a"}),
        (range(50), 8, {"49": "b", "48": "b", "0": "a"}),
        ([1, 2], 0, {"2": "b", "1": "a"}),
        ([1], 0, {"1": "b"}),
        ([1], 10, {}),
    ],
)
def test_a_probe_gets_the_worst_item_and_never_the_best(fresh, backlog, sent):
    assert one_round(pool_with(fresh), stalled="a", backlogs={"b": backlog}) == sent


def test_a_queue_gets_one_probe_in_each_review_timeout():
    pool = pool_with(range(50))
    planner = Planner(pool.rules)
    rounds = [one_round(pool, "a", {"b": 10}, planner, NOW + ms) for ms in (0, TIMEOUT_MS - 1, TIMEOUT_MS)]
    assert list(map(len, rounds)) == [1, 0, 1]


def test_with_no_queue_at_work_a_probe_gets_the_best():
    assert one_round(pool_with(range(50), rooms={"a": 10}), stalled="a") == {"49": "a"}


@pytest.mark.parametrize(("kind", "is_stalled"), [("closed", True), ("reviewed", False)])
def test_only_a_review_ends_a_stall(kind, is_stalled):
    pool = pool_with(range(50))
    planner = Planner(pool.rules)
    one_round(pool, "a", planner=planner)
    planner.observe([Observation("a", kind, T0, NOW + 1, NOW + 1)], NOW + 1)
    resumed = Planner(pool.rules, planner.dump())
    resumed.plan(NOW + 2, {})
    assert resumed.report().queues["a"].stalled is is_stalled
