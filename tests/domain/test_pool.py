"""The contract's rules, by example, on the in-memory pool. tests/store holds Redis to the same behaviour."""

import itertools
import random

import msgspec
import pytest

from pool_stream.domain.formula.compiler import compile_scorer
from pool_stream.domain.limits import MAX_CLOCK_LEAD_MS, MAX_ITEM_BYTES, MAX_LABELS
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.pool.state import Drop, Item, until
from pool_stream.domain.rules import PoolRules
from tests.support.pools import T0, dispatch, outcome, recall, rules, withdrawal


def pool_with(*recalls, now=T0, **settings):
    pool = MemoryPool(rules(**settings))
    for one in recalls:
        pool.admit([one], now)
    return pool


def order(pool, now=T0):
    return [item.item_id for item in pool.top(99, now)]


def reasons(changes):
    return [(drop.item_id, drop.reason) for drop in changes.drops]


def sent(pool, item_id, now=T0, **settings):
    line = dispatch(pool.items[item_id], now, **settings)
    pool.settle([line], now)
    return line


def test_higher_scores_leave_first_and_ties_first_in_first_out():
    pool = pool_with(recall("b", 1), recall("a", 1), recall("top", 2), recall("c", 1), recall("b", 1))
    assert order(pool) == ["top", "b", "a", "c"]


def test_the_lowest_is_evicted_and_among_equals_the_latest():
    pool = pool_with(recall("a", 1), recall("b", 1), capacity=2)
    assert pool.cutoff == ("regular", 1)
    assert reasons(pool.admit([recall("c", 1)], T0)) == [("c", "evicted")]
    assert reasons(pool.admit([recall("d", 2)], T0)) == [("b", "evicted")]


def test_must_review_items_go_first_take_no_room_and_never_expire():
    pool = pool_with(recall("a", 9), recall("m", 0, urgent=True), recall("m", 0, urgent=False), capacity=1)
    assert order(pool) == ["m", "a"]
    assert reasons(pool.sweep(T0 + 10**9)) == [("a", "expired")]
    assert order(pool, T0 + 10**9) == ["m"]


def test_age_counts_from_the_latest_recall_and_an_old_item_is_never_offered():
    pool = pool_with(recall("old"), recall("renewed"), recall("renewed", at=T0 + 5))
    assert order(pool, T0 + 10_000) == ["old", "renewed"]
    assert order(pool, T0 + 10_001) == ["renewed"]
    assert reasons(pool.admit([recall("stale", 9)], T0 + 10_001)) == [("stale", "expired")]


@pytest.mark.parametrize("arrival", list(itertools.permutations(range(3))))
def test_merge_takes_the_latest_value_of_each_part_in_any_order_of_arrival(arrival):
    recalls = [
        recall("x", 1, at=T0 - 30, payload=b"1", boost=1, urgent=True),
        recall("x", 2, at=T0 - 20, payload=b"2", urgent=False),
        recall("x", at=T0 - 10, other="y"),
    ]
    item = pool_with(*(recalls[index] for index in arrival)).items["x"]
    assert item.labels == {"risk": 2, "boost": 1, "urgent": False, "other": "y"}
    assert (item.score, item.payload, item.must_review) == (3, b"2", True)
    assert (item.first_recalled_at, item.recalled_at) == (T0 - 30, T0 - 10)


@pytest.mark.parametrize(
    ("policy", "second", "labels", "payload"),
    [
        ("merge", recall("x", 1), {"risk": 1, "boost": 1}, b"0"),
        ("merge", recall("x", boost=None), {"risk": 5, "boost": None}, b"0"),
        ("replace", recall("x", 1), {"risk": 1}, b"0"),
        ("replace", recall("x", 9, at=T0 - 1, payload=b"1"), {"risk": 5, "boost": 1}, b"0"),
        ("max", recall("x", 1, at=T0 + 1, payload=b"1"), {"risk": 5, "boost": 1}, b"0"),
        ("max", recall("x", 9, at=T0 - 1, payload=b"1"), {"risk": 9}, b"1"),
    ],
)
def test_reentry(policy, second, labels, payload):
    pool = pool_with(recall("x", 5, payload=b"0", boost=1), second, on_reentry=policy)
    (item,) = pool.items.values()
    assert (item.labels, item.payload, item.recalled_at) == (labels, payload, max(T0, second.recalled_at))
    assert item.score == labels["risk"] + (labels.get("boost") or 0)


