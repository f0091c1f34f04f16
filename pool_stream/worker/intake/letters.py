"""Dead letters of records that reached no pool. They are committed with the offsets that pass them, and so once."""

from collections.abc import Collection, Iterable

from pool_stream.domain.errors import Refusal
from pool_stream.domain.partition import Partition
from pool_stream.domain.records.messages import headers_of
from pool_stream.kafka.reader import Message
from pool_stream.kafka.transactions import Outgoing
from pool_stream.worker.dispatch import output

# Past either, reading waits for a commit.
_MAX_LETTERS = 10_000
_MAX_BYTES = 8 * 1024 * 1024

Letters = dict[tuple[Partition, int], Outgoing]  # by source and offset


class PendingLetters:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._letters: Letters = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._letters)

    @property
    def is_full(self) -> bool:
        return len(self._letters) >= _MAX_LETTERS or self._bytes >= _MAX_BYTES

    def pending(self) -> Letters:
        return self._letters.copy()

    def add(self, partition: Partition, message: Message, refusal: Refusal) -> None:
        """An event gets one letter, with the first cause, however many of its topic's entries fail on it."""
        offset = message.offset() or 0
        if (partition, offset) in self._letters:
            return
        try:
            headers = headers_of(message)
        except Refusal:  # the letter says that it is not whole
            headers = None
        letter = output.dead_letter(
            self._topic,
            partition,
            offset,
            message.key(),
            message.value(),
            refusal.code,
            refusal.message,
            headers=headers,
        )
        self._letters[partition, offset] = letter
        self._bytes += _size(letter)

    def discard(self, partitions: Collection[Partition]) -> None:
        self.remove([place for place in self._letters if place[0] in partitions])

    def remove(self, places: Iterable[tuple[Partition, int]]) -> None:
        for place in places:
            self._bytes -= _size(self._letters.pop(place))


def _size(letter: Outgoing) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in letter.headers or ())
    return len(letter.value or b"") + len(letter.key or b"") + headers
