from collections import Counter
from dataclasses import replace

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_stream.domain.pacing.planner import LIMITS, Planner
from pool_stream.domain.records.events import Observation
from pool_stream.domain.rules import HOUR_MS, PacingRules, PoolRules, QueueRules

T0 = 1_800_000_000_000
ONE = {"a": QueueRules("a")}
TWO = {"a": QueueRules("a", weight=3), "b": QueueRules("b")}


def rules(queues=ONE, on_full_queue="spill", paused=False, **pacing):
    return PoolRules("p", None, queues, pacing=PacingRules(**pacing), on_full_queue=on_full_queue, paused=paused)


def go(planner, now, backlogs=None, must_review=0, regular=10**9):
    """One round, on a pool that holds this many items of each kind."""
    plan = planner.plan(now, backlogs or {})
    must_review = min(must_review, plan.must_review)
    queue_ids = planner.route(plan, must_review, min(regular, plan.regular))
    planner.committed(plan, queue_ids, must_review)
    return queue_ids


def seen(kind, at, queue_id="a"):
    return Observation(queue_id, kind, at - 30_000, at, at)


def stall(planner, now, queue_id="a"):
    planner.observe([seen("timeout", now, queue_id)], now)


@pytest.mark.parametrize("policy", ["adaptive", "uplift"])
def test_a_cold_queue_is_topped_up_to_min_backlog(policy):
    assert go(Planner(rules(policy=policy)), T0, {"a": 4}) == ["a"] * 6


def test_uplift_sends_the_estimate_times_uplift_times_interval():
    planner, due, sent = Planner(rules(policy="uplift", uplift=1.05, interval_ms=500)), 0, 0
    for now in range(T0, T0 + 600_000, 500):
        planner.observe([seen("reviewed", now), seen("closed", now)], now)
        sent += len(go(planner, now, {"a": 100}))
        due += planner.report().queues["a"].throughput * 1.05 * 0.5
        assert sent == int(due)
    assert planner.report().queues["a"].throughput == pytest.approx(2, rel=0.01)


def test_fixed_sends_its_rate_for_the_whole_pool_and_tops_nothing_up():
    planner = Planner(rules(TWO, policy="fixed", rate=0.4))
    rounds = [go(planner, T0 + 1000 * second) for second in range(100)]
    assert max(map(len, rounds)) == 1
    assert Counter(queue for one in rounds for queue in one) == {"a": 30, "b": 10}


def test_early_and_late_rounds_keep_the_rate_but_an_outage_earns_no_burst():
    planner = Planner(rules(policy="fixed", rate=10))
    assert [len(go(planner, T0 + at)) for at in (0, 0, 100, 1600, HOUR_MS)] == [10, 0, 1, 15, 20]


def test_an_aborted_round_changes_no_share_and_saves_up_little():
    planner = Planner(rules(TWO, policy="fixed", rate=4))
    for second in range(50):
        plan = planner.plan(T0 + 1000 * second, {})
        before = planner.dump()
        assert planner.route(plan, 0, plan.regular) == planner.route(plan, 0, plan.regular)
        assert planner.dump() == before
    assert Counter(go(planner, T0 + 50_000)) == {"a": 7, "b": 2}


@pytest.mark.parametrize("policy", ["adaptive", "uplift", "fixed"])
def test_dispatch_goes_on_when_the_clock_steps_back(policy):
    planner = Planner(rules(policy=policy, rate=2))
    for now in [*range(T0, T0 + 300_000, 1000), *range(T0 - HOUR_MS, T0 - HOUR_MS + 300_000, 1000)]:
        planner.observe([seen("reviewed", now)] * 2, now)
        sent = go(planner, now, {"a": 100})
    assert sent
    assert planner.report().queues["a"].throughput == pytest.approx(2, rel=0.03)


def test_a_stalled_queue_gets_one_probe_per_timeout_until_a_review_comes():
    planner = Planner(rules())
    go(planner, T0)
    stall(planner, T0 + 2 * HOUR_MS)
    assert [len(go(planner, T0 + hours * HOUR_MS)) for hours in range(2, 8)] == [1, 0, 1, 0, 1, 0]
    assert planner.report().limited_by == "stalled"
    planner.observe([seen("closed", now := T0 + 7 * HOUR_MS)], now)
    assert go(planner, now + 500) == []
    planner.observe([seen("reviewed", now)], now + 500)
    assert len(go(planner, now + 1000)) >= 10
    assert planner.report().queues["a"].last_outcome_at == now


def test_an_old_outcome_that_is_read_late_ends_no_stall():
    planner = Planner(rules())
    stall(planner, T0)
    planner.observe([seen("reviewed", T0 - HOUR_MS)], T0)
    go(planner, T0)
    assert planner.report().queues["a"].stalled


def test_a_lost_outcome_among_others_is_no_stall():
    planner = Planner(rules())
    planner.observe([seen("reviewed", T0), seen("timeout", T0 + 500)], T0 + 1000)
    assert len(go(planner, T0 + 1000)) == 10


def test_a_paused_pool_sends_nothing_and_its_outcomes_still_count():
    planner = Planner(rules(paused=True))
    planner.observe([seen("reviewed", T0)], T0)
    assert go(planner, T0, must_review=5) == []
    assert planner.report().limited_by == "paused"
    assert planner.report().queues["a"].throughput > 0


@pytest.mark.parametrize("on_full_queue", ["spill", "hold"])
def test_a_paused_queue_gets_nothing_and_holds_nothing_up(on_full_queue):
    planner = Planner(rules(TWO | {"a": QueueRules("a", paused=True)}, on_full_queue))
    assert go(planner, T0, must_review=2) == ["b"] * 10


