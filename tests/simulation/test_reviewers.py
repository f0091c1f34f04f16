from statistics import fmean, median

import pytest

from pool_stream.simulation.reviewers import Habits, Task, Team


def team_with(items, shifts, **habits):
    team = Team(shifts, Habits(**{"handling_ms": 10_000, "spread": 0} | habits), "seed", 0)
    team.waiting += [Task(str(number), "", 0) for number in range(items)]
    return team


def test_items_are_opened_in_order_and_idle_time_is_counted():
    team = team_with(3, [(0, 2)])
    done = team.work_until(30_000)
    assert [(task.item_id, task.opened_at, task.ended_at) for task in done] == [
        ("0", 0, 10_000),
        ("1", 0, 10_000),
        ("2", 10_000, 20_000),
    ]
    assert (team.duty_ms, team.idle_ms) == (60_000, 30_000)


def test_an_item_in_hand_is_finished_at_closing_time_and_the_next_sits_through_the_closure():
    done = team_with(2, [(0, 1), (5000, 0), (100_000, 1)]).work_until(200_000)
    assert [(task.ended_at, task.sat_through_closure) for task in done] == [(10_000, False), (110_000, True)]


def test_outcomes_wait_for_their_batch():
    team = team_with(2, [(0, 1)], report_every_ms=60_000)
    assert (len(team.work_until(59_999)), len(team.work_until(60_000))) == (0, 2)


def test_handling_times_and_losses_are_as_asked():
    team = team_with(20_000, [(0, 20_000)], handling_ms=180_000, spread=1, lost_outcomes=0.05)
    times = [task.ended_at / 1000 for task in team.work_until(10**9)]
    assert [len(times), fmean(times), median(times)] == pytest.approx([19_000, 180, 109], rel=0.03)


def test_reviewers_may_pick_among_the_oldest_items():
    order = [int(task.item_id) for task in team_with(100, [(0, 1)], picks_among=5).work_until(10**7)]
    assert order != sorted(order)
    assert all(item < position + 5 for position, item in enumerate(order))
