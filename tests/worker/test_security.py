"""Workers log in as docs/security.md says, and get only what it lists."""

import re
from contextlib import closing

import pytest

from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from tests.support.deployment import now_ms, pool, recall
from tests.support.http import scrape
from tests.support.lua import SCRIPT_COMMANDS
from tests.support.secured import Secured, redis_rules, secure_redis
from tests.support.servers import PASSWORD, SecureKafka, issue_certificate
from tests.support.waiting import wait_for

WRONG = "not-the-Pa55word"


@pytest.fixture(scope="module")
def kafka():
    with SecureKafka() as broker:
        yield broker


@pytest.fixture
def redis(name):
    with secure_redis(name) as server:
        yield server


@pytest.fixture
def secured(tmp_path, name, kafka, redis):
    with closing(Secured(tmp_path, name, kafka, redis)) as deployment:
        yield deployment


def all_it_shows(worker):
    worker.status()
    return worker.process.log + "".join(worker.get(path)[1] for path in ("", "metrics", "readyz", "api/status"))


def test_the_redis_rules_are_the_commands_that_the_scripts_use():
    used = {f"+{command.lower()}" for command in SCRIPT_COMMANDS}
    assert {rule for rule in redis_rules() if rule[0] == "+"} == used | {"+info", "+evalsha", "+script|load"}


def test_the_listed_permissions_are_enough_for_a_worker_and_for_the_commands(secured, tmp_path):
    secured.configure({"video": pool(capacity=100, segment_size=10, paused=True)}).grant("A worker")
    worker = secured.serve().wait_until_ready()
    secured.send([*(recall(number, number) for number in range(300)), b"{"])
    wait_for(lambda: len(secured.drops()) == 200 and secured.dead_letters(), "the drops and the dead letter")
    assert "299" in worker.get("api/status?pool=video")[1]
    secured.change(paused=False)
    secured.review(secured.wait_for_dispatches(100))
    wait_for(lambda: scrape(worker).sum("outcomes_total", result="reviewed") == 100, "the outcomes")
    assert scrape(worker).find("consumer_lag_offsets")
    worker.process.wait_for_log("can't judge its topics' settings")
    worker.process.wait_for_log("can go unnoticed", 90)
    assert worker.process.log.count("can go unnoticed") == 1
    (refused,) = [line for line in worker.process.log.splitlines() if re.search("uthoriz|NOPERM|permission", line)]
    assert "can't judge" in refused and not scrape(worker).sum("worker_troubles")

    secured.grant("The other commands")
    (tmp_path / "more.csv").write_text("item_id,risk\nlast,1\n")
    commands = ["check", "status", "top video", "explain video 299", "rescore video", "replay video --from earliest"]
    said = secured.run("send", "recalls", tmp_path / "more.csv", "--pool", "video")
    secured.wait_for_dispatches(101)
    said += "".join(secured.run(*command.split()) for command in ["verify", *commands])
    assert PASSWORD not in said + all_it_shows(worker)


def test_wrong_passwords_are_explained_and_never_shown(secured):
    secured.configure({"video": pool()})
    wrong = {"KAFKA_PASSWORD": WRONG, "REDIS_PASSWORD": WRONG}
    worker = secured.serve(**wrong)
    worker.wait_until_unready("Check the user and password in redis.url")
    worker.wait_until_unready("Check the security settings under `kafka`")
    said = "".join(secured.run(command, check=False, **wrong) for command in ("check", "status"))
    assert "Authentication failed" in said
    assert WRONG not in said + all_it_shows(worker)
    assert worker.process.alive


def test_servers_that_the_authority_did_not_vouch_for_are_refused(secured, tmp_path):
    other_authority = str(issue_certificate(tmp_path)[0])
    worker = secured.configure({"video": pool()}).serve(KAFKA_CA_FILE=other_authority, REDIS_CA_FILE=other_authority)
    worker.wait_until_unready("CERTIFICATE_VERIFY_FAILED")
    worker.wait_until_unready("SSL handshake failed")


