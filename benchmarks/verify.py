"""Time and peak memory of `pool-stream verify` over a long history: `python -m benchmarks.verify [RECORDS]`.

The history is written straight to a broker of its own. Nine in ten records are recalls, each of another item, in random
order; the rest are dispatches and their outcomes. One double dispatch is planted, and must be all that is found.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.harness.processes import measure_command
from pool_stream.config.loader import load
from pool_stream.demo.servers import LocalKafka, LocalRedis
from pool_stream.domain.pool.state import Drop, Item
from pool_stream.kafka.topics import Cluster
from pool_stream.store.outbox import Dropped
from pool_stream.worker.dispatch import output

BATCH = 1800  # recalls
DISPATCH_EVERY = 18  # with its outcome, that makes 20 records
RECALL = b'{"pool_id":"video","item_id":"%b","labels":{"risk":0.5}}'


def write_history(config, records):
    producer = Producer(
        {"bootstrap.servers": config.kafka["bootstrap.servers"], "compression.type": "lz4", "log_level": 0}
    )
    rules, topics = config.pools["video"], config.topics
    batches = records // (BATCH + 2 * BATCH // DISPATCH_EVERY)
    for batch in range(batches):
        at = int(time.time() * 1000) - 2000 * (batches - batch)
        ids = [f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}" for number in range(batch * BATCH, (batch + 1) * BATCH)]
        for item_id in ids:
            producer.produce(topics.recalls[0].topic, RECALL % item_id.encode(), timestamp=at)
        sent, dropped = ids[: BATCH // DISPATCH_EVERY], ids[BATCH // DISPATCH_EVERY :]
        for item_id in sent + sent[:1] if batch == batches // 2 else sent:
            item = Item(item_id, 0.5, False, 0, at, at, {"risk": 0.5}, b"")
            (record,) = output.dispatches(rules, [(item, "a", f"d{item_id}")], at)
            producer.produce(record.topic, record.value, timestamp=at)
            outcome = {"pool_id": "video", "item_id": item_id, "dispatch_id": f"d{item_id}"}
            producer.produce(topics.outcomes[0].topic, json.dumps(outcome), timestamp=at + 1500)
        drops = Dropped(at, rules.version, [Drop(item_id, "evicted", 0.5, at, False) for item_id in dropped])
        for record in output.drops(topics.drops, "video", [drops]):
            producer.produce(record.topic, record.value, timestamp=at)
        while len(producer) > 50_000:
            producer.poll(0.01)
    assert producer.flush(120) == 0


def measure(path):
    report, cost = measure_command("verify", "-c", path)
    found = {kind: finding["count"] for kind, finding in report["violations"].items() if finding["count"]}
    assert (found, report["unjudged"]) == ({"double_dispatch": 1}, {}), report
    return {"read": report["read"], **cost}


def main(records=10_000_000):
    with LocalKafka(fast_start=False) as kafka, LocalRedis() as redis, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pool-stream.yaml"
        pools = {"video": {"labels": {"risk": 0}, "score": "risk", "queues": {"a": {}}}}
        settings = {"kafka": {"bootstrap.servers": kafka.bootstrap}, "redis": {"url": redis.url}, "pools": pools}
        path.write_text(json.dumps(settings))
        Cluster(config := load(path)).ensure_topics()
        write_history(config, records)
        print(json.dumps(measure(path)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
