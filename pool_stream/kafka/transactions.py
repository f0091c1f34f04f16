"""One transaction at a time: produce, flush, send offsets, commit.

Each producer lives on a thread of its own, which can be left behind: after a broker restart a call may never return.
"""

import queue
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from pool_stream.config.model import Config
from pool_stream.domain.partition import Partition
from pool_stream.kafka import clients
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.fatal import fatal_errors_unwrapped

log = structlog.get_logger()

T = TypeVar("T")

_FLUSH_S = 4.0
_CALL_S = 5.0
_GRACE_S = 1.0  # past a call's own timeout, before its thread is left behind
_SLOW_COMMIT_S = 2.0
_INIT_S = 10.0
_MAX_RETRIES = 3
_FENCED = (KafkaError.ILLEGAL_GENERATION, KafkaError.UNKNOWN_MEMBER_ID, KafkaError.REBALANCE_IN_PROGRESS)
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    partition: int = -1  # if given, the commit tells the record's offset
    headers: list[tuple[str, str | bytes | None]] | None = None


class Aborted(KafkaTrouble):
    """It has had no effect. If the brokers answered but refused a record, `refused` holds the suspect topics."""

    def __init__(self, message: str, refused: set[str] | None = None, *, is_fenced: bool = False) -> None:
        super().__init__(message)
        self.refused = refused
        self.is_fenced = is_fenced  # by a rebalance, which happens to healthy workers too


class Truncated(Aborted):
    """A record landed before an offset that its partition is known to have reached, so Kafka has lost records."""

    def __init__(self, ends: Mapping[Partition, int]) -> None:
        super().__init__(f"Kafka lost the end of {', '.join(map(str, ends))}.")
        self.ends = ends  # where each such partition ended before this transaction


class InDoubt(KafkaTrouble):
    """The transaction may have been committed, or may be yet."""


def _nothing() -> bool:
    return False


class Transactor:
    def __init__(self, config: Config, worker_id: str, meanwhile: Callable[[], bool] = _nothing) -> None:
        """`meanwhile` does a little other work while a commit waits, and gives whether there is more."""
        self._config = config
        self._meanwhile = meanwhile
        self._id = f"{config.name}.{worker_id}"
        self._begin_epoch()

    def is_ready(self) -> bool:
        """Never blocks. A new producer is ready once the broker has ended all that its predecessor left open."""
        if not self._initialised.done():
            if time.monotonic() < self._initialise_by:
                return False
            cause: Any = "it did not answer in time"
        elif not (cause := self._initialised.exception()):
            return True
        elif time.monotonic() < self._initialise_by - _INIT_S:  # a refusal comes at once: don't spin on it
            return False
        self._renew()
        raise clients.trouble(self._config, "start a transactional producer", cause)

    def commit(self, records: Sequence[Outgoing], offsets: Mapping[Partition, int], fence: object) -> list[int]:
        """Gives the offsets of the records that name their partition. Raises Aborted or InDoubt.

        Such a partition must be in `offsets`, with an offset that it has reached. That is moved past the new records.
        """
        assert offsets, "without an offset, the broker does not check the fence"
        producer = self._producer
        try:  # with no other work beside it: each delivery report would have to wait for the interpreter's lock
            placed = producer.wait(partial(producer.write, records), _FLUSH_S + len(records) / 10_000)
        except (KafkaException, TimeoutError) as error:
            raise self._abort("take this round's records", error, producer.refused()) from None
        landed = _by_partition(records, placed, offsets)
        if ends := {partition: at[0] for partition, at in landed.items() if at[0] < offsets[partition]}:
            self._renew()  # the next producer's start aborts the transaction
            raise Truncated(ends)
        offsets = {**offsets, **{partition: at[-1] + 1 for partition, at in landed.items()}}
        try:
            producer.wait(partial(producer.send_offsets, offsets, fence), _CALL_S, self._meanwhile)
        except (KafkaException, TimeoutError) as error:
            raise self._abort("add offsets to the transaction", error, None) from None
        try:
            was_disturbed = producer.wait(producer.commit, _CALL_S, self._meanwhile)
        except (KafkaException, TimeoutError) as error:
            self._renew()
            raise InDoubt(str(self._trouble("confirm a commit", error))) from None
        if was_disturbed:
            self._renew()  # a copy of the commit request may still be on its way, and would end the next transaction
        return placed

    def close(self) -> None:
        self._producer.discard()

    def _abort(self, doing: str, error: KafkaException | TimeoutError, refused: set[str] | None) -> Aborted:
        message = str(self._trouble(doing, error))
        if isinstance(error, KafkaException) and error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._renew()  # the broker may have opened no transaction, and then takes an abort for a fatal error
            return Aborted(message, refused)
        if isinstance(error, KafkaException) and not error.args[0].fatal():
            try:
                self._producer.wait(self._producer.abort, _CALL_S)
                if not self._producer.was_disturbed():
                    return Aborted(message, refused, is_fenced=error.args[0].code() in _FENCED)
            except (KafkaException, TimeoutError) as failure:
                log.warning(f"{self._trouble('abort a transaction', failure)} The next producer's start aborts it.")
        self._renew()
        return Aborted(message)

    def _trouble(self, doing: str, error: KafkaException | TimeoutError) -> KafkaTrouble:
        return clients.trouble(self._config, doing, error if isinstance(error, KafkaException) else "the call hangs")

    def _renew(self) -> None:
        self._producer.discard()
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._producer = _Producer(self._config, self._id)
        self._initialised = self._producer.start(self._producer.initialise)
        self._initialise_by = time.monotonic() + _INIT_S + _GRACE_S


