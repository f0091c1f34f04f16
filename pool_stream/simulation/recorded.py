"""Traffic from the real topics, and shifts of reviewers that would explain the recorded outcomes. It only reads."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pool_stream.config.model import Config
from pool_stream.domain.partition import OUTCOMES, RECALLS, Partition
from pool_stream.domain.records import verdicts
from pool_stream.domain.rules import PoolRules
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.history import read_topics
from pool_stream.kafka.positions import Position
from pool_stream.kafka.reader import Message
from pool_stream.kafka.topics import Cluster
from pool_stream.simulation.scenario import Shift
from pool_stream.simulation.trace import Sorter
from pool_stream.simulation.traffic import Traffic, check_size

SHIFT_MS = 900_000


@dataclass(frozen=True, slots=True)
class Recording:
    traffic: Traffic
    reviewed_ats: list[int]
    truths: dict[str, bool]  # of the recalled items that were reviewed; empty if no verdict can be judged


def read_recording(
    config: Config, rules: PoolRules, start: Position, end: Position | None, on_record: Callable[[], None]
) -> Recording:
    pool_id = rules.pool_id
    truths: dict[str, bool] = {}
    has_verdicts = False
    decoders = input_decoders(config)
    sorter = Sorter(pool_id)
    reviews: dict[tuple[str, str | None], int] = {}  # a repeated outcome counts once
    for partition, messages in _batches(config, start, end):
        for _ in messages:
            on_record()
        decoded = decoders[partition.topic].decode(messages, partition.name)
        for record in decoded.records:
            if partition.role == RECALLS:
                sorter.keep(record, max(record.written_at, record.recalled_at))
            elif record.pool_id == pool_id and not record.closed:
                reviews.setdefault((record.item_id, record.dispatch_id), record.reviewed_at)
                is_violating = verdicts.is_violating(rules.violating_verdicts, record.verdict)
                truths[record.item_id] = is_violating or truths.get(record.item_id, False)
                has_verdicts |= record.verdict is not None
                check_size(len(reviews), "use a shorter stretch of the traffic")
        for message, refusal in decoded.refused:
            sorter.refuse(f"{partition}:{message.offset()}", refusal)
    notes = sorter.notes("--from", decoders.values())
    # Partitions are fetched in no fixed order, and a simulation must come out the same each time.
    traffic = Traffic.of(sorted(sorter.timed, key=lambda pair: (pair[1].source, pair[1].offset)))
    traffic.notes = notes
    recalled = traffic.first_recalls() if has_verdicts and rules.violating_verdicts else {}
    return Recording(traffic, sorted(reviews.values()), {one: truths[one] for one in recalled if one in truths})


def shifts_behind(reviewed_ats: list[int], start: int, duration_ms: int, handling_ms: int) -> list[Shift]:
    """For each quarter of an hour, the reviewers who would have made its outcomes. Fractions carry over."""
    counts = Counter((at - start) // SHIFT_MS for at in reviewed_ats if start <= at <= start + duration_ms)
    shifts = []
    owed = 0.0
    for index, at in enumerate(range(0, duration_ms, SHIFT_MS)):
        owed += counts[index] * handling_ms / min(SHIFT_MS, duration_ms - at)
        shifts.append(Shift.model_construct(at=at, reviewers=max(0, round(owed))))
        owed -= shifts[-1].reviewers
    return shifts


def _batches(config: Config, start: Position, end: Position | None) -> Iterator[tuple[Partition, list[Message]]]:
    cluster = Cluster(config)
    roles = {source.topic: RECALLS for source in config.topics.recalls}
    roles |= {source.topic: OUTCOMES for source in config.topics.outcomes}
    partitions = [
        partition for name, topic in cluster.describe(roles).items() for partition in topic.as_partitions(roles[name])
    ]
    for position in filter(None, (start, end)):
        position.check_names(partitions)
    starts = start.resolve(cluster, partitions)
    if start.offsets:  # they name recalls as a rule; the outcomes are then cut to the recalls' times
        starts = cluster.earliest(partition for partition in partitions if partition.role == OUTCOMES) | starts
    ends = cluster.ends(starts) | (end.resolve(cluster, starts) if end else {})
    return read_topics(config, starts, ends)
