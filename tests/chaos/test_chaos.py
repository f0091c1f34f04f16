"""A short campaign for every test run. `make chaos` runs the long ones."""

import pytest

from tests.chaos.broker_faults import BROKER_FAULTS, ONE_BROKER_ONLY
from tests.chaos.campaign import deal, run_campaign
from tests.chaos.faults import FAULTS
from tests.chaos.stores import STORES

EPISODES = [
    ["worker_killed_as_it_commits", "redis_rolled_back"],
    ["worker_paused_in_a_transaction", "script_reply_lost", "commit_reply_lost"],
    ["redis_wiped_under_an_open_transaction"],
    ["redis_rolled_back_in_a_walk"],
    ["redis_flushed_in_a_load"],
    ["rolling_restart", "redis_at_maxmemory"],
]


@pytest.mark.timeout(600)
def test_the_promises_hold_through_a_short_campaign(tmp_path):
    episodes = [[FAULTS[name] for name in episode] for episode in EPISODES]
    totals = run_campaign(tmp_path, seed=1, store="single", episodes=episodes, rate=300)
    assert totals["faults"] == 10
    assert min(totals["checkpoints_sealed"], totals["checkpoints_cut_short"], totals["checkpoints_loaded"]) > 0
    assert min(totals["dispatches"], totals["drops"], totals["dead_letters"], totals["outcomes"]) > 0
    assert min(totals["second_reviews"], totals["cancelled_as_withdrawn"]) > 0


@pytest.mark.parametrize("store", STORES)
def test_a_seed_deals_the_same_episodes_and_every_kind_of_fault(store):
    kinds = {name for name, fault in FAULTS.items() if store in fault.stores}
    episodes = list(deal(7, store, 100))
    assert episodes == list(deal(7, store, 100)) != list(deal(8, store, 100))
    dealt = [fault.name for episode in episodes for fault in episode]
    assert (len(dealt), set(dealt)) == (100, kinds)


def test_three_brokers_get_their_own_faults_and_all_others_that_they_can():
    dealt = {fault.name for episode in deal(7, "single", 200, brokers=3) for fault in episode}
    on_one_broker = {name for name, fault in FAULTS.items() if "single" in fault.stores}
    assert dealt == on_one_broker - ONE_BROKER_ONLY | BROKER_FAULTS.keys()