def test_a_partial_recall_is_scored_with_what_is_stored():
    pool = pool_with(recall("x", 6, boost=2), recall("x", 8), score="risk / boost")
    assert pool.items["x"].score == 4


@pytest.mark.parametrize(
    ("second", "code"),
    [
        (recall("x", "high"), "wrong_type"),
        (recall("x", other="y" * 300_000), "too_large"),
        (recall("x", **{f"label{number}": 1 for number in range(MAX_LABELS)}), "too_large"),
    ],
)
def test_a_refused_reentry_leaves_the_item_as_it_was(second, code):
    pool = pool_with(recall("x", 1, payload=b"1" * 300_000))
    assert [refusal.code for _, refusal in pool.admit([second], T0).refused] == [code]
    assert pool.items["x"].labels == {"risk": 1}


def test_a_duplicate_is_judged_by_its_own_time_not_by_when_it_is_read():
    pool = pool_with(recall("x"))
    sent(pool, "x")
    assert pool.admit([recall("x", 3, at=T0 + 4999, urgent=True)], T0 + 9000).drops == [
        Drop("x", "duplicate", 3, T0 + 4999, True)
    ]
    pool.admit([recall("x", at=T0 + 5000)], T0 + 9000)
    assert order(pool, T0 + 9000) == ["x"]


def test_a_slow_clock_can_not_send_one_recall_twice():
    pool = pool_with(recall("x"))
    sent(pool, "x", now=T0 - 60_000)
    assert until(T0 - 60_000, T0, 5000) == T0 + 1
    assert reasons(pool.admit([recall("x")], T0)) == [("x", "duplicate")]


def test_a_slow_clock_waits_for_the_mark_to_end():
    pool = pool_with(recall("x"))
    sent(pool, "x")
    pool.admit([recall("x", at=T0 + 5000)], T0)
    assert (order(pool, T0 + 4999), order(pool, T0 + 5000)) == ([], ["x"])


def test_settling_spares_a_recall_that_is_no_duplicate():
    pool = pool_with(recall("x"))
    line = dispatch(pool.items["x"], T0)
    pool.admit([recall("x", at=line.until)], line.until)
    pool.settle([line, line], T0)
    assert (order(pool, line.until), pool.backlogs, pool.counts["dispatched"]) == (["x"], {"q": 1}, 1)


def test_a_mark_outlives_its_ttl_by_max_age_and_then_the_horizon_stands_in():
    pool = pool_with(recall("x", urgent=True))
    sent(pool, "x")
    pool.record([outcome("x", T0 + 1)], T0)
    pool.sweep(T0 + 15_000)
    assert "x" in pool.marks
    pool.sweep(T0 + 15_001)
    assert "x" not in pool.marks
    assert reasons(pool.admit([recall("x", urgent=True)], T0 + 15_001)) == [("x", "expired")]


def test_withdrawal():
    pool = pool_with(recall("x"), recall("newer", at=T0 + 9))
    changes = pool.admit([withdrawal("x", T0 + 5, offset=7), withdrawal("newer", T0 + 5), withdrawal("unknown")], T0)
    assert (reasons(changes), order(pool)) == ([("x", "withdrawn")], ["newer"])
    for older in (recall("x", at=T0 + 4, offset=8), recall("x", at=T0 + 5, offset=6)):
        assert reasons(pool.admit([older], T0)) == [("x", "withdrawn")]
    pool.admit([recall("x", at=T0 + 5, offset=8), withdrawal("x", T0 + 5, offset=7)], T0)  # the latter is read again
    assert order(pool) == ["newer", "x"]


def test_a_withdrawal_after_the_dispatch_does_nothing():
    pool = pool_with(recall("x"))
    sent(pool, "x")
    assert (pool.admit([withdrawal("x", T0 + 1)], T0).drops, pool.backlogs) == ([], {"q": 1})


