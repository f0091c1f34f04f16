"""`retry_timeouts`, `review_again` and `cancel_topic`, on the pool in memory."""

from dataclasses import replace
from itertools import permutations

import pytest
from msgspec.structs import replace as changed

from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.records import verdicts
from pool_stream.domain.rules import Fairness, ReviewAgain
from tests.support.pools import T0, dispatch, following, outcome, recall, rules, update, withdrawal

TIMEOUT_MS = 3000
DAY_MS = 86_400_000


class Story:
    """Of item `a`, which has just been dispatched."""

    def __init__(self, risk=1, labels=None, **settings):
        self.pool, self.now = MemoryPool(following(**{"dedup_ttl_ms": DAY_MS} | settings)), T0
        self.drops, self.cancellations, self.lines = [], [], []
        self.first = recall("a", risk, payload=b'{"url": 1}', language="pt", **labels or {})
        self.admit(changed(self.first))
        self.send()

    def note(self, changes):
        self.drops += [drop.reason for drop in changes.drops]
        self.cancellations += [(one.dispatch_id, one.reason) for one in changes.cancellations]

    def admit(self, *records):
        self.note(self.pool.admit(records, self.now))

    def update(self, **labels):
        self.now += 1
        self.admit(update("a", self.now, **labels))

    def pick(self):
        self.now += 1
        (item,) = self.pool.top(1, self.now)
        self.lines.append(dispatch(item, self.now, self.pool.rules.dedup_ttl_ms, TIMEOUT_MS, follows=self.pool.rules))
        return item

    def settle(self):
        self.note(self.pool.settle(self.lines[-1:], self.now))

    def send(self):
        item = self.pick()
        self.settle()
        return item

    def id(self, number):
        return self.lines[number].sent.dispatch_id

    def answer(self, number=-1, verdict="keep", closed=False):
        self.note(self.pool.record([outcome("a", self.now, self.id(number), closed, verdict)], self.now))

    def time_out(self, after_ms=TIMEOUT_MS):
        self.now += after_ms
        self.note(self.pool.time_out(self.now))

    @property
    def waiting(self):
        return [item.follows and item.follows.reason for item in self.pool.top(10, self.now + 1)]


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_an_item_that_times_out_is_sent_again_with_its_labels_and_payload_that_many_times(retries):
    story = Story(retry_timeouts=retries)
    for number in range(retries):
        assert story.waiting == []
        story.time_out()
        item = story.send()
        assert (item.follows.reason, item.follows.dispatch_id) == ("timeout", story.id(number))
        assert (item.labels, item.payload, item.recalled_at) == ({"language": "pt", "risk": 1}, b'{"url": 1}', T0)
    story.time_out()
    assert story.waiting == []
    assert story.cancellations == [(story.id(number), "timed_out") for number in range(retries + 1)]
    assert story.pool.counts["retried"] == retries


def test_a_retry_has_the_evidence_that_came_meanwhile():
    story = Story()
    story.update(boost=4)
    story.admit(recall("a", 2, at=story.now))
    story.time_out()
    assert (story.send().score, story.drops) == (6, ["duplicate"])


def test_a_retry_has_a_max_age_of_its_own():
    story = Story(max_age_ms=1000)
    story.time_out()
    story.note(story.pool.sweep(story.now + 1000))
    assert story.waiting == ["timeout"]
    story.note(story.pool.sweep(story.now + 1001))
    assert (story.pool.size, story.drops) == (0, ["expired"])


def test_a_timeout_that_is_noticed_too_late_for_a_retry_gives_a_drop():
    story = Story(max_age_ms=1000)
    story.time_out(TIMEOUT_MS + 1001)
    assert (story.pool.size, story.drops) == (0, ["expired"])


@pytest.mark.parametrize(("after_ms", "held", "drops"), [(1000, 1, []), (1001, 0, ["expired"])])
def test_a_restore_that_reads_the_recall_after_the_timeout_gives_the_retry_or_its_drop(after_ms, held, drops):
    story = Story(max_age_ms=1000)
    story.pool = MemoryPool(story.pool.rules)
    story.settle()
    story.time_out()
    story.now += after_ms
    story.admit(changed(story.first))
    assert (story.pool.size, story.drops) == (held, drops)


