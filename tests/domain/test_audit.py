"""`audit` and `half_life` on the in-memory pool. `tests/store/test_same_as_memory.py` holds Redis to it."""

import random
from collections import Counter

import pytest

from pool_stream.domain.pacing.audit_budget import AuditBudget
from pool_stream.domain.pool.memory import MemoryPool
from tests.support.pools import T0, dispatch, recall, rules, withdrawal


def auditing(**settings):
    pool = MemoryPool(rules(**{"audit_share": 0.05, "capacity": 2} | settings))
    pool.draw(3, T0)
    return pool


def test_every_item_that_is_let_go_is_drawn_as_often_as_its_dispatch_says():
    """Early or late, alone or in a burst, evicted from the pool or turned away at its door."""
    batches = [[1, 2], [3], [4], [0.1] * 12, [5, 6, 7], [0.2]]
    weights, trials = Counter(), 2000
    for trial in range(trials):
        pool, numbers, now = auditing(), iter(range(100)), T0 + 10 * trial
        for step, risks in enumerate(batches):
            pool.admit([recall(next(numbers), risk, now) for risk in risks], now + step)
        for item, probability in pool.draw(3, now + 9):
            weights[item.item_id] += 1 / probability / trials
    assert len(weights) == 18
    assert list(weights.values()) == pytest.approx([1] * 18, abs=0.17)


def test_a_withdrawn_candidate_is_not_sent_and_the_others_chances_stay():
    pool = auditing()
    pool.admit([recall(number, number) for number in range(12)], T0)
    gone, *others = (entry.item_id for entry in pool.sample.candidates)
    pool.admit([withdrawal(gone, T0 + 1, offset=20)], T0 + 1)
    assert [(item.item_id, chance) for item, chance in pool.draw(3, T0 + 2)] == [(one, 0.3) for one in others]


def test_each_item_ends_as_held_dropped_or_sent_and_an_audited_one_is_a_duplicate_afterwards():
    pool = auditing()
    dropped = [drop.item_id for n in range(30) for drop in pool.admit([recall(n, n % 7)], T0 + n).drops]
    audited = [one.item for one in pool.draw(1, T0 + 40)]
    pool.settle([dispatch(item, T0 + 40) for item in audited], T0 + 40)
    assert sorted([*dropped, *pool.items, *(item.item_id for item in audited)], key=int) == [*map(str, range(30))]
    assert (len(audited), pool.size) == (3, 2)
    assert [drop.reason for drop in pool.admit([recall(audited[0].item_id, 9, T0 + 50)], T0 + 50).drops] == [
        "duplicate"
    ]


@pytest.mark.parametrize(("sent_a_round", "let_go_a_round"), [(1, 5), (1, 300), (200, 300)])
def test_the_audit_takes_its_share_whatever_the_rate_of_drops(sent_a_round, let_go_a_round):
    pool, budget, numbers, audits, rounds = auditing(), AuditBudget(), iter(range(10**6)), 0, 300
    for now in range(T0, T0 + rounds):
        pool.admit([recall(next(numbers), 0, now) for _ in range(let_go_a_round)], now)
        drawn = pool.draw(budget.next_size(pool.sample_figures, 1), now)
        pool.settle([dispatch(one.item, now) for one in drawn], now)
        budget.charge(0.05 * sent_a_round, len(drawn), 1)
        audits += len(drawn)
    assert 0.045 < audits / (rounds * sent_a_round) <= 0.05


def test_the_order_is_that_of_the_faded_scores_and_scores_of_zero_or_less_come_last():
    chance, half_life_ms = random.Random(1), 3_600_000
    pool = MemoryPool(rules(half_life_ms=half_life_ms, max_age_ms=10**9))
    scores = [0, -1, -1e300, 5e-324, 1e300, *(chance.lognormvariate(0, 3) for _ in range(200))]
    ages = [0, 0, 0, 0, 10**8, *(chance.randrange(10**8) for _ in range(200))]
    pool.admit([recall(n, score, T0 - age) for n, (score, age) in enumerate(zip(scores, ages, strict=True))], T0)
    pool.admit([recall(7, scores[7], offset=1)], T0)  # a later recall does not make it young
    expected = sorted(range(205), key=lambda n: -scores[n] * 2 ** (-ages[n] / half_life_ms))
    assert [(int(item.item_id), item.score) for item in pool.top(205, T0)] == [(n, scores[n]) for n in expected]
