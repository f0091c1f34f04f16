"""An upstream system: it proposes made-up videos for review, and takes back those that their uploader deletes.

python examples/classifier.py --bootstrap 127.0.0.1:9092 --count 10000 --rate 200
"""

import argparse
import json
import random
import sys
import time
import uuid

from confluent_kafka import Producer

DELETED_SHARE = 0.02


def events(pool_id: str, dice: random.Random) -> list[dict]:
    video = {"pool_id": pool_id, "item_id": f"v-{uuid.uuid4().hex[:12]}"}
    labels = {"risk": round(dice.betavariate(1, 4), 3), "views": int(dice.lognormvariate(5, 2))}
    recall = video | {"labels": labels, "payload": {"url": f"https://example.com/{video['item_id']}"}}
    return [recall, video | {"action": "withdraw"}] if dice.random() < DELETED_SHARE else [recall]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bootstrap", default="127.0.0.1:9092")
    parser.add_argument("--topic", default="recalls")
    parser.add_argument("--pool", default="video")
    parser.add_argument("--count", type=int, default=10_000, help="videos")
    parser.add_argument("--rate", type=float, default=200, help="videos a second")
    options = parser.parse_args()
    if options.rate <= 0:
        parser.error("--rate must be above 0")

    def stop_if_undelivered(error, _message) -> None:
        if error:
            sys.exit(f"error: Kafka did not take a recall: {error.str()}")

    producer = Producer(
        {"bootstrap.servers": options.bootstrap, "enable.idempotence": True, "message.timeout.ms": 30_000}
    )
    dice, started = random.Random(1), time.monotonic()
    for number in range(options.count):
        for event in events(options.pool, dice):
            # Any key will do. This one keeps a video's recall and its withdrawal in order.
            producer.produce(options.topic, json.dumps(event), event["item_id"], on_delivery=stop_if_undelivered)
        producer.poll(0)
        time.sleep(max(0, started + number / options.rate - time.monotonic()))
    producer.flush()
    print(f"Proposed {options.count} videos.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