def test_a_retry_does_not_leave_before_the_timeout_by_a_slower_clock():
    story = Story()
    story.time_out()
    assert story.pool.top(1, story.now - 1) == []


@pytest.mark.parametrize("closed", [False, True])
def test_an_outcome_in_time_ends_it(closed):
    story = Story()
    story.answer(closed=closed)
    story.time_out()
    assert (story.waiting, story.cancellations) == ([], [])


def test_a_late_review_takes_the_retry_out_of_the_pool():
    story = Story()
    story.time_out()
    story.answer()
    assert (story.pool.size, story.drops, story.pool.counts["reviewed"]) == (0, ["duplicate"], 1)


def test_closing_what_has_timed_out_does_not_end_its_retry():
    story = Story()
    story.time_out()
    story.answer(closed=True)
    assert story.waiting == ["timeout"]
    story.answer()  # by a reviewer who had it open
    assert (story.waiting, story.pool.counts["reviewed"]) == ([], 1)


@pytest.mark.parametrize("steps", list(permutations(["settle", "late review", "late review again"])))
@pytest.mark.parametrize("second_is_reviewed", [False, True])
def test_a_late_review_that_crosses_the_retry_counts_once_and_causes_no_third(steps, second_is_reviewed):
    story = Story(retry_timeouts=5)
    story.time_out()
    story.pick()
    for step in steps:
        story.settle() if step == "settle" else story.answer(0)
    if second_is_reviewed:
        story.answer(1)
    story.time_out()
    assert (story.pool.size, story.pool.counts["reviewed"]) == (0, 1 + second_is_reviewed)
    assert not +story.pool.backlogs


@pytest.mark.parametrize("action", ["withdraw", "delete"])
def test_a_withdrawn_dispatch_is_cancelled_once_and_not_retried(action):
    story = Story()
    for _ in range(2):
        story.admit(withdrawal("a", story.now, action=action))
    story.admit(recall("a", 1, at=story.now + 1))
    story.time_out()
    assert (story.pool.size, story.cancellations) == (0, [(story.id(0), "withdrawn")])


def test_a_withdrawal_that_comes_while_the_round_is_under_way_cancels_its_dispatch():
    story = Story()
    story.time_out()
    story.pick()
    story.admit(withdrawal("a", story.now))
    story.settle()
    assert story.cancellations[1:] == [(story.id(1), "withdrawn")]


def test_a_withdrawal_takes_a_waiting_retry_out():
    story = Story()
    story.time_out()
    story.admit(withdrawal("a", story.now))
    story.admit(changed(story.first))
    assert (story.pool.size, story.drops) == (0, ["withdrawn", "duplicate"])


def test_a_withdrawal_from_before_the_recall_cancels_nothing():
    story = Story()
    story.admit(withdrawal("a", T0 - 1))
    story.time_out()
    assert (story.waiting, story.cancellations) == (["timeout"], [(story.id(0), "timed_out")])


def test_a_journal_line_that_is_read_again_leaves_the_retry_alone():
    story = Story()
    story.time_out()
    story.settle()
    assert (story.waiting, story.pool.counts["dispatched"]) == (["timeout"], 1)


def test_a_journal_line_that_is_read_again_after_its_mark_was_purged_opens_nothing():
    """As after `acknowledge`, which reads the whole journal again, and no outcome."""
    story = Story(dedup_ttl_ms=1000)
    story.answer()
    story.now += 20_000
    story.note(story.pool.sweep(story.now))
    story.admit(recall("a", 1, at=story.now))
    story.send()
    story.time_out()
    story.note(story.pool.settle(story.lines, story.now))
    story.time_out(1)
    assert (story.waiting, story.cancellations) == (["timeout"], [(story.id(1), "timed_out")])
    assert story.send().follows.dispatch_id == story.id(1)


def test_a_recall_after_dedup_ttl_begins_a_new_stay():
    story = Story(dedup_ttl_ms=1000)
    story.time_out()
    story.admit(recall("a", 1, at=story.now))
    story.answer(0)
    assert story.waiting == [None]