def test_a_dispatch_supersedes_an_earlier_withdrawal():
    pool = pool_with(withdrawal("x", T0 - 1), recall("x"))
    sent(pool, "x")
    assert pool.marks["x"].withdrawal is None
    assert reasons(pool.admit([recall("x", at=T0 - 2)], T0)) == [("x", "duplicate")]


def test_recalls_before_ignore_before_are_skipped_without_a_drop():
    pool = pool_with(ignore_before=T0)
    assert pool.admit([recall("early", at=T0 - 1), recall("on time")], T0).drops == []
    assert (order(pool), pool.counts["ignored"]) == (["on time"], 1)


def test_an_outcome_counts_once_and_one_that_matches_nothing_is_only_tallied():
    pool = pool_with(recall("x"), recall("y"))
    line = sent(pool, "x")
    sent(pool, "y")
    changes = pool.record(
        [
            outcome("x", T0 + 1, line.sent.dispatch_id),
            outcome("x", T0 + 2),
            outcome("y", T0 + 1, "other"),
            outcome("z"),
        ],
        T0,
    )
    assert [seen.kind for seen in changes.observations] == ["reviewed"]
    assert (pool.backlogs, changes.counts["outcomes_repeated"], changes.counts["outcomes_unmatched"]) == (
        {"q": 1},
        1,
        2,
    )
    assert [seen.kind for seen in pool.record([outcome("y", T0 + 1, closed=True)], T0).observations] == ["closed"]


@pytest.mark.parametrize("dispatch_id", [None, f"x@{T0 + 400}"])
def test_an_outcome_may_come_before_its_dispatch_is_settled(dispatch_id):
    pool = pool_with(recall("x"))
    pool.record([outcome("x", T0, dispatch_id)], T0)  # in whole seconds, so it seems to precede the dispatch
    sent(pool, "x", T0 + 400)
    assert (+pool.backlogs, pool.counts["reviewed"]) == ({}, 1)


def test_a_timeout_frees_the_backlog_and_a_late_outcome_is_still_throughput():
    pool = pool_with(recall("x"))
    sent(pool, "x")
    assert pool.time_out(T0 + 2999).observations == []
    assert [seen.kind for seen in pool.time_out(T0 + 3000).observations] == ["timeout"]
    assert [seen.kind for seen in pool.record([outcome("x", T0 + 4000)], T0 + 4000).observations] == ["reviewed"]
    assert (pool.backlogs["q"], order(pool, T0 + 9000)) == (0, [])


def test_without_a_dispatch_id_an_outcome_matches_the_latest_earlier_dispatch():
    pool = pool_with(recall("x"))
    sent(pool, "x", T0, timeout_ms=60_000, queue_id="first")
    pool.admit([recall("x", at=T0 + 6000)], T0 + 6000)
    sent(pool, "x", T0 + 6000, timeout_ms=60_000, queue_id="second")
    seen = pool.record([outcome("x", T0 + 7001), outcome("x", T0 + 1)], T0 + 8000).observations
    assert [one.queue_id for one in seen] == ["second", "first"]


@pytest.mark.parametrize("arrival", list(itertools.permutations(range(3))))
def test_no_label_is_taken_for_the_payload(arrival):
    recalls = [
        recall("x", at=T0 - 30, payload=b"1"),
        recall("x", at=T0 - 20, **{"\0payload": 5}),
        recall("x", at=T0 - 25, payload=b"2", **{"\0payload": 6}),
    ]
    item = pool_with(*(recalls[index] for index in arrival)).items["x"]
    assert (item.labels, item.payload) == ({"\0payload": 5}, b"2")


def test_a_held_value_of_an_outdated_type_does_not_refuse_a_later_recall():
    pool = pool_with(recall("x", 1, lang=["en"], other="kept"), recall("y", 1, lang=["en"]))
    pool.rules = rules("risk + len(lang)", labels={"lang": "abc"})
    changes = pool.admit([recall("x", 2), recall("y", 2, lang=["de"])], T0)
    assert (pool.items["x"].labels, pool.items["x"].score) == ({"risk": 2, "other": "kept"}, 5)
    assert [(one.item_id, refusal.code) for one, refusal in changes.refused] == [("y", "wrong_type")]
    assert pool.items["y"].labels == {"risk": 1, "lang": ["en"]}


