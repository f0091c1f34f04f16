"""What a worker would make of the events that an input topic holds. It only reads, and only Kafka."""

from collections.abc import Iterator

from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.pool.trial import Tried, try_out
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.kafka.history import read_topics
from pool_stream.kafka.positions import Position
from pool_stream.kafka.topics import Cluster


def preview(
    config: Config, decoder: TopicDecoder, start: Position, end: Position | None, limit: int | None
) -> Iterator[tuple[str, list[Tried]]]:
    """Each event's position and results, in order within each partition. It ends where the topic ends now."""
    name = decoder.sources[0].topic
    cluster = Cluster(config)
    topic = cluster.describe([name]).get(name)
    if topic is None:
        raise PoolStreamError(f"Topic {name} does not exist, or this Kafka user may not see it.")
    partitions = topic.as_partitions(decoder.role)
    for position in filter(None, (start, end)):
        position.check_names(partitions)
    starts = start.resolve(cluster, partitions)
    ends = cluster.ends(starts)
    if end:
        ends |= {partition: min(at, ends[partition]) for partition, at in end.resolve(cluster, starts).items()}

    left = limit
    for partition, fetched in read_topics(config, starts, ends):
        messages = fetched[:left]
        tried = try_out(decoder.decode(messages, partition.name), config.pools)
        for message in messages:
            yield f"{partition}:{message.offset()}", tried.get(message.offset(), [])
        if left is not None:
            left -= len(messages)
            if not left:
                return
