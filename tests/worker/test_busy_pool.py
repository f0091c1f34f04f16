"""A pool that dispatches in every round is looked after like an idle one."""

from tests.support.deployment import now_ms, pool, recall
from tests.support.waiting import wait_for


def test_a_pool_that_dispatches_in_every_round_still_expires_its_items(deployment):
    deployment.configure({"video": pool(max_age="1h", paused=True, pacing={"rate": 20})}).start()
    deployment.send([recall("old", 0, recalled_at=now_ms() - 1_800_000), *map(recall, range(5000))])
    wait_for(lambda: deployment.survey().size == 5001, "the items")
    deployment.change(paused=False).wait_for_dispatches(1)

    deployment.change(max_age="10m")

    wait_for(lambda: deployment.drops(reason="expired"), "the expiry", 30)
    assert [drop["item_id"] for drop in deployment.drops()] == ["old"]
    assert deployment.survey().size
