"""Traffic from a file of recalls."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pool_stream.domain.errors import Refusal, UsageError
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.events import UPDATE, Recall
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import LAST_TIME_MS, format_duration
from pool_stream.domain.wording import shown
from pool_stream.files.checks import as_messages
from pool_stream.files.reader import file_name, read_batches
from pool_stream.files.rows import Hints, Row
from pool_stream.simulation.content import START
from pool_stream.simulation.traffic import Traffic, check_size

NO_TIME = LAST_TIME_MS  # as the record's timestamp, it is what a missing time becomes, and it clamps no other


class Sorter:
    """Keeps one pool's recalls, and counts what it leaves out."""

    def __init__(self, pool_id: str) -> None:
        self.pool_id = pool_id
        self.timed: list[tuple[int, Recall]] = []
        self._others: Counter[str] = Counter()
        self._unusable = 0
        self._first_problem = ""

    def keep(self, recall: Recall, arrival: int) -> None:
        if recall.pool_id != self.pool_id:
            self._others[recall.pool_id] += 1
            return
        # No decision reads these.
        recall.payload = b""
        recall.key = None
        recall.value = b""
        self.timed.append((arrival, recall))
        check_size(len(self.timed), "use a shorter stretch of the traffic")

    def refuse(self, where: str, refusal: Refusal) -> None:
        self._unusable += 1
        self._first_problem = self._first_problem or f"{where}: {refusal.message}"

    def notes(self, source: str, decoders: Iterable[TopicDecoder]) -> list[str]:
        """Raises UsageError if nothing was kept, or only updates."""
        notes = [note for decoder in decoders for note in _mapping_notes(decoder)]
        if self._unusable:
            notes.append(f"Unusable records were left out: {self._unusable:,}. The first is {self._first_problem}.")
        if self._others:
            names = ", ".join(shown(name) for name, _ in self._others.most_common(3))
            notes.append(f"Recalls for other pools were left out: {self._others.total():,} ({names}); see --pool.")
        if all(record.action == UPDATE for _, record in self.timed):
            raise UsageError(" ".join([f"{source}: there is no recall for pool {shown(self.pool_id)}.", *notes]))
        return notes


def _mapping_notes(decoder: TopicDecoder) -> list[str]:
    topic = decoder.sources[0].topic
    notes = [f"In {topic}, {warning}." for warning in decoder.tally.warnings(1)]
    if decoder.tally.skipped:
        notes.append(f"Events of {topic} that no entry takes were skipped: {decoder.tally.skipped:,}.")
    return notes


def read_trace(
    path: Path, decoder: TopicDecoder, rules: PoolRules, hints: Hints, duration_ms: int, on_row: Callable[[], None]
) -> Traffic:
    """Recalls without any times are spread evenly over `duration_ms`."""
    sorter = Sorter(rules.pool_id)
    notes: list[str] = []
    rows_before = 0

    def take(rows: list[Row]) -> None:
        nonlocal rows_before
        decoded = decoder.decode(as_messages(rows, NO_TIME))
        refusals = {message.offset(): refusal for message, refusal in decoded.refused}
        for index, row in enumerate(rows):
            on_row()
            if refusal := row.problem or refusals.get(index):
                sorter.refuse(f"line {row.line}", refusal)
        for recall in decoded.records:
            recall.offset += rows_before
            sorter.keep(recall, recall.recalled_at)
        rows_before += len(rows)

    hints = replace(hints, notes_absent_labels=False)  # a study names those, whatever its source
    read_batches(path, "recalls", rules.pool_id, {rules.pool_id: rules}, hints, notes.append, take)
    notes += sorter.notes(file_name(path), [decoder])
    recalls = [recall for _, recall in sorter.timed]
    notes += _supply_times(recalls, duration_ms)
    traffic = Traffic.of((recall.recalled_at, recall) for recall in recalls)
    traffic.place_on_one_partition()
    traffic.notes = notes
    return traffic


def _supply_times(recalls: list[Recall], duration_ms: int) -> list[str]:
    previous = next((recall.recalled_at for recall in recalls if recall.recalled_at != NO_TIME), None)
    if previous is None:
        for index, recall in enumerate(recalls):
            recall.recalled_at = START + index * duration_ms // len(recalls)
        return [f"The trace has no times, so its recalls arrive evenly over {format_duration(duration_ms)}."]
    missing = 0
    for recall in recalls:
        if recall.recalled_at == NO_TIME:
            recall.recalled_at = previous
            missing += 1
        previous = recall.recalled_at
    return [f"Recalls without a time arrive with their neighbours: {missing:,}."] if missing else []
