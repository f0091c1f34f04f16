"""How far the workers' consumer group is behind its input topics."""

from typing import Any

from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.kafka import clients
from pool_stream.kafka.lanes import OUTCOMES, RECALLS
from pool_stream.kafka.topics import Cluster
from pool_stream.worker.background import in_background

PATIENCE_S = 3  # `status` is needed most when Kafka is in trouble


def read_lag(config: Config) -> dict[str, Any]:
    """`lag` is each topic's unread offsets, or None, and then `trouble` says why."""
    try:
        return {"lag": in_background(lambda: _lag(Cluster(config))).result(PATIENCE_S), "trouble": None}
    except TimeoutError:
        trouble = str(clients.trouble(config, "give the consumer lag", f"no answer within {PATIENCE_S} s"))
    except PoolStreamError as error:
        trouble = str(error)
    return {"lag": None, "trouble": trouble}


def _lag(cluster: Cluster) -> dict[str, int]:
    lanes = cluster.layout().of_role(RECALLS, OUTCOMES)
    committed, earliest, ends = cluster.committed(lanes), cluster.earliest(lanes), cluster.ends(lanes)
    lag = {lane.topic: 0 for lane in lanes}
    for lane in lanes:
        lag[lane.topic] += max(0, ends[lane] - max(earliest[lane], committed.get(lane, 0)))
    return lag