def test_a_must_review_item_needs_a_person_only_when_no_retry_is_left():
    story = Story(labels={"urgent": True})
    story.time_out()
    assert story.pool.counts["must_review_timed_out"] == 0
    story.now += 10 * DAY_MS
    story.note(story.pool.sweep(story.now))
    story.update(boost=1)
    assert story.send().must_review
    story.time_out()
    assert story.pool.counts["must_review_timed_out"] == 1


def switch_on_retries(story):
    story.pool.rules = replace(story.pool.rules, retry_timeouts=1)


def begin_an_ordinary_stay(story):
    story.admit(recall("a", 0, at=story.now + 1000))


@pytest.mark.parametrize(
    ("settings", "meanwhile"),
    [
        ({"retry_timeouts": 0}, switch_on_retries),
        ({"dedup_ttl_ms": 500}, begin_an_ordinary_stay),
        ({"kept_items": 0}, id),
    ],
)
def test_a_must_review_item_that_gets_no_retry_after_all_needs_a_person(settings, meanwhile):
    story = Story(labels={"urgent": True}, **settings)
    meanwhile(story)
    story.time_out()
    assert "timeout" not in story.waiting
    assert story.pool.counts["must_review_timed_out"] == 1


def test_a_late_review_of_an_earlier_try_counts_as_the_items_review():
    story = Story(labels={"urgent": True})
    story.time_out()
    story.send()
    story.answer(0)
    story.time_out()
    assert story.pool.counts["must_review_timed_out"] == 0
    story.update(risk=3)
    assert story.send().follows.dispatch_id == story.id(1)


def test_a_tool_that_closes_what_has_expired_does_not_hide_the_timeout():
    story = Story(labels={"urgent": True})
    for _ in range(2):
        story.now += TIMEOUT_MS
        story.answer(closed=True)
        if story.waiting:
            story.send()
    counts = story.pool.counts
    assert (counts["timed_out"], counts["retried"], counts["must_review_timed_out"]) == (2, 1, 1)
    assert story.cancellations == []


def test_a_verdict_that_was_not_judged_at_the_time_does_not_clear_its_item_later():
    story = Story(review_again=None, violating_verdicts=frozenset())
    story.answer(verdict="remove")
    story.pool.rules = following(dedup_ttl_ms=DAY_MS)
    story.admit(recall("a", 3, at=story.now + 1))
    assert (story.waiting, story.drops) == ([], ["duplicate"])


def test_a_retry_is_not_crowded_by_its_own_first_try():
    story = Story(labels={"author": "x"}, fairness=Fairness("author", 1))
    story.time_out()
    assert story.send().order == "regular"


def test_a_retry_that_the_rules_no_longer_allow_is_not_sent():
    story = Story()
    story.time_out()
    story.pool.rules = replace(story.pool.rules, retry_timeouts=0)
    assert story.pool.top(1, story.now + 2 * DAY_MS) == story.pool.top(1, story.now) == []


def test_a_retry_is_scored_by_the_rules_of_its_own_time():
    story = Story()
    story.pool.rules = replace(story.pool.rules, scorer=rules("10 * risk").scorer)
    story.time_out()
    assert story.send().score == 10


@pytest.mark.parametrize(
    ("sent_with", "answer", "then", "comes_back"),
    [
        (1, {}, 3, True),
        (0.1, {}, 0.3, True),
        (1, {}, 2.99, False),
        (1, {"verdict": None}, 3, True),
        (1, {"verdict": "remove"}, 100, False),
        (1, {"closed": True}, 100, False),
        (0, {}, 0, False),
        (0, {}, 0.1, True),
        (-1, {}, -0.5, False),
    ],
)
@pytest.mark.parametrize("make", [update, recall])
def test_only_what_was_cleared_comes_back_when_its_score_has_tripled(make, sent_with, answer, then, comes_back):
    story = Story(sent_with)
    story.answer(**answer)
    story.admit(make("a", at=story.now + 1, risk=then))
    assert story.waiting == ["score_rose"] * comes_back
    assert story.drops == ["duplicate"] * (make is recall and not comes_back)


@pytest.mark.parametrize("times", [1, 2])
def test_it_comes_back_that_many_times_and_each_time_from_its_latest_score(times):
    story = Story(review_again=ReviewAgain(3, times))
    for risk in (3, 8, 9, 100):
        story.answer()
        story.update(risk=risk)
        if story.waiting:
            assert story.send().payload == b'{"url": 1}'
    assert [line.sent.as_sent.score for line in story.lines] == [1, 3, 9][: 1 + times]