@pytest.mark.parametrize("visible", [True, False], ids=["may describe it", "may not see it"])
def test_a_topic_that_may_not_be_written_holds_up_only_its_pool_until_it_is_granted(secured, kafka, visible):
    secured.configure({"video": pool(), "audio": pool()})
    denied = secured.config.pools["audio"].queues["q"].topic
    secured.grant("A worker", without=[denied])
    if visible:
        kafka.allow("TOPIC", denied, "DESCRIBE")
    secured.send(recall(number, pool_id=pool_id) for number in range(50) for pool_id in ("video", "audio"))
    worker = secured.serve()
    wait_for(lambda: worker.status()["pools"]["audio"]["state"] == "blocked", "the pool to be blocked")
    problem = worker.status()["pools"]["audio"]["problems"]["dispatch"]
    assert denied in problem
    assert ("docs/security.md" if visible else "may not be used") in problem
    secured.send(recall(number) for number in range(50, 100))
    secured.wait_for_dispatches(100)
    worker.wait_until_ready()
    assert secured.dispatches("audio") == []

    kafka.allow("TOPIC", denied, "WRITE")
    secured.wait_for_dispatches(50, "audio")
    wait_for(lambda: worker.status()["pools"]["audio"]["state"] == "running", "the pool to recover")
    for pool_id, count in ("audio", 50), ("video", 100):
        assert sorted(map(int, secured.dispatched_ids(pool_id))) == list(range(count))


def test_the_checkpoint_topic_holds_up_nothing_and_each_grant_brings_what_it_is_for(secured, kafka):
    """All the while Redis allows only what the page lists."""
    rules = pool(labels={"risk": 0, "author": ""}, fairness={"by": "author", "limit": 5}, remember=50, capacity=100)
    secured.configure({"video": rules | {"shards": 2, "segment_size": 10, "queues": {"q": {"max_backlog": 20}}}})
    topic = secured.config.topics.checkpoints
    secured.grant("A worker", without=[topic])
    kafka.allow("TOPIC", topic, "DESCRIBE")
    worker = secured.serve().wait_until_ready()
    secured.wait_for_state("running")

    def trouble():
        return "".join(one["troubles"].get("checkpoints video", "") for one in worker.status()["workers"].values())

    def restored():
        secured.lose_redis()
        secured.wait_for_state("running")
        return secured.held_ids(), secured.survey().backlogs, secured.survey().problems

    # It may not be written.
    run(upkeep.position(secured.stored(), Positioning(wants_checkpoint=True), now_ms()))
    told = wait_for(trouble, "the trouble")
    assert f"could not write to {topic}" in told and "docs/security.md" in told
    secured.send(recall(f"sent-{number}", 1000) for number in range(20))
    secured.wait_for_dispatches(20)
    worker.wait_until_ready()
    assert not any(secured.seals())

    # It may not be read.
    kafka.allow("TOPIC", topic, "WRITE")
    secured.send(recall(number, number, labels={"author": str(number % 3)}) for number in range(200))
    wait_for(lambda: len(secured.drops()) == 100, "the pool to be full")
    held = secured.held_ids()
    secured.checkpoint()
    wait_for(lambda: not trouble(), "the trouble to end")
    *whole, problems = restored()
    assert whole == [held, {"q": 20}]
    assert "could not be read" in problems["checkpoint"] and "docs/security.md" in problems["checkpoint"]
    assert "It started from the input topics' history" in problems["checkpoint"]
    worker.process.wait_for_log("could not be restored from its latest checkpoint")

    # With all that is listed, a restore needs no history.
    secured.grant("A worker")
    secured.checkpoint()
    inputs = secured.cluster.ends(secured.cluster.layout().of_role("recalls"))
    secured.delete_records({partition.name: end for partition, end in inputs.items()})
    assert restored() == (held, {"q": 20}, {})
    assert worker.process.log.count("restoring the pool from a checkpoint") == 1
    assert len(secured.dispatches()) == 20
    assert not re.search("NOPERM|refused the", worker.process.log)
