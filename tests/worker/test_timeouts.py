from pool_stream.worker.dispatch.timeouts import OutcomeEnds, OutcomesRead


def test_nothing_times_out_until_every_partition_is_read():
    read, ends = OutcomesRead(), OutcomeEnds(1, {"a": 5, "b": 0})
    assert [read.up_to(ends, cursors) for cursors in ({"a": 4, "b": 0}, {"a": 5}, {"a": 5, "b": 0})] == [None, None, 1]


def test_a_pool_that_is_always_behind_still_gets_on():
    read = OutcomesRead()
    found = [read.up_to(OutcomeEnds(at, {"a": 10 * at}), {"a": 10 * at - 15}) for at in range(1, 7)]
    assert found == [None, None, 1, None, None, 4]


def test_a_rollback_takes_back_what_was_read():
    read, ends = OutcomesRead(), OutcomeEnds(1, {"a": 5})
    assert [read.up_to(ends, {"a": cursor}) for cursor in (5, 2)] == [1, None]
