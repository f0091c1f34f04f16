"""What both example review tools know of a queue's `cancel_topic`."""

import json
import sys
from collections import OrderedDict
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

# Of each partition. One matters only until its dispatch expires, so this must outnumber a `review_timeout`'s worth.
REMEMBERED = 20_000
WAIT_S = 15


def partitions(consumer: Consumer, topic: str) -> list[int]:
    try:
        found = consumer.list_topics(topic, WAIT_S).topics[topic]
    except KafkaException as error:
        sys.exit(f"error: Kafka does not answer: {error.args[0].str()}. Check --bootstrap.")
    if found.error:
        sys.exit(f"error: can't use the topic {topic!r}: {found.error.str()}. Is it in a running worker's file?")
    return list(found.partitions)


def decode(message: Message, kind: str, mark: str) -> dict[str, Any]:
    """`mark` is a field that only this kind of record has."""
    try:
        record = json.loads(message.value() or b"")
    except ValueError:
        record = None
    if not isinstance(record, dict) or mark not in record:
        place = f"{message.topic()}:{message.partition()}:{message.offset()}"
        sys.exit(f"error: the record at {place} is not a {kind}. Is that the right topic?")
    return record


class Cancellations:
    """The latest ones. Each start reads them again, since one may have overtaken a dispatch that is still unread."""

    def __init__(self, bootstrap: str, topic: str, remembered: int = REMEMBERED) -> None:
        self._consumer = Consumer(
            {
                "bootstrap.servers": bootstrap,
                "group.id": f"reviewers.{topic}",  # never joined: each reader needs every partition
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
            }
        )
        self._remembered = remembered
        self._reasons: dict[int, OrderedDict[str, str]] = {n: OrderedDict() for n in partitions(self._consumer, topic)}
        self._behind = set(self._reasons)
        starts = []
        for number in self._reasons:
            first, end = self._consumer.get_watermark_offsets(TopicPartition(topic, number), WAIT_S)
            # The end of each transaction takes an offset too.
            starts.append(TopicPartition(topic, number, max(first, end - 2 * remembered)))
        self._consumer.assign(starts)

    def read(self) -> bool:
        """Takes in what has arrived, the first time up to the topic's end. Says whether there was any."""
        news = False
        while (message := self._consumer.poll(0.5 if self._behind else 0)) is not None or self._behind:
            if message is None:
                continue
            number = message.partition() or 0
            if not (error := message.error()):
                cancellation, reasons = decode(message, "cancellation", "cancelled_at"), self._reasons[number]
                reasons[cancellation["dispatch_id"]] = cancellation["reason"]
                if len(reasons) > self._remembered:
                    reasons.popitem(last=False)
                news = True
            elif error.code() == KafkaError._PARTITION_EOF:
                self._behind.discard(number)
            else:
                print(f"warning: {error.str()}", file=sys.stderr)
        return news

    def reason(self, dispatch_id: str) -> str | None:
        return next((reasons[dispatch_id] for reasons in self._reasons.values() if dispatch_id in reasons), None)

    def close(self) -> None:
        self._consumer.close()
