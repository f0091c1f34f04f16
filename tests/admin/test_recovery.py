"""What the commands say of checkpoints, loads and backfills, and `checkpoint`."""

import re
import signal

import pytest
import redis

from pool_stream.admin import checkpoint
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery.cursors import BACKFILL_FROM_OFFSETS, Positioning, halt_message
from pool_stream.domain.times import format_time
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from tests.admin.test_check import complaints
from tests.admin.test_verify import examples, found, lose, verify
from tests.support.deployment import now_ms, pool, recall
from tests.support.servers import ask
from tests.support.snapshots import restore, snapshot
from tests.support.waiting import wait_for
from tests.worker.test_backfill import start_gated
from tests.worker.test_checkpoints import delete_input_before, has_read_all, withdrawal

SMALL = {"capacity": 100, "pacing": {"policy": "adaptive"}}


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as opened:
        yield opened


def video(cli):
    return cli("status", "--json").json["pools"]["video"]


def without_the_topic(deployment, **pools):
    deployment.configure(pools)
    hidden = {"create": False, "checkpoints": f"{deployment.name}.none"}
    return deployment.configure(topics=deployment.settings["topics"] | hidden)


def test_after_checkpoint_a_flush_needs_no_earlier_record_and_status_gives_the_cost(deployment, cli, client):
    deployment.configure({"video": pool(paused=True, shards=3, pacing={"interval": "2s"})})
    assert "No worker is running" in cli("checkpoint", "video", status=1).err
    assert video(cli)["restore"] is None
    worker = deployment.start()
    deployment.send(map(recall, range(300)))
    has_read_all(deployment)
    assert video(cli)["restore"] == {
        "checkpoint_at": None,
        "entries": 0,
        "offsets": 300,
        "seconds": pytest.approx(0, abs=1),
    }
    assert re.search(r"video +none +0 +300 +under 1s, from history", cli("status").out)

    taken = cli("checkpoint", "video", "--json").json
    worker.kill()  # so that the journal has only what the command waited for
    seals = [of_shard[0] for of_shard in deployment.seals()]
    assert (taken["state"], taken["entries"], taken["at"]) == ("done", 300, format_time(seals[0].at))
    delete_input_before(deployment, seals)
    restore(client, f"{deployment.name}:*")
    deployment.send(map(recall, range(300, 320)))
    deployment.start()
    has_read_all(deployment)
    assert len(deployment.held_ids()) == 320
    assert {"checkpoint_at": taken["at"], "entries": 300, "offsets": 20}.items() <= video(cli)["restore"].items()
    assert re.search(r"video +\w+ ago +300 +20 +under 1s\n", cli("status").out)

    assert cli("checkpoint", "video", "--no-wait", "--json").json["state"] == "requested"
    wait_for(lambda: video(cli)["restore"]["entries"] == 320, "the checkpoint that was not waited for")


def test_checkpoint_asks_again_if_redis_forgets_the_request(deployment, client):
    worker = deployment.configure({"video": pool(paused=True)}).start()
    deployment.wait_for_state("paused")
    (old,) = deployment.checkpoint()
    worker.signal(signal.SIGSTOP)
    before = snapshot(client, f"{deployment.name}:{{video:*")
    request = checkpoint.Request(deployment.config, deployment.stores, deployment.config.pools["video"])
    request.make()
    restore(client, f"{deployment.name}:{{video:*", before)
    worker.signal(signal.SIGCONT)
    (new,) = request.follow(print)
    assert new.id != old.id
    assert new.id in [seal.id for seal in deployment.seals()[0]]


def test_checkpoint_says_why_none_comes(deployment, cli, monkeypatch):
    worker = deployment.configure({"video": pool(paused=True)}).start()
    deployment.wait_for_state("paused")
    worker.signal(signal.SIGSTOP)
    monkeypatch.setattr(checkpoint, "PATIENCE_S", 1)
    assert "has not been taken in 1 s. The request stands" in cli("checkpoint", "video", status=1).err
    worker.kill()
    halt = Positioning(problems={HALT: halt_message("video", "its journal was lost")})
    run(upkeep.position(deployment.stored(), halt, now_ms()))
    assert "A halted pool gets no checkpoint" in cli("checkpoint", "video", "--no-wait", status=1).err


