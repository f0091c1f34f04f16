"""`check`."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from pool_stream.admin.check import memory
from pool_stream.demo.servers import LocalRedis
from pool_stream.domain.pool.state import MEMORIES, AsSent, Sent, Settlement
from pool_stream.domain.records.events import Recall
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.kafka import journal
from pool_stream.store import changes, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.spans import Span
from tests.support.deployment import now_ms, pool, recall
from tests.support.servers import ask
from tests.support.waiting import wait_for

SMALL = {"capacity": 100, "pacing": {"policy": "adaptive"}}


def complaints(said):
    return [
        f"{one['level']} {one['subject']}: {one['message']}" for one in said.json["findings"] if one["level"] != "ok"
    ]


def bytes_in_keys(stored):
    """Not `used_memory`, which swings by hundreds of kilobytes between equal runs. The outbox counts as headroom."""
    with stored.link.nodes()[0].client() as client:
        return sum(client.memory_usage(key, samples=0) for key in client.scan_iter() if b"outbox" not in key)


def test_offline_it_reads_kafka_properties_and_needs_no_server(deployment, cli, nowhere):
    kafka = {"bootstrap.servers": nowhere, "security.protocol": "ssl", "ssl.ca.location": "not-on-this-machine.pem"}
    deployment.configure({"video": pool()}, create=False, kafka=kafka, redis={"url": f"redis://{nowhere}"})
    assert "is valid: 1 pool," in cli("check", "--offline").out
    deployment.configure(create=False, kafka=kafka | {"lingr.ms": 5})
    line = deployment.config.locate("kafka", "lingr.ms")
    assert f'{line}: kafka: No such configuration property: "lingr.ms"' in cli("check", "--offline", status=2).err


def test_missing_topics_fail_only_when_they_may_not_be_created(deployment, cli):
    deployment.configure({"video": pool(**SMALL)}, create=False)
    missing, no_checkpoints = complaints(cli("check", "--json"))
    assert no_checkpoints.startswith("warning checkpoints") and "`pool-stream run` does that" in no_checkpoints
    assert missing.startswith("warning topics") and deployment.recalls in missing
    deployment.configure(create=False, topics=deployment.settings["topics"] | {"create": False})
    assert "Create them" in cli("check", status=1).out

    deployment.configure(topics=deployment.settings["topics"] | {"create": True})
    wait_for(lambda: not complaints(cli("check", "--json", status=None)), "a clean check")


def test_each_unfit_topic_is_named_with_its_mend(deployment, cli, name, kafka_bootstrap):
    deployment.configure({"video": pool(**SMALL)}, create=False)
    unfit = {
        "recalls": {"retention.bytes": "1000000"},
        "outcomes": {"retention.ms": "1800000"},
        "checkpoints": {"cleanup.policy": "compact,delete", "retention.ms": "3600000"},
        "journal": {"cleanup.policy": "compact"},
        "drops": {"retention.ms": "60000"},
        "dead-letters": {"retention.bytes": "1000000"},
        "video.q": {"max.message.bytes": "10000"},
    }
    admin = AdminClient({"bootstrap.servers": kafka_bootstrap})
    for future in admin.create_topics([NewTopic(f"{name}.{one}", 2, config=unfit[one]) for one in unfit]).values():
        future.result(60)
    wait_for(lambda: len(deployment.cluster.describe(f"{name}.{one}" for one in unfit)) == len(unfit), "the topics")
    deployment.send(map(recall, range(3)))
    for future in admin.delete_records([TopicPartition(deployment.recalls, 0, 1)]).values():
        future.result(60)
    deployment.producer.produce(f"{name}.journal", journal.encode(journal.Takeover("w", partitions=1, at=0)), b"key")
    deployment.producer.flush(60)

    found = sorted(complaints(cli("check", "--json", status=1)))

    starts = [
        "error journal: The journal had 1 partitions and now has 2",
        f"error topic {name}.checkpoints: cleanup.policy is compact,delete",
        f"error topic {name}.journal: cleanup.policy is compact",
        f"error topic {name}.outcomes: It keeps records for 30m, but a restore from a checkpoint needs 1h",
        f"error topic {name}.recalls: retention.bytes is 1000000 and a partition reaches back only",
        f"error topic {name}.video.q: max.message.bytes is 10000",
        f"warning topic {name}.dead-letters: retention.bytes is 1000000, so a flood",
        f"warning topic {name}.drops: It keeps records for 1m",
    ]
    assert [one[: len(start)] for one, start in zip(found, starts, strict=True)] == starts


@pytest.mark.parametrize("flavor", ["redis-7", "valkey"])
def test_an_unfit_redis_is_named_with_its_mend(deployment, cli, redis_url, flavor):
    with LocalRedis(flavor=flavor) as server:
        standby = {"url": f"redis://app:hunter2@{server.address}", "capacity_fraction": 0.5}
        deployment.configure(
            {"video": pool(**SMALL | {"capacity": 200_000})}, redis={"url": redis_url, "standby": standby}
        )

        def complaint(*command):
            ask(server, *command)
            said = cli("check", "--json", status=None)
            assert "hunter2" not in said.out + said.err
            (found,) = complaints(said)
            return found

        assert "Check the user and password in redis.standby.url" in complaint("PING")
        assert "refused to run a script" in complaint(
            "ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all", "-script"
        )
        assert "may not run XADD, ZADD" in complaint("ACL", "SETUSER", "app", "+@all", "-zadd", "-xadd")
        ask(server, "ACL", "SETUSER", "app", "+@all")
        short = complaint("CONFIG", "SET", "maxmemory", "20mb")
        assert short.startswith("warning memory standby") and "lower capacity_fraction" in short
        assert "maxmemory-policy allkeys-lru" in complaint("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")


@pytest.mark.parametrize(("id_bytes", "payload_bytes"), [(8, 10), (36, 400)])
@pytest.mark.parametrize("retry_timeouts", [0, 1])
def test_the_memory_estimate_is_near_what_redis_uses(deployment, own_redis, id_bytes, payload_bytes, retry_timeouts):
    rules = pool(capacity=20_000, retry_timeouts=retry_timeouts)
    deployment.configure({"video": rules}, create=False, redis={"url": own_redis.url})
    stored, now = deployment.stored(), now_ms()
    run(upkeep.position(stored, Positioning(create=True), now))
    ids = [f"{number:0{id_bytes}}" for number in range(20_000)]
    payload = b'"%b"' % (b"x" * payload_bytes)
    recalls = [Recall("video", item_id, now, {"risk": int(item_id) / 7}, payload) for item_id in ids]
    as_sent = AsSent(0.5, now, now, 2**31, 0, 10**6, (now, now, 2**31, 0, 10**6)) if retry_timeouts else None
    still_open = Sent("0123456789abcdef-123", "vendor_a", now, expires_at=now + 3_600_000, as_sent=as_sent)
    sent = [Settlement(item_id, now + 1, still_open) for item_id in ids[200:]]  # the rest are its sample

    for change, records in ((changes.admit, recalls), (changes.settle, sent)):
        for offset, record in enumerate(records):
            record.offset = offset
        run(change(stored, [Span(None, 0, 0, records)], now))
        assert 0.9 < run(memory.estimate(stored)).now / bytes_in_keys(stored) < 1.25


def test_the_memory_estimate_counts_all_that_a_pool_keeps(deployment, own_redis):
    rules = pool(
        labels={"risk": 0, "by": 0, "author": ""},
        must_review="risk > 1",
        accumulate={"by": "distinct"},
        fairness={"by": "author", "limit": 5},
        capacity=2000,
        pacing={"policy": "adaptive"},
    )
    deployment.configure({"video": rules}, create=False, redis={"url": own_redis.url})
    stored, now = deployment.stored(), now_ms()
    run(upkeep.position(stored, Positioning(create=True), now))

    def record(number, action="recall"):
        labels = {"risk": number / 4000, "by": list(range(20)), "author": f"user-{number}"}
        return Recall("video", f"{number:019}", now, labels, b"", action, f"recalls:events:0:{'x' * 22}", number)

    records = [*map(record, range(6000)), *(record(number, "withdraw") for number in range(6000, 8000))]
    run(changes.admit(stored, [Span(None, 0, 0, records)], now))
    assert min(deployment.survey().memories[name] for name in set(MEMORIES) - {"kept"}) >= 2000
    need = run(memory.estimate(stored))
    assert 0.9 < need.now / bytes_in_keys(stored) < 1.3
    kinds = ["items", "must-review items", "remembered items", "unknown ids", "fairness groups"]
    assert list(need.full) == kinds  # with no pace, there are no dedup marks to count
    assert need.full["must-review items"] > 1_000_000 * memory.ITEM_BYTES
