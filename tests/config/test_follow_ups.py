"""The settings `violating_verdicts`, `retry_timeouts`, `review_again` and `cancel_topic`."""

import pytest

from pool_stream.config.loader import parse
from pool_stream.domain.errors import UsageError
from pool_stream.domain.rules import ReviewAgain
from pool_stream.kafka.topic_names import needed_retention_ms, needed_topic_names


def config(*lines, queue="", top=""):
    return parse(
        f"{top}\npools:\n  v:\n    score: 1\n    queues: {{q: {{{queue}}}}}\n"
        + "".join(f"    {line}\n" for line in lines)
    )


def test_each_setting_reaches_the_rules():
    lines = "violating_verdicts: [Remove, true, 7]", "retry_timeouts: 2", "review_again: {score_factor: 2.5, times: 3}"
    loaded = config(*lines, queue="cancel_topic: cancelled")
    rules = loaded.pools["v"]
    assert (rules.violating_verdicts, rules.retry_timeouts) == ({"remove", "true", "7"}, 2)
    assert (rules.review_again, rules.cancel_topic("q")) == (ReviewAgain(2.5, 3), "cancelled")
    assert "cancelled" in needed_topic_names(loaded)
    assert not loaded.warnings


def test_the_defaults_written_out_change_nothing_and_any_other_value_does():
    plain = config().pools["v"]
    assert config("retry_timeouts: 0", "violating_verdicts: []").pools["v"].version == plain.version
    assert not plain.follows_dispatches
    others = [config("retry_timeouts: 1"), config("violating_verdicts: remove"), config(queue="cancel_topic: c")]
    assert len({plain.version, *(one.pools["v"].version for one in others)}) == 4


@pytest.mark.parametrize(
    ("line", "queue", "error"),
    [
        ("retry_timeouts: -1", "", "retry_timeouts: it must be a whole number from 0 to 100"),
        ("retry_timeouts: yes", "", "whole number"),
        ("review_again: {score_factor: 1}", "", "score_factor: it must be more than 1"),
        ("review_again: {times: 1}", "", "score_factor"),
        ("review_again: {score_factor: 3, times: 0}", "", "times: it must be a whole number from 1 to 100"),
        ("review_again: {factor: 3}", "", "unknown key"),
        ("review_again: true", "", "review_again"),
        ("violating_verdicts: remove, restrict", "", r"write a list, as in \[remove, restrict\]"),
        ("violating_verdicts: [remove, '']", "", "one of them is empty"),
        ("violating_verdicts: [{action: remove}]", "", "must be one value"),
        ("", "cancel_topic: review.v.q", "cancel_topic: 'review.v.q' is already a queue's topic"),
        ("", "cancel_topic: recalls", "already in topics.recalls"),
        ("", "cancel_topic: a b", "not a Kafka topic name"),
    ],
)
def test_a_mistake_is_named(line, queue, error):
    with pytest.raises(UsageError, match=error):
        config(line, queue=queue)


@pytest.mark.parametrize(
    ("lines", "top", "warning"),
    [
        (["review_again: {score_factor: 3}"], "", "no `violating_verdicts`"),
        (["review_again: {score_factor: 3}", "violating_verdicts: x", "dedup_ttl: 0s"], "", "`dedup_ttl`, which is 0"),
        (["retry_timeouts: 1"], "topics: {outcomes: []}", "every item is sent again"),
    ],
)
def test_a_likely_mistake_is_a_warning(lines, top, warning):
    assert warning in config(*lines, top=top).warnings[0]


def test_history_must_reach_the_recalls_of_an_item_that_may_be_retried():
    lines = "max_age: 3s", "dedup_ttl: 1s", "pacing: {review_timeout: 10s}"
    assert [needed_retention_ms(config(*lines, *more)) for more in ([], ["retry_timeouts: 1"])] == [10_000, 13_000]