def test_a_missing_topic_is_a_warning_with_or_without_workers(deployment, cli):
    worker = deployment.configure({"video": pool(**SMALL, paused=True)}).start()
    deployment.send(map(recall, range(10)))
    has_read_all(deployment)
    deployment.checkpoint()
    worker.stop()
    without_the_topic(deployment, video=pool(**SMALL, paused=True))
    missing = f"Topic {deployment.name}.none does not exist"

    (warning,) = wait_for(lambda: cli("status", "--json").json["warnings"], "Kafka's answer")
    assert warning.startswith(missing)
    deployment.start()
    deployment.wait_for_state("paused")
    status = wait_for(lambda: (now := cli("status", "--json").json)["warnings"] and now, "the worker's warning")
    assert (status["warnings"], status["problems"]) == ([warning], [])
    assert {"checkpoint_at": None, "offsets": 10}.items() <= status["pools"]["video"]["restore"].items()
    assert missing in cli("checkpoint", "video", status=1).err
    (complaint,) = complaints(cli("check", "--json"))
    assert complaint.startswith(f"warning checkpoints: {missing}") and "need to keep 2d" in complaint
    assert "`pool-stream run`" not in complaint

    deployment.alter_topic(deployment.recalls, "retention.ms", "3600000")
    wait_for(lambda: "a restore of Redis reads back 2d" in cli("check", status=None).out, "the old rule")


def test_check_says_what_the_inputs_need_and_whether_history_is_a_fallback(deployment, cli):
    worker = deployment.configure({"video": pool(**SMALL, paused=True)}).start()
    deployment.send(map(recall, range(10)))
    has_read_all(deployment)
    worker.stop()
    said = cli("check").out
    assert "need to keep 1h. They should also cover the longest outage" in said
    assert "keep 2d or more, so their history serves" in said

    deployment.delete_records({deployment.cluster.layout().partitions[deployment.recalls, 0].name: 5})
    said = cli("check").out
    assert "no longer has all the records that video would read" in said
    assert "There is no checkpoint of video yet" in said

    deployment.alter_topic(deployment.outcomes, "retention.ms", "3600000")
    wait_for(lambda: f"reads back 2d, and less is kept in {deployment.outcomes}." in cli("check").out, "the setting")
    (exposed,) = complaints(cli("check", "--json"))
    assert exposed.startswith("warning checkpoints: There is no checkpoint of video yet")
    deployment.start()
    deployment.checkpoint()
    assert complaints(cli("check", "--json")) == []


def test_a_load_that_maxmemory_holds_up_shows_its_pages(deployment, cli, own_redis):
    deployment.configure({"video": pool(paused=True)}, redis={"url": own_redis.url}).start()
    deployment.send(recall(number, payload="x" * 1000) for number in range(10_000))
    has_read_all(deployment)
    (seal,) = deployment.checkpoint()
    delete_input_before(deployment, [seal])
    ask(own_redis, "CONFIG", "SET", "maxmemory", "8mb")
    ask(own_redis, "FLUSHALL")

    def held_up():
        primary = video(cli)["stores"]["primary"]
        return primary["load"] and primary["load"]["pages_loaded"] and primary

    why = "does not fit within Redis's maxmemory"
    wait_for(lambda: any(why in problem for problem in cli("status", "--json").json["problems"]), "the cause")
    primary = wait_for(held_up, "the load to stop")
    assert primary["load"]["pages_loaded"] < primary["load"]["pages"] == seal.pages
    loading = rf"is being loaded into the primary from its checkpoint: \d+ of {seal.pages} pages"
    # Each new attempt first empties the shard.
    wait_for(lambda: re.search(loading, cli("status").out), "the pages in `status`")
    wait_for(lambda: re.search(loading, cli("top", "video", status=1).err), "the pages in `top`")
    ask(own_redis, "CONFIG", "SET", "maxmemory", "0")
    has_read_all(deployment)
    assert (video(cli)["size"], video(cli)["stores"]["primary"]["load"]) == (10_000, None)


