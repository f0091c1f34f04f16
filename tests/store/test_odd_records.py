"""Records that are costly, or that meet a fault of ours, harm nothing but themselves."""

from pool_stream.domain.pool import lifecycle
from pool_stream.store import changes, codec
from pool_stream.store.jobs import run
from pool_stream.store.survey import CUTOFF_SHOWN_MS
from tests.support.pools import RECALLS, T0, RedisPool, dispatch, outcome, recall, rules

LARGE = b'"' + b"p" * 400_000 + b'"'


def refused(pool):
    return [(one.item_id, one.code) for page in pool.publish() for one in page.refused]


def failing_for(item_id, function, item_id_of):
    def failing(*arguments):
        if item_id in item_id_of(*arguments):
            raise TypeError("a fault of ours")
        return function(*arguments)

    return failing


def test_a_fault_with_one_recall_refuses_that_recall_alone(link, name, monkeypatch):
    pool = RedisPool(link, name, rules(shards=2))
    monkeypatch.setattr(codec, "encode_item", failing_for("13", codec.encode_item, lambda item, _: [item.item_id]))
    applied = pool.admit([recall(number, -number) for number in range(40)])
    assert pool.top_ids() == [str(number) for number in range(40) if number != 13]
    assert (refused(pool), pool.survey().cursors[RECALLS]) == ([("13", "internal_error")], 40)
    (fault,) = applied.faults
    assert "(TypeError)" in fault.message and isinstance(fault.__cause__, TypeError)


def test_a_fault_with_what_is_stored_for_an_id_refuses_only_its_records(link, name, client):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("damaged")])
    client.hset(f"{pool.stored.shards[0].keys[0]}:items:0", codec.fields_of(["damaged"])[0], b"\4 too short")
    pool.admit([recall("before"), recall("damaged"), recall("after")])
    assert (refused(pool), pool.survey().size) == ([("damaged", "internal_error")], 3)


def test_a_fault_with_one_outcome_refuses_that_outcome_alone(link, name, monkeypatch):
    pool = RedisPool(link, name, rules())
    pool.admit([recall(number) for number in range(3)])
    pool.settle([dispatch(item, T0) for item in pool.top()])
    ids_of = lambda _, __, outcomes, ___: [one.item_id for one in outcomes]  # noqa: E731
    monkeypatch.setattr(lifecycle, "record", failing_for("1", lifecycle.record, ids_of))
    pool.record([outcome(number, T0 + 1) for number in range(3)])
    assert (refused(pool), pool.survey().backlogs) == ([("1", "internal_error")], {"q": 1})


def test_a_large_item_travels_once_a_batch_however_often_it_is_updated(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("x", payload=LARGE)])
    applied = pool.admit([recall("x", number) for number in range(1000)])
    assert len(LARGE) < applied.read_bytes < 2 * len(LARGE)
    assert [(item.score, item.payload) for item in pool.top()] == [(999, LARGE)]


def test_updates_of_many_large_items_stop_at_the_budget_and_leave_a_gap(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall(number, 0, payload=LARGE) for number in range(30)])
    span = pool.span(RECALLS, [recall(number, 1) for number in range(30)])
    applied = run(changes.admit(pool.stored, [span], T0, max_read_bytes=len(LARGE)))
    assert applied.gaps == {RECALLS}
    assert span.start < pool.survey().cursors[RECALLS] < span.end
    assert run(changes.admit(pool.stored, [span], T0)).gaps == set()
    assert pool.survey().counts["updated"] == 30


def test_the_cut_off_stays_for_a_while_after_a_dispatch_has_made_room(link, name):
    pool = RedisPool(link, name, rules(capacity=3, max_age_ms=10**6))
    pool.admit([recall(number, number) for number in range(10)])
    pool.settle([dispatch(pool.top()[0], T0)])
    assert pool.survey(T0 + CUTOFF_SHOWN_MS - 1).cutoff_score == 7
    assert pool.survey(T0 + CUTOFF_SHOWN_MS).cutoff_score is None


def test_observations_are_read_again_when_their_stream_no_longer_reaches_our_place(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("x")])
    pool.settle([dispatch(pool.top()[0], T0)])
    pool.record([outcome("x", T0 + 1)])
    survey = pool.survey(observed=[f"{2**60}-0"])  # as given by a server whose clock was ahead
    assert (len(survey.observations), survey.observing_again) == (1, True)
    survey = pool.survey(observed=survey.observed)
    assert (survey.observations, survey.observing_again) == ([], False)
