import gzip
import json
import signal
import subprocess
from contextlib import suppress
from functools import partial

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.files.commands import COMMAND, run
from tests.support.waiting import wait_for


@pytest.fixture
def configure(tmp_path, kafka_bootstrap, name):
    def write(kafka=(), **topics):
        config = {
            "name": name,
            "kafka": {"bootstrap.servers": kafka_bootstrap, **dict(kafka)},
            "topics": {"recalls": [name], "outcomes": [f"{name}.o"]} | topics,
            "pools": {"v": {"labels": {"risk": 1}, "score": "1 / risk", "queues": {"q": {}}}},
        }
        (tmp_path / "pool-stream.yaml").write_text(json.dumps(config))

    write()
    return write


@pytest.fixture
def published(kafka_bootstrap, name):
    """Gives a topic's records by partition and offset, or None if there is no such topic."""
    consumer = Consumer({"bootstrap.servers": kafka_bootstrap, "group.id": name, "fetch.wait.max.ms": 20})

    def watermarks(partition):
        with suppress(KafkaException):  # a new partition has no leader for a moment
            return consumer.get_watermark_offsets(partition, timeout=30)

    def read(topic=name):
        if topic not in (topics := consumer.list_topics(timeout=30).topics):
            return None
        partitions = [TopicPartition(topic, index, 0) for index in topics[topic].partitions]
        count = sum(wait_for(partial(watermarks, partition), "a leader")[1] for partition in partitions)
        consumer.assign(partitions)
        messages = consumer.consume(count, 60) if count else []
        consumer.unassign()
        assert len(messages) == count and len({message.partition() for message in messages}) <= 1
        return [json.loads(message.value()) for message in messages]

    yield read
    consumer.close()


def test_a_file_arrives_whole_and_in_its_order(tmp_path, configure, published, name):
    ids = [f"{number * 7919 % 25_000:05}" for number in range(25_000)]  # more than the producer's queue holds
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress(("item_id,risk\n" + "".join(f"{i},0.5\n" for i in ids)).encode()))
    result = run(tmp_path, "send", "recalls", "f.csv.gz", "--pool", "v")
    assert (result.returncode, result.stdout) == (0, f"Sent 25,000 recalls to {name}.\n")
    assert published() == [{"pool_id": "v", "item_id": item_id, "labels": {"risk": 0.5}} for item_id in ids]


def test_refused_rows_are_listed_and_the_rest_are_sent(tmp_path, configure, published):
    rows = "pool_id,item_id,risk\nv,a,1\nv,7.3E+18,1\nw,b,1\nv,c,0\n"
    result = run(tmp_path, "send", "recalls", "-", "--json", stdin=rows)
    account = json.loads(result.stdout)
    assert (result.returncode, account["sent"], account["refused"], account["complete"]) == (1, 2, 2, True)
    for words in ("input:3: not sent: column 2", "input:4: not sent: the configuration", "input:5: sent, but may"):
        assert words in result.stderr
    assert [record["item_id"] for record in published()] == ["a", "c"]


def test_a_file_that_breaks_off_is_accounted_for(tmp_path, configure, published, name):
    result = run(tmp_path, "send", "outcomes", "-", "--pool", "v", stdin='[{"item_id": 1},\n{"item_id": 2},\n{"it')
    assert result.stdout == f"Sent 2 outcomes to {name}.o, through line 2. Nothing after that was sent.\n"
    assert result.returncode == 2 and "input:3: not valid JSON" in result.stderr
    assert len(published(f"{name}.o")) == 2


def test_a_record_that_kafka_rejects_stops_the_file_without_a_gap(
    tmp_path, configure, published, kafka_bootstrap, name
):
    admin = AdminClient({"bootstrap.servers": kafka_bootstrap})
    admin.create_topics([NewTopic(name, 1, config={"max.message.bytes": "2000"})])[name].result()
    configure({"batch.num.messages": 1, "compression.type": "none"})
    rows = "item_id,payload\n1,x\n2,x\n3," + "x" * 5000 + "\n" + "4,x\n" * 50
    result = run(tmp_path, "send", "recalls", "-", "--pool", "v", "--json", stdin=rows)
    account, arrived = json.loads(result.stdout), [record["item_id"] for record in published()]
    assert result.returncode == 1 and "too large" in result.stderr and len(result.stderr.splitlines()) == 1
    assert (account["sent"], account["sent_through_line"], account["complete"]) == (2, 3, False)
    assert arrived[:2] == ["1", "2"] and len(arrived) <= 2 + account["in_doubt"]


def test_a_pipe_is_sent_as_it_comes_and_a_signal_ends_it_with_an_account(tmp_path, configure, published):
    command = [*COMMAND, "send", "recalls", "-", "--pool", "v", "-c", "pool-stream.yaml"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print('{"item_id": 1}', file=process.stdin, flush=True)
        wait_for(published, "the first record")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1 and "through line 1. Nothing after" in process.stdout.read()


def test_no_topic_is_created_against_the_configuration(tmp_path, configure, published):
    configure(create=False)
    result = run(tmp_path, "send", "recalls", "-", "--pool", "v", stdin="item_id\n1\n")
    assert result.returncode == 1 and "topics.create" in result.stderr and "Sent 0" in result.stdout
    assert published() is None


def test_a_mapped_topic_is_used_only_when_it_is_named(tmp_path, configure, published, name):
    configure(
        recalls=[{"topic": name, "constants": {"pool_id": "v", "action": "withdraw"}, "fields": {"item_id": "id"}}]
    )
    result = run(tmp_path, "send", "recalls", "-", stdin='{"id": 1}')
    assert result.returncode == 2 and "--topic" in result.stderr
    assert run(tmp_path, "send", "recalls", "-", "--topic", name, stdin='{"id": 1}').returncode == 0
    assert published() == [{"id": 1}]
