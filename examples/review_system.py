"""A review system: it reads one queue, "reviews" each item, and reports the outcome. Ctrl-C ends it.

python examples/review_system.py --bootstrap 127.0.0.1:9092 --queue-topic review.video.main --seconds 0.1

With --cancel-topic, it answers a cancelled dispatch with `closed` instead of reviewing it.
"""

import argparse
import json
import sys
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime

from cancellations import Cancellations
from confluent_kafka import Consumer, Producer


def review(dispatch: dict, seconds: float, is_cancelled: bool) -> dict:
    """Put your own review tool here."""
    outcome = {key: dispatch[key] for key in ("pool_id", "item_id", "dispatch_id")}
    if is_cancelled or datetime.fromisoformat(dispatch["expires_at"]) < datetime.now(UTC):
        return outcome | {"status": "closed"}  # report what you skip, too
    time.sleep(seconds)
    verdict = "remove" if dispatch["labels"].get("risk", 0) > 0.6 else "keep"
    return outcome | {"status": "reviewed", "verdict": verdict, "reviewed_at": datetime.now(UTC).isoformat()}


def stop_if_undelivered(error, _message) -> None:
    if error:
        sys.exit(f"error: Kafka did not take an outcome: {error.str()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bootstrap", default="127.0.0.1:9092")
    parser.add_argument("--queue-topic", default="review.video.main")
    parser.add_argument("--cancel-topic", help="the queue's cancel_topic, if it has one")
    parser.add_argument("--outcome-topic", default="review-outcomes")
    parser.add_argument("--seconds", type=float, default=0.1, help="that one review takes")
    options = parser.parse_args()

    kafka = {"bootstrap.servers": options.bootstrap}
    producer = Producer(kafka | {"enable.idempotence": True, "message.timeout.ms": 30_000})
    reading = {
        "group.id": f"reviewers.{options.queue_topic}",
        "isolation.level": "read_committed",  # or you will see dispatches that were aborted
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
    }
    with closing(Consumer(kafka | reading)) as consumer, ExitStack() as stack, suppress(KeyboardInterrupt):
        cancellations = None
        if options.cancel_topic:
            cancellations = stack.enter_context(closing(Cancellations(options.bootstrap, options.cancel_topic)))
        consumer.subscribe([options.queue_topic])
        while True:
            message = consumer.poll(0.5)
            if cancellations:
                cancellations.read()
            if message is None:
                continue
            if message.error():
                print(f"warning: {message.error().str()}", file=sys.stderr)
                continue
            dispatch = json.loads(message.value())
            is_cancelled = bool(cancellations and cancellations.reason(dispatch["dispatch_id"]))
            outcome = review(dispatch, options.seconds, is_cancelled)
            producer.produce(options.outcome_topic, json.dumps(outcome), on_delivery=stop_if_undelivered)
            producer.flush()
            # Only now. After a crash the outcome may repeat, and it counts once.
            consumer.store_offsets(message)
            print(
                f"{dispatch['item_id']!r} score {dispatch['score']:.2f}: {outcome.get('verdict', 'closed')}", flush=True
            )


if __name__ == "__main__":
    main()
