"""The `!` lines that follow from a status's own figures."""

from types import SimpleNamespace as Part

import pytest

from pool_stream.admin.problems import problems

NOW = "2026-12-25T12:00:00.000Z"


def status(*, pool=(), queue=(), worker=(), letter_at=None):
    """Only the fields that `problems` reads."""
    queues = {"main": Part(**{"stalled": False, "paused": False} | dict(queue))}
    video = {"state": "running", "active_store": "primary", "problems": {}, "oldest_must_review_at": None}
    video["must_review_overdue"] = 0
    alive = {"live": True, "seen_at": NOW, "rules_version": "1", "troubles": {}} | dict(worker)
    letter = Part(count=1, latest_at=letter_at, latest_position="recalls:0:5", latest_error="torn")
    return Part(
        at=NOW,
        rules_version="1",
        stores={"primary": Part(healthy=True, trouble=None)},
        kafka=Part(trouble=None),
        dead_letters=Part(topic="dead", since=NOW, count=1, codes={"bad_json": letter} if letter_at else {}),
        workers={"one": Part(**alive), "two": Part(**alive | {"seen_at": NOW})},
        pools={"video": Part(**video | {"queues": queues} | dict(pool))},
    )


@pytest.mark.parametrize(
    "usual",
    [
        {},
        {"queue": {"stalled": True, "paused": True}},
        {"pool": {"oldest_must_review_at": "2026-12-25T11:45:01.000Z"}},
        {"letter_at": "2026-12-25T11:45:00.000Z"},
    ],
)
def test_what_is_usual_or_over_gets_no_line(usual):
    assert problems(status(**usual)) == []


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"queue": {"stalled": True}}, "Pool video gets no reviews from main"),
        ({"pool": {"state": "unowned"}}, "No worker dispatches video"),
        ({"pool": {"state": "unowned"}, "worker": {"live": False}}, "No worker is running"),
        ({"pool": {"active_store": "standby"}}, "stands in for the primary of video"),
        ({"pool": {"oldest_must_review_at": "2026-12-25T11:45:00.000Z"}}, "first recalled 15m ago"),
        ({"pool": {"must_review_overdue": 2}}, "no outcome within review_timeout for 2 must-review items"),
        ({"worker": {"seen_at": "2026-12-25T13:00:00.000Z"}}, "worker one is 1h ahead"),
        ({"worker": {"troubles": {"topics x": "compacted"}}}, "Workers one, two, topics x: compacted"),
        ({"letter_at": "2026-12-25T11:59:00.000Z"}, "The latest, 1m ago, is bad_json at recalls:0:5: torn."),
    ],
)
def test_each_trouble_gets_one_line(wrong, words):
    (line,) = problems(status(**wrong))
    assert words in line
