"""What waits in the input topics, as `status` gives it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pool_stream.background import in_background
from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.partition import OUTCOMES, RECALLS
from pool_stream.domain.status import KafkaStatus
from pool_stream.kafka import clients
from pool_stream.kafka.topics import Cluster
from pool_stream.kafka.watermarks import Lookup, Watermarks

PATIENCE_S = 3  # `status` is needed most when Kafka is in trouble


class Answer(NamedTuple):
    lookup: Lookup
    lacks_checkpoint_topic: bool = False


def ask_kafka(config: Config) -> Answer:
    try:
        return in_background(lambda: _ask(Cluster(config))).result(PATIENCE_S)
    except TimeoutError:
        trouble = str(clients.trouble(config, "give the consumer lag", f"no answer within {PATIENCE_S} s"))
    except PoolStreamError as error:
        trouble = str(error)
    return Answer(Lookup(trouble=trouble))


def describe(lookup: Lookup, of_pools: Iterable[Mapping[str, int] | None]) -> KafkaStatus:
    """A topic's lag is that of whoever is furthest behind: the group's offset moves on without a pool that is stuck."""
    watermarks = lookup.watermarks
    if not watermarks:
        return KafkaStatus(lag=None, held_back=None, trouble=lookup.trouble)
    of_group = watermarks.lag({partition.name: offset for partition, offset in watermarks.committed.items()})
    lags = [of_group, *filter(None, of_pools)]
    held_back: dict[str, dict[str, int]] = {topic: {} for topic in of_group}
    for partition in watermarks.written:
        if offsets := watermarks.held_back(partition):
            held_back[partition.topic][str(partition.number)] = offsets
    lag = {topic: max(lag[topic] for lag in lags) for topic in of_group}
    return KafkaStatus(lag=lag, held_back=held_back, trouble=None)


def _ask(cluster: Cluster) -> Answer:
    layout = cluster.layout()
    watermarks = Watermarks.read(cluster, layout.of_role(RECALLS, OUTCOMES))
    return Answer(Lookup(watermarks), cluster.config.topics.checkpoints not in layout.topics)