def test_verify_and_explain_follow_a_restore_whose_earlier_input_is_gone(deployment, cli, client):
    rules = pool(capacity=10, score="risk + 0 / risk", queues={"q": {"max_backlog": 5}})
    deployment.configure({"video": rules})
    deployment.send([*(recall(number, number + 1) for number in range(20)), b"{", withdrawal("gone")])
    worker = deployment.start()
    deployment.review(deployment.wait_for_dispatches(5)[:1])
    deployment.wait_for_dispatches(6)
    has_read_all(deployment)
    delete_input_before(deployment, deployment.checkpoint())
    deployment.send([*(recall(number, 0.5) for number in range(20, 30)), recall(12, 13), recall("bad", 0), b"}"])
    deployment.send([recall(19), withdrawal(11)])
    wait_for(lambda: len(deployment.dead_letters()) == 3, "the dead letters")
    has_read_all(deployment)
    held = deployment.held_ids()

    restore(client, f"{deployment.name}:*")
    has_read_all(deployment)
    assert deployment.held_ids() == held >= {"10", "12", "20"}
    worker.stop()
    report = verify(deployment)
    assert (found(report), report["unjudged"], report["read"]["recalls"]) == ({}, {}, 15)

    def summary(item_id, *options):
        return cli("explain", "video", item_id, "--json", *options).json["summary"]

    assert re.search(r"It is number .* holds it, but its recalls, from \S+ on, are no longer retained", summary(10))
    assert re.search(r"its earlier recalls, from \S+ on, are no longer retained", summary(12))
    assert "retained" not in summary(20)
    assert "are not in the range searched" in summary(20, "--from", "0s")
    assert "remembers a withdrawal" in summary("gone")

    lose(deployment, "12", "20")
    report = verify(deployment)
    assert (found(report), examples(report, "vanished")) == ({"vanished": 2}, ["12", "20"])


def test_what_a_backfill_has_yet_to_read_is_unread_and_shows_as_progress(deployment, cli, tmp_path):
    deployment.configure({"video": pool(paused=True, capacity=8, score="risk + 0 / risk")})
    update = {"pool_id": "video", "item_id": "9", "action": "update", "labels": {"risk": 50}}
    deployment.send([*(recall(number, number + 1) for number in range(12)), update, recall("bad", 0), b"{"])
    deployment.send([b'{"pool_id":"video","item_id":"x","action":"update","labels":{}}'] * BACKFILL_FROM_OFFSETS)
    deployment.send([withdrawal(11)])
    offsets = BACKFILL_FROM_OFFSETS + 16
    start_gated(deployment, gate := tmp_path / "gate")
    wait_for(lambda: deployment.survey().backfills, "the backfill")
    deployment.send([recall("new", 100), recall("lost", 100)])
    wait_for(lambda: deployment.held_ids() == {"new", "lost"}, "the new recalls")
    lose(deployment, "lost")

    primary = video(cli)["stores"]["primary"]
    assert (primary["behind"], primary["backfill"]["offsets_left"]) == (offsets, offsets)
    assert f"reading old recalls into the primary, beside new ones. It has {offsets:,} offsets" in cli("status").out
    assert "reading old recalls" in cli("top", "video").err
    answer = cli("explain", "video", 9, "--json").json
    assert (answer["fate"], answer["events"][-1]["effect"]) == ("unread", "unread")
    assert "among old recalls that the pool has yet to read" in answer["summary"]
    report = verify(deployment)
    assert (found(report), examples(report, "vanished")) == ({"vanished": 1}, ["lost"])
    assert report["unjudged"]["unread"] >= 13

    gate.touch()
    wait_for(lambda: not video(cli)["stores"]["primary"]["behind"], "the end, as a script would see it")
    assert not deployment.survey().backfills
    has_read_all(deployment)
    wait_for(lambda: len(deployment.dead_letters()) == 2, "the dead letters")
    report = verify(deployment)
    assert (found(report), report["unjudged"]) == ({"vanished": 1}, {})
    assert cli("explain", "video", 9, "--json").json["waiting"]["score"] == 50