class _Producer:
    def __init__(self, config: Config, transactional_id: str) -> None:
        self._errors: list[KafkaError] = []
        self._undelivered: Counter[str] = Counter()
        self._failed: dict[str, KafkaError] = {}
        self._client = clients.transactional_producer(config, transactional_id, error_cb=self._errors.append)
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="producer", daemon=True).start()

    def start(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((call, future))
        return future

    def wait(self, call: Callable[[], T], timeout_s: float, meanwhile: Callable[[], bool] = _nothing) -> T:
        deadline = time.monotonic() + timeout_s + _GRACE_S
        future = self.start(call)
        has_more = True
        while has_more and not future.done() and time.monotonic() < deadline:
            try:
                has_more = meanwhile()
            except Exception as error:  # it must not pass for a failure of the call, which may well succeed
                raise RuntimeError("the work beside a transaction failed") from error
        return future.result(max(0.0, deadline - time.monotonic()))

    def discard(self) -> None:
        self._calls.put(None)

    def refused(self) -> set[str]:
        return set(self._failed) or {topic for topic, count in self._undelivered.items() if count}

    def initialise(self) -> None:
        self._client.init_transactions(_INIT_S)

    def write(self, records: Sequence[Outgoing]) -> list[int]:
        client = self._client
        deadline = time.monotonic() + _FLUSH_S
        placed: list[int] = []
        client.poll(0)
        self._errors.clear()
        self._failed.clear()
        self._undelivered = Counter(record.topic for record in records)
        client.begin_transaction()
        for topic, key, value, partition, headers in records:
            report: Callable[[KafkaError | None, Message], None] = self._delivered
            if partition >= 0:
                report = partial(self._placed, placed, len(placed))
                placed.append(-1)
            while True:
                try:
                    client.produce(topic, value, key, partition, on_delivery=report, headers=headers)
                    break
                except BufferError:
                    self._flush(deadline)
                except KafkaException as error:
                    if error.args[0].code() != KafkaError._STATE:
                        self._failed[topic] = error.args[0]
                    self._raise_if_denied()
                    raise
        # Flush before the offsets are sent. If they pass the fence, these records are then in the journal ahead of
        # any later owner's takeover record, and that owner reads them before it dispatches.
        self._flush(deadline)
        return placed

    def send_offsets(self, offsets: Mapping[Partition, int], fence: object) -> None:
        partitions = [
            TopicPartition(partition.topic, partition.number, offset) for partition, offset in offsets.items()
        ]
        _retrying(partial(self._client.send_offsets_to_transaction, partitions, fence))

    def commit(self) -> bool:
        """Gives whether it was disturbed, or so slow that it may have been."""
        started = time.monotonic()
        _retrying(self._client.commit_transaction)
        return self.was_disturbed() or time.monotonic() - started > _SLOW_COMMIT_S

    def abort(self) -> None:
        _retrying(self._client.abort_transaction)

    def was_disturbed(self) -> bool:
        self._client.poll(0)
        return any(error.code() in (KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN) for error in self._errors)

    def _flush(self, deadline: float) -> None:
        left = self._client.flush(max(0.0, deadline - time.monotonic()))
        for topic, error in self._failed.items():
            raise KafkaException(KafkaError(error.code(), f"topic {topic}: {error.str()}"))
        if left or self._undelivered.total():
            self._raise_if_denied()
            raise KafkaException(
                KafkaError(KafkaError._MSG_TIMED_OUT, f"no delivery to {', '.join(sorted(self.refused())[:5])}")
            )

    def _raise_if_denied(self) -> None:
        """Records for a forbidden topic are merely purged. The cause comes with the next transactional call."""
        try:
            self._client.begin_transaction()  # within a transaction it does nothing else
        except KafkaException as error:
            if (code := error.args[0].code()) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                topics = " or ".join(sorted(self.refused())[:5])
                raise KafkaException(KafkaError(code, f"not authorized to write to {topics}")) from None

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self._undelivered[message.topic() or ""] -= 1
        elif error.code() not in _PURGED:
            self._failed[message.topic() or ""] = error

    def _placed(self, placed: list[int], index: int, error: KafkaError | None, message: Message) -> None:
        self._delivered(error, message)
        offset = message.offset()
        placed[index] = -1 if offset is None else offset

    def _serve(self) -> None:
        while work := self._calls.get():
            call, future = work
            try:
                with fatal_errors_unwrapped():
                    future.set_result(call())
            except Exception as error:
                _drop_locals(error)
                future.set_exception(error)
        try:
            with fatal_errors_unwrapped():
                self._client.purge(blocking=False)
                self._client.poll(0)
        except KafkaException as error:  # a fatal error that came after the last call
            log.info("a discarded producer had failed", cause=error.args[0].name())
        del self._client  # here, since its destructor can block too


def _drop_locals(error: BaseException | None) -> None:
    """They hold the client. Its destructor would then run on whichever thread collects the error, and may block."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _by_partition(
    records: Sequence[Outgoing], placed: list[int], partitions: Iterable[Partition]
) -> dict[Partition, list[int]]:
    """The offsets of the records that name their partition, in order."""
    by_partition = {(partition.topic, partition.number): partition for partition in partitions}
    placed_records = (record for record in records if record.partition >= 0)
    landed: dict[Partition, list[int]] = {}
    for record, offset in zip(placed_records, placed, strict=True):
        landed.setdefault(by_partition[record.topic, record.partition], []).append(offset)
    return landed


def _retrying(call: Callable[[float], None]) -> None:
    deadline = time.monotonic() + _CALL_S
    for attempts_left in reversed(range(_MAX_RETRIES)):
        try:
            call(max(0.01, deadline - time.monotonic()))
            break
        except KafkaException as error:
            if not (error.args[0].retriable() and attempts_left and time.monotonic() < deadline):
                raise