@pytest.mark.parametrize("policy", ["merge", "replace", "max"])
def test_rescore_keeps_a_flag_that_the_present_rule_set_on_an_earlier_recall(policy):
    pool = pool_with(recall("x", 0, urgent=True), recall("x", 1, urgent=False), recall("y", 9), capacity=1)
    pool.rules = rules(capacity=1, on_reentry=policy)
    changes = pool.rescore()
    assert (changes.items, changes.drops) == ({}, [])
    pool.rules = rules("-risk", capacity=1, on_reentry=policy)
    pool.rescore()
    assert (order(pool), pool.items["x"].score) == (["x", "y"], -1)


def test_rescore_undoes_a_bad_rule_and_gives_back_the_flags_of_the_good_one():
    def flags():
        return {item_id for item_id, item in pool.items.items() if item.must_review}

    pool = pool_with(recall("earlier", 0, urgent=True), recall("earlier", 0, urgent=False))
    pool.rules = rules(must_review="risk > 0")
    pool.admit([recall("wrongly", 1), recall("once", 1), recall("once", 0), recall("rightly", 1, urgent=True)], T0)
    pool.rescore()
    assert flags() == {"wrongly", "once", "rightly"}
    pool.rules = rules()
    pool.rescore()
    assert flags() == {"earlier", "rightly"}


def test_a_label_default_is_part_of_the_rule_that_reads_it():
    pool = pool_with(recall("x"), labels={"urgent": True})
    pool.rules = rules()
    pool.rescore()
    assert not pool.items["x"].must_review


@pytest.mark.parametrize("unread", ["risk", "max", "high", "label", "remark"])
def test_a_new_label_that_the_rule_does_not_read_clears_no_flag(unread):
    rule = "max(high_risk, label('a.b')) > 5 or kind == 'high'  # a remark"
    labels = {"high_risk": 0, "a.b": 0, "kind": ""}

    def rules_with(more):
        return PoolRules("video", compile_scorer(labels | more, "1", rule), {}, labels | more, "1", rule)

    pool = MemoryPool(rules_with({}))
    pool.admit([recall("x", high_risk=9), recall("x", high_risk=0)], T0)
    pool.rules = rules_with({unread: 0})
    pool.rescore()
    assert pool.items["x"].must_review
    assert rules_with({"a.b": 1}).must_review_id != pool.rules.must_review_id


def under(epoch, record):
    return msgspec.structs.replace(record, epoch=epoch)


def test_a_recall_at_a_reused_offset_follows_the_withdrawal_that_was_lost():
    lost = under(0, withdrawal("x", offset=990, written_at=T0))
    for at in (T0, T0 + 5):
        assert order(pool_with(lost, under(1, recall("x", at=at, offset=945)))) == ["x"]


def test_a_withdrawal_at_a_reused_offset_takes_out_the_recall_that_was_lost():
    lost = under(0, recall("y", offset=990))
    assert order(pool_with(lost, under(1, withdrawal("y", T0 + 5, offset=945, written_at=T0 + 5)))) == []


def test_a_withdrawal_that_was_stored_without_an_epoch_is_placed_by_its_offset():
    assert order(pool_with(withdrawal("x", offset=7), under(3, recall("x", offset=6)))) == []


def test_an_older_recall_stays_out_even_if_it_was_written_behind_the_withdrawal():
    """Whether the recall was held up or the withdrawal's clock is fast, the records are the same."""
    late = msgspec.structs.replace(recall("x", offset=2), written_at=T0)
    pool = pool_with(withdrawal("x", T0 + 30_000, offset=1, written_at=T0 + 30_000))
    assert reasons(pool.admit([late], T0)) == [("x", "withdrawn")]


FAST = {"at": T0 + 30_000, "offset": 1}


