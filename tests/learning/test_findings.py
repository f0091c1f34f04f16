"""What `report` makes of dispatches, outcomes and drops that are written out by hand."""

import sqlite3
from contextlib import closing

import pytest
from scipy import stats

from pool_stream.learning import findings_view, intervals
from pool_stream.learning.findings import MAX_ROWS, OTHERS, sum_up
from pool_stream.learning.ledger import DispatchRow, DropRow, Ledger, OutcomeRow
from tests.support.pools import T0, rules

RULES = rules(violating_verdicts=frozenset(["remove"]), audit_share=0.05)


def sent(item_id, at=0, score=1.0, reason=None, chance=None, must_review=False, label=None):
    reason = "audit" if chance else reason
    return DispatchRow(item_id, T0 + at, f"{item_id}@{at}", "q", score, must_review, reason, chance, T0, "v1", label)


def verdict(dispatch, word, after=1000):
    return OutcomeRow(dispatch.item_id, dispatch.at + after, dispatch.dispatch_id, False, word, word == "remove")


def findings(dispatches, outcomes, drops=(), label=None, since=0):
    with closing(sqlite3.connect("")) as db:
        ledger = Ledger(db)
        ledger.since = T0 + since
        ledger.add_dispatches(dispatches)
        ledger.add_outcomes(outcomes)
        ledger.add_drops(DropRow(item_id, T0 + at, "v1") for item_id, at in drops)
        ledger.finish()
        return sum_up(ledger, RULES, label)


def test_each_audit_stands_for_the_inverse_of_its_chance():
    audits = [sent("a", chance=0.1), sent("b", chance=0.01), sent("c", chance=0.02)]
    missed = findings(audits, map(verdict, audits, ["remove", "remove", "keep"])).missed
    assert (missed.estimate, missed.items, missed.sample, missed.is_rough) == (110, 160, 3, True)
    assert 2 <= missed.low < 110 < missed.high <= 160


def test_a_sample_with_no_violation_does_not_prove_that_none_was_missed():
    audits = [sent(str(number), chance=0.01) for number in range(50)]
    missed = findings(audits, [verdict(one, "keep") for one in audits]).missed
    assert (missed.low, missed.estimate) == (0, 0)
    assert missed.high == pytest.approx(369, rel=0.01)


def test_an_item_counts_only_for_the_first_time_that_it_is_let_go():
    dispatches = [sent("first", 10, chance=0.1), sent("evicted before", 10, chance=0.1)]
    dispatches += [sent("sent before", 0), sent("sent before", 9000, chance=0.1)]
    drops = [("evicted before", 5), ("first", 20)]
    missed = findings(dispatches, [verdict(one, "remove") for one in dispatches], drops).missed
    assert (missed.estimate, missed.repeats) == (10, 2)


def test_a_violation_that_came_back_and_was_found_is_not_missed():
    dispatches = [sent("audited", 10, chance=0.1), sent("came back", 20), sent("came back before the draw", 8)]
    drops = [("came back", 4), ("came back", 6), ("came back before the draw", 5)]
    missed = findings(dispatches, [verdict(one, "remove") for one in dispatches], drops).missed
    assert (missed.estimate, missed.found_later) == (9, 1)


def test_what_was_first_let_go_before_the_range_is_neither_counted_nor_taken_off():
    dispatches = [sent("new", 10, chance=0.1), sent("old", 10, chance=0.1), sent("came back", 20)]
    drops = [("old", 1), ("came back", 1), ("came back", 7)]
    missed = findings(dispatches, [verdict(one, "remove") for one in dispatches], drops, since=5).missed
    assert (missed.estimate, missed.found_later) == (10, 0)
    assert missed.high > missed.items


def test_misses_are_set_against_the_ranking_s_own_finds_while_there_was_an_audit():
    before = [sent(f"before {n}", n)._replace(version="no audit") for n in range(90)]
    audit, retry = sent("audited", 200, chance=0.1), sent("audited", 201, reason="timeout")
    reviewed = [*before, sent("during", 100), retry, sent("last", 300, chance=1), sent("after", 400)]
    found = findings([*reviewed, audit], [verdict(one, "remove") for one in reviewed])
    assert (found.violations, found.missed.found, found.missed.estimate) == (94, 1, 11)


def test_more_reviews_are_not_said_to_find_more_when_nothing_was_dropped():
    found = findings([sent("a")], [verdict(sent("a"), "remove")])
    assert "only find the same ones sooner" in findings_view.summary(found)[-1]


def test_an_audit_with_no_review_is_taken_to_be_like_the_others_unless_its_retry_has_one():
    found, cleared, silent, timed_out = (sent(name, chance=0.1) for name in "abcd")
    retry = sent("d", 5000, reason="timeout")
    outcomes = [verdict(found, "remove"), verdict(cleared, "keep"), verdict(retry, "keep")]
    missed = findings([found, cleared, silent, timed_out, retry], outcomes).missed
    assert (missed.estimate, missed.unanswered) == (round(40 / 3, 1), 1)


def test_a_dispatch_counts_once_with_its_first_review_s_time_and_a_violating_verdict_stands():
    twice, urgent = sent("twice"), sent("urgent", must_review=True)
    outcomes = [verdict(twice, "keep", 4000), verdict(twice, "remove", 7000), verdict(twice, "keep", 9000)]
    found = findings([twice, urgent], [*outcomes, verdict(urgent, "keep")._replace(dispatch_id=None)])
    assert (found.reviewed, found.violations, found.verdicts) == (2, 1, {"keep": 1, "remove": 1})
    assert (found.time_to_action_s.p50, found.must_review_time_to_action_s.p50) == (4, 1)


def test_bands_the_next_tenth_and_rows_with_too_few_verdicts():
    dispatches = [sent(str(n), n, score=n, label="common" if n < 950 else f"<b>{n}") for n in range(1000)]
    outcomes = [verdict(one, "remove" if one.score >= 800 or one.score % 4 == 0 else "keep") for one in dispatches]
    found = findings(dispatches, outcomes, label="lang")
    assert [(row.reviewed, row.precision) for row in found.by_score] == [(200, 1), *[(200, 0.25)] * 4]
    assert (found.more_reviews.reviews, found.more_reviews.estimate) == (100, 25)
    assert [row.is_rough for row in found.by_label] == [False, *[True] * (MAX_ROWS - 1), False]
    assert (found.by_label[-1].name, sum(row.reviewed for row in found.by_label)) == (OTHERS, 1000)
    assert sum(one.violations for one in found.timeline) == found.violations == 400
    page = findings_view.render(found)
    assert "Too few verdicts" in page and "&lt;b&gt;950" in page and "<b>950" not in page


@pytest.mark.parametrize(("hits", "tries"), [(0, 10), (3, 10), (10, 10), (40, 1000)])
def test_the_intervals_agree_with_scipy(hits, tries):
    wilson = stats.binomtest(hits, tries).proportion_ci(method="wilson")
    assert intervals.of_share(hits, tries) == pytest.approx(tuple(wilson), abs=1e-9)
    exact = stats.gamma.ppf(0.025, hits) if hits else 0, stats.gamma.ppf(0.975, hits + 1)
    assert intervals.of_weighted_count(hits, hits, 1) == pytest.approx(exact, rel=0.03)
