"""Time and peak memory of `pool-stream report` over a long history: `python -m benchmarks.report [RECORDS]`.

The history is written straight to a broker of its own. Half of the records are dispatches, each with its own item and
`author`, and half their outcomes. One dispatch in twenty is an audit, and as many items again are evicted.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.harness.processes import measure_command
from pool_stream.config.loader import load
from pool_stream.demo.servers import LocalKafka
from pool_stream.domain.pool.state import Drop, Item
from pool_stream.kafka.topics import Cluster
from pool_stream.store.outbox import Dropped
from pool_stream.worker.dispatch import output

BATCH = 1000  # dispatches
AUDIT_EVERY, VIOLATING_EVERY = 20, 7
OUTCOME = b'{"pool_id":"video","item_id":"%b","dispatch_id":"d%b","verdict":"%b"}'


def write_history(config, dispatches):
    servers = config.kafka["bootstrap.servers"]
    producer = Producer({"bootstrap.servers": servers, "compression.type": "lz4", "log_level": 0})
    rules, topics = config.pools["video"], config.topics
    start = int(time.time() * 1000) - 2 * dispatches - 2000
    for first in range(0, dispatches, BATCH):
        at = start + 2 * first
        ids = {number: f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}" for number in range(first, first + BATCH)}
        items = [Item(one, n * 0.618 % 1, False, 0, at - n % 999, at, {"author": one}, b"") for n, one in ids.items()]
        audits = {item.item_id: 1 / AUDIT_EVERY for item in items[::AUDIT_EVERY]}
        for record in output.dispatches(rules, [(item, "a", f"d{item.item_id}") for item in items], at, audits=audits):
            producer.produce(record.topic, record.value, timestamp=at)
        for number, one in ids.items():
            outcome = OUTCOME % (one.encode(), one.encode(), b"keep" if number % VIOLATING_EVERY else b"remove")
            producer.produce(topics.outcomes[0].topic, outcome, timestamp=at + 1500)
        drops = Dropped(at, rules.version, [Drop(f"x{one}", "evicted", 0.1, at, False) for one in ids.values()])
        for record in output.drops(topics.drops, "video", [drops]):
            producer.produce(record.topic, record.value, timestamp=at)
        while len(producer) > 50_000:
            producer.poll(0.01)
    assert producer.flush(120) == 0


def measure(path, dispatches):
    page = path.with_name("report.html")
    report, cost = measure_command("report", "video", "--by", "author", "--report", page, "-c", path)
    violations = len(range(0, dispatches, VIOLATING_EVERY))
    missed = AUDIT_EVERY * len(range(0, dispatches, VIOLATING_EVERY * AUDIT_EVERY))
    assert (report["reviewed"], report["violations"], report["missed"]["estimate"]) == (dispatches, violations, missed)
    return cost


def main(records=10_000_000):
    dispatches = records // 2 // BATCH * BATCH
    with LocalKafka(fast_start=False) as kafka, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pool-stream.yaml"
        pools = {"video": {"score": 1, "violating_verdicts": ["remove"], "queues": {"a": {}}}}
        path.write_text(json.dumps({"kafka": {"bootstrap.servers": kafka.bootstrap}, "pools": pools}))
        Cluster(config := load(path)).ensure_topics()
        write_history(config, dispatches)
        print(json.dumps(measure(path, dispatches)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
