"""The main job, with real worker processes."""

import json
import random
from collections import Counter
from pathlib import Path

from pool_stream.domain import records
from tests.support.deployment import now_ms, pool, recall
from tests.support.waiting import wait_for


def test_a_paused_pool_keeps_the_best_and_then_sends_them_in_order_by_ratio(deployment):
    queues = {"a": {"weight": 3}, "b": {}}
    deployment.configure({"video": pool(capacity=200, paused=True, queues=queues, pacing={"rate": 150})})
    risks = [random.Random(number).randrange(50) for number in range(3000)]
    deployment.send(recall(number, risk) for number, risk in enumerate(risks))
    deployment.start()
    wait_for(lambda: len(deployment.drops()) == 2800, "the drops")
    assert deployment.dispatches() == []

    deployment.change(paused=False)
    sent = deployment.wait_for_dispatches(200)

    best = [str(number) for number in sorted(range(3000), key=lambda number: -risks[number])[:200]]
    in_order = sorted(sent, key=lambda one: (one["dispatched_at"], int(one["dispatch_id"].rpartition("-")[2])))
    assert [one["item_id"] for one in in_order] == best
    assert Counter(one["queue_id"] for one in sent) == {"a": 150, "b": 50}
    assert {drop["item_id"] for drop in deployment.drops(reason="evicted")} == {str(n) for n in range(3000)} - set(best)