def test_a_rise_during_the_review_counts_once_that_has_cleared_it():
    story = Story()
    story.update(risk=3)
    assert story.waiting == []
    story.answer()
    assert story.waiting == ["score_rose"]


@pytest.mark.parametrize("undo", [lambda story: story.update(risk=2), lambda story: story.answer(verdict="remove")])
def test_it_leaves_the_pool_again_if_its_score_falls_or_a_violating_verdict_follows(undo):
    story = Story()
    story.answer()
    story.update(risk=3)
    undo(story)
    assert (story.pool.size, story.drops) == (0, ["duplicate"])


@pytest.mark.parametrize(("after_ms", "comes_back"), [(DAY_MS - 2, True), (DAY_MS, False)])
def test_an_update_brings_it_back_within_dedup_ttl_whatever_max_age_is(after_ms, comes_back):
    story = Story(max_age_ms=1000)
    story.answer()
    story.now += after_ms
    story.note(story.pool.sweep(story.now))
    story.update(risk=3)
    assert story.waiting == ["score_rose"] * comes_back


def test_one_that_misses_the_cut_comes_back_when_it_makes_it():
    story = Story(capacity=1)
    story.answer()
    story.admit(recall("b", 5))
    story.update(risk=3)
    assert (story.waiting, story.drops) == ([None], [])
    story.update(risk=6)
    assert story.send().labels == {"language": "pt", "risk": 6}


def test_a_withdrawn_item_comes_back_only_with_a_later_recall():
    story = Story()
    story.answer()
    story.admit(withdrawal("a", story.now), changed(story.first))
    story.update(risk=3)
    assert story.waiting == []
    story.admit(recall("a", 3, at=story.now))
    assert story.waiting == ["score_rose"]


def test_reading_its_recall_again_under_another_formula_does_not_bring_it_back():
    story = Story()
    story.answer()
    story.pool.rules = replace(story.pool.rules, scorer=rules("10 * risk").scorer)
    story.admit(changed(story.first))
    assert story.waiting == []


def test_a_restore_does_not_bring_it_back_for_a_score_that_it_had_before_its_dispatch():
    records = [recall("a", 9), update("a", T0 + 1, risk=1)]
    live, restored = MemoryPool(following()), MemoryPool(following())
    live.admit([changed(one) for one in records], T0 + 2)
    line = dispatch(live.top(1, T0 + 2)[0], T0 + 2, follows=True)
    restored.settle([line], T0 + 3)
    restored.record([outcome("a", T0 + 3)], T0 + 3)
    for record in records:
        restored.admit([record], T0 + 3)
        assert restored.size == 0


@pytest.mark.parametrize(
    ("settings", "verdict", "kept_ms"),
    [({"review_again": None}, "keep", None), ({}, "remove", None), ({}, "keep", DAY_MS)],
)
def test_an_item_is_kept_no_longer_than_it_may_be_needed(settings, verdict, kept_ms):
    story = Story(**settings)
    assert list(story.pool.kept) == ["a"]
    story.answer(verdict=verdict)
    if kept_ms:
        story.pool.sweep(story.now + kept_ms)
        assert list(story.pool.kept) == ["a"]
        story.pool.sweep(story.now + kept_ms + 1)
    assert not story.pool.kept


def test_a_pool_that_only_cancels_keeps_no_item():
    assert not Story(retry_timeouts=0, review_again=None).pool.kept


@pytest.mark.parametrize(
    ("verdict", "is_violating"),
    [
        *[(one, True) for one in ("remove", " Remove ", ["spam", "REMOVE"], True, "true", 7, 7.0, "7")],
        *[(one, False) for one in ("removed", "", None, [], [None], False, 1, {"action": "remove"})],
    ],
)
def test_verdicts_are_compared_as_review_tools_write_them(verdict, is_violating):
    assert verdicts.is_violating({"remove", "true", "7", "none"}, verdict) is is_violating
    assert verdicts.is_comparable(verdict) is not isinstance(verdict, dict)
