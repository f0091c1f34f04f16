"""Which input records the workers read with another mapping than the file's, which is the only one verify has.

A mapping changes only with a restart, and every start leaves takeover records that give each mapping's version. A
record that was written before the last worker with another version was replaced may have been read by that worker.
"""

from collections.abc import Iterator, Sequence

from pool_stream.admin.past import Past
from pool_stream.domain.partition import Partition
from pool_stream.domain.records.sources import versions
from pool_stream.domain.times import LAST_TIME_MS, format_time
from pool_stream.kafka.topics import Cluster

_STILL = LAST_TIME_MS  # no worker with the file's mapping has taken over yet


class Mappings:
    def __init__(self, cluster: Cluster, past: Past, partitions: Sequence[Partition], skew_ms: int) -> None:
        topics = cluster.config.topics
        self._changed_at: dict[str, int] = {}  # by topic
        self._changed_offsets: dict[Partition, int] = {}
        for topic, version in versions((*topics.recalls, *topics.outcomes)).items():
            if changed_at := _changed_at(past, topic, version):
                changed_at = self._changed_at[topic] = min(changed_at + skew_ms, _STILL)
                of_topic = [partition for partition in partitions if partition.topic == topic]
                self._changed_offsets |= cluster.at_time(of_topic, changed_at)
        self._cluster = cluster
        self._unknown_until = _unknown_until(past)
        self._unjudged_topics: set[str] = set()
        self._first_suspects: dict[Partition, int] = {}

    def outcomes_changed_at(self) -> int:
        return max(
            (self._changed_at.get(source.topic, 0) for source in self._cluster.config.topics.outcomes), default=0
        )

    def note_unjudged_backlog(self) -> None:
        self._unjudged_topics.update(source.topic for source in self._cluster.config.topics.outcomes)

    def explains(self, partition: Partition, offset: int) -> bool:
        """Asked of a record that would otherwise be a violation."""
        if offset < self._changed_offsets.get(partition, 0):
            self._unjudged_topics.add(partition.topic)
            return True
        self._first_suspects[partition] = min(offset, self._first_suspects.get(partition, offset))
        return False

    def hints(self, *, backlog_is_broken: bool) -> Iterator[str]:
        for topic in sorted(self._unjudged_topics & self._changed_at.keys()):
            if self._changed_at[topic] == _STILL:
                yield (
                    f"The workers last read {topic} with another mapping than this file's. "
                    "Give verify the file that they run with, or restart them with this one."
                )
            else:
                since = format_time(self._changed_at[topic])
                yield f"The mapping of {topic} was changed. `--from {since}` judges only what was read with today's."
        if self._unknown_until:
            restarts = self._cluster.at_time(self._first_suspects, self._unknown_until)
            if backlog_is_broken or any(
                offset < restarts[partition] for partition, offset in self._first_suspects.items()
            ):
                since = format_time(self._unknown_until)
                yield (
                    f"verify reads old records with today's topic mappings, and the journal does not show which were "
                    f"in force before {since}. If one has changed, these may be false alarms: try `--from {since}`."
                )


def _changed_at(past: Past, topic: str, version: str) -> int:
    """When the last worker that is known to have had another mapping was replaced, or 0."""
    changed_at = 0
    for takeovers in past.takeovers.values():
        ends = [*(takeover.at for takeover in takeovers[1:]), _STILL]
        for takeover, end in zip(takeovers, ends, strict=True):
            if takeover.inputs.get(topic, version) != version:
                changed_at = max(changed_at, end)
    return changed_at


def _unknown_until(past: Past) -> int:
    """The latest takeover from a worker whose mappings are unknown: it gave none, or retention hides them."""
    until = 0
    for partition, takeovers in past.takeovers.items():
        is_unknown = partition in past.cut_partitions
        for takeover in takeovers:
            if is_unknown:
                until = max(until, takeover.at)
            is_unknown = not takeover.inputs
    return until