@pytest.mark.parametrize(("on_full_queue", "sent", "limit"), [("spill", 100, "pacing"), ("hold", 3, "hold")])
def test_a_full_queue_spills_or_holds(on_full_queue, sent, limit):
    planner = Planner(rules(TWO, on_full_queue, policy="fixed", rate=10))
    assert [q for second in range(10) for q in go(planner, T0 + 1000 * second, {"b": 1000})] == ["a"] * sent
    assert (planner.report().limited_by, planner.report().queues["b"].limited_by) == (limit, "max_backlog")


def test_a_queue_that_was_full_gets_its_share_again_and_no_more():
    planner = Planner(rules(TWO, policy="fixed", rate=40))
    for second in range(100):
        go(planner, T0 + 1000 * second, {"b": 1000})
    assert Counter(go(planner, T0 + 100_000)) == {"a": 30, "b": 10}


def test_an_empty_pool_is_limited_by_supply():
    planner = Planner(rules())
    go(planner, T0, regular=0)
    assert planner.report().limited_by == "supply"


def test_must_review_items_pass_a_full_backlog_at_their_own_rate():
    planner = Planner(rules(must_review_rate=2.5))
    assert [len(go(planner, T0 + 1000 * s, {"a": 1000}, must_review=99)) for s in range(4)] == [2, 3, 2, 3]


def test_a_slow_must_review_rate_is_kept_and_lets_a_lone_item_go_at_once():
    planner = Planner(rules(must_review_rate=0.1))
    for second in range(25):
        go(planner, T0 + 1000 * second, regular=0)
    sent = [len(go(planner, T0 + 1000 * second, must_review=9, regular=0)) for second in range(25, 124)]
    assert (sent[0], sum(sent)) == (1, 10)


def test_must_review_items_use_up_room():
    assert len(go(Planner(rules()), T0, must_review=4)) == 10


def test_must_review_items_avoid_a_stalled_queue_while_there_is_another():
    planner = Planner(rules(TWO))
    stall(planner, T0, "a")
    assert go(planner, T0, must_review=4, regular=0) == ["b"] * 4
    stall(planner, T0, "b")
    assert len(go(planner, T0 + 1000, must_review=4, regular=0)) == 4


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), max_size=100), st.sampled_from(["spill", "hold"]))
def test_shares_hold_across_both_kinds_of_item(rounds, on_full_queue):
    planner, sent = Planner(rules(TWO, on_full_queue)), Counter()
    for second, (must_review, regular) in enumerate(rounds):
        sent.update(go(planner, T0 + 1000 * second, {}, must_review, regular))
        assert abs(sent["b"] - sent.total() / 4) < 1


def test_a_reload_keeps_what_is_known_of_the_queues_that_stay():
    planner = Planner(rules(TWO))
    planner.observe([seen("reviewed", T0), seen("reviewed", T0, "unknown")], T0)
    plan = planner.plan(T0, {})
    queue_ids = planner.route(plan, 0, plan.regular)
    planner.set_rules(rules({"a": QueueRules("a"), "c": QueueRules("c")}, policy="uplift"))
    planner.committed(plan, queue_ids, 0)
    for one in (planner, Planner(rules({"a": QueueRules("a"), "c": QueueRules("c")}), planner.dump())):
        assert {name: queue.last_outcome_at for name, queue in one.report().queues.items()} == {"a": T0, "c": None}


@pytest.mark.parametrize("change", [{"format": -1}, {"pacers": {"a": "nonsense"}}])
def test_a_dump_that_can_not_be_read_is_a_cold_start(change):
    planner = Planner(rules())
    stall(planner, T0)
    assert len(go(Planner(rules(), planner.dump() | change), T0)) == 10


@given(
    st.sampled_from(["adaptive", "uplift", "fixed"]),
    st.sampled_from(["spill", "hold"]),
    st.randoms(use_true_random=True),
)
def test_whatever_happens_the_cap_holds_and_a_restored_planner_does_the_same(policy, on_full_queue, random):
    queues = {name: replace(queue, max_backlog=random.choice([5, 300])) for name, queue in TWO.items()}
    pool = rules(queues, on_full_queue, policy=policy, rate=50, smoothing_ms=random.choice([0, 30_000]))
    planner, now = Planner(pool), T0
    for _ in range(40):
        saved = msgpack.packb(planner.dump())
        assert len(saved) < 4000
        restored = Planner(pool, msgpack.unpackb(saved))
        now += random.choice([1000, 1000, 1000, 0, -500, 40_000, -HOUR_MS, 9 * HOUR_MS])
        times = [now + random.choice([0, -1, -900, -90_000, -9 * HOUR_MS, HOUR_MS]) for _ in range(9)]
        observations = [
            Observation(random.choice("ab"), random.choice(["reviewed", "closed", "timeout"]), *random.sample(times, 3))
            for _ in range(random.choice([0, 1, 30]))
        ]
        backlogs = {name: random.choice([0, 4, 299, 400]) for name in queues}
        must_review, regular = random.choice([0, 0, 3]), random.choice([0, 2, 10**6])
        results = []
        for one in (planner, restored):
            one.observe(observations, now)
            results.append((go(one, now, backlogs, must_review, regular), one.report()))
        assert results[0] == results[1]
        queue_ids, report = results[0]
        assert report.limited_by in LIMITS
        for name in set(queue_ids[must_review:]):
            assert backlogs[name] + queue_ids.count(name) <= queues[name].max_backlog
