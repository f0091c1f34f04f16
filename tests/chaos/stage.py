"""All that a campaign runs: its own servers, the workers and the traffic."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from tests.chaos import rules
from tests.chaos.checkpoint_requests import Requests
from tests.chaos.crew import Crew
from tests.chaos.stores import STORES
from tests.chaos.traffic import Traffic
from tests.support.brokers import ProxiedBrokers
from tests.support.deployment import Deployment, now_ms
from tests.support.servers import ProxiedKafka
from tests.support.waiting import wait_for

PATIENCE_S = 120  # far past any promise, since a campaign shares its cores with all that it starts

_BROKER = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000}
BROKERS = {1: ProxiedKafka, 3: ProxiedBrokers}


@dataclass
class Stage:
    kafka: ProxiedKafka | ProxiedBrokers
    store: object
    deployment: Deployment
    crew: Crew
    traffic: Traffic
    requests: Requests
    cut_short: set = field(default_factory=set)  # the ids of checkpoints that must never be sealed
    failovers_s: list = field(default_factory=list)  # how long new recalls waited, each time a broker was away

    def wait_for(self, condition, what):
        def checked():
            self.crew.check()
            self.traffic.check()
            self.requests.check()
            return condition()

        return wait_for(checked, what, PATIENCE_S)

    def wait_for_dispatch(self, of=any):
        """Until `any` or `all` of the pools have committed a dispatch that was written after this call."""
        since, latest, pools = now_ms(), self.traffic.dispatched_at, self.deployment.config.pools
        try:
            self.wait_for(lambda: of(latest.get(pool_id, 0) > since for pool_id in pools), "dispatches")
        except AssertionError as error:
            raise AssertionError(f"{error}; idle: {[p for p in pools if latest.get(p, 0) <= since]}") from None

    def wait_until_healed(self):
        self.store.wait_until_healed()
        if isinstance(self.kafka, ProxiedBrokers):
            self.kafka.wait_until_in_sync()
            self.kafka.spread_leaders()

    def an_owner(self, random):
        owner = self.traffic.owner(random.choice(list(self.deployment.config.pools)))
        return owner if owner in self.crew.running else random.choice(sorted(self.crew.running))


@contextmanager
def staged(folder, store_kind, seed, rate, brokers=1):
    with ExitStack() as parts:
        kafka = parts.enter_context(BROKERS[brokers](_BROKER | {"default.replication.factor": brokers}))
        store = parts.enter_context(STORES[store_kind]())
        deployment = Deployment(folder, "chaos", kafka.bootstrap, store.settings["url"])
        deployment.configure(rules.pools(), redis=store.settings)
        parts.enter_context(deployment.stores)
        traffic = parts.enter_context(Traffic(deployment, kafka.direct_bootstrap, seed, rate))
        crew = Crew(deployment)
        parts.callback(crew.close)
        crew.fill()
        requests = Requests(deployment, seed)
        parts.callback(requests.close)
        yield Stage(kafka, store, deployment, crew, traffic, requests)