@pytest.mark.parametrize(
    ("taking_back", "is_taken"),
    [
        (withdrawal("x", offset=2, written_at=T0), True),
        (withdrawal("x", T0 - 5, offset=2, written_at=T0), True),
        (withdrawal("x", offset=2, written_at=T0 + 30_001), False),  # it was held up, and says so
        (withdrawal("x", offset=2, written_at=T0, source="another"), False),
        (withdrawal("x", offset=0, written_at=T0), False),
    ],
)
def test_a_fast_clock_does_not_outrun_a_withdrawal_on_its_partition_in_any_order_of_reading(taking_back, is_taken):
    for records in itertools.product([recall("x", **FAST), taking_back], repeat=3):
        if len({record.withdraw for record in records}) == 2:
            assert order(pool_with(*records)) == ([] if is_taken else ["x"]), records


def test_a_recall_after_such_a_withdrawal_stays_when_all_is_read_again():
    records = [recall("x", 1, **FAST), withdrawal("x", offset=2, written_at=T0), recall("x", 2, T0 + 1, offset=3)]
    item = pool_with(*records, *records).items["x"]
    assert (item.score, item.recalled_at) == (2, T0 + 1)


def test_a_time_far_ahead_is_refused_and_changes_nothing():
    far = T0 + MAX_CLOCK_LEAD_MS + 1
    pool = pool_with(recall("held", 1), recall("barely", at=far - 1))
    changes = pool.admit([recall("new", at=far), recall("held", 2, at=far), withdrawal("held", far)], T0)
    assert [refusal.code for _, refusal in changes.refused] == ["future_time"] * 3
    assert (order(pool), pool.items["held"].recalled_at, pool.marks) == (["held", "barely"], T0, {})


def test_an_outcome_stamped_far_ahead_does_not_end_a_later_dispatch():
    pool = pool_with(recall("x"))
    pool.record([outcome("x", T0 + 10**11)], T0)
    sent(pool, "x", T0 + 5000)
    assert pool.backlogs == {"q": 1}


def test_an_update_measures_only_what_it_changes_and_the_limit_is_still_exact(monkeypatch):
    pool = pool_with(recall("x", 0, text="t" * 400_000))
    room = MAX_ITEM_BYTES - len(msgspec.json.encode(pool.items["x"].labels | {"note": ""}))
    updates = [recall("x", number % 10) for number in range(1000)]
    updates += [recall("x", note="n" * size) for size in (room + 1, room, 5, room + 1)]
    encode, measured = msgspec.json.encode, []
    monkeypatch.setattr(msgspec.json, "encode", lambda value: measured.append(encode(value)) or measured[-1])
    changes = pool.admit(updates, T0)
    assert [len(one.labels["note"]) for one, _ in changes.refused] == [room + 1, room + 1]
    assert sum(map(len, measured)) < 2 * MAX_ITEM_BYTES


@pytest.mark.parametrize("delete_at", [T0, T0 - 60_000], ids=["timely", "with the time of its row"])
def test_no_recall_undoes_a_delete_for_max_age_whatever_its_time(delete_at):
    pool = MemoryPool(rules())
    pool.admit([recall("x", at=T0 + 30_000, source="other")], T0)
    delete = withdrawal("x", delete_at, offset=1, action="delete", written_at=T0)
    assert reasons(pool.admit([delete], T0)) == [("x", "withdrawn")]
    pool.admit([withdrawal("x", T0 + 1, offset=2)], T0 + 1)  # a later, weaker one does not end it
    pool.sweep(T0 + 9_999)
    for at, now in [(T0 + 5, T0 + 5), (T0 + 60_000, T0 + 9_999), (T0 + 9_999, T0 + 15_000)]:
        assert reasons(pool.admit([recall("x", at=at, offset=3, urgent=True)], now)) == [("x", "withdrawn")]
    pool.admit([recall("x", at=T0 + 10_000, offset=4), delete], T0 + 10_000)
    assert pool.items.keys() == {"x"}


def test_the_quick_sort_is_that_of_the_key():
    chance = random.Random(1)
    items = [Item(str(arrival), 0, False, arrival, T0, T0, {}, b"") for arrival in chance.sample(range(200), 200)]
    for item in items:
        item.order, item.priority = chance.choice(ranking.ORDERS).name, chance.randrange(5)
    assert ranking.best_first(items) == sorted(items, key=ranking.key)
