"""The example producer and review system, around a real worker with the Compose stack's rules."""

import runpy
import signal
import subprocess
import sys
from contextlib import closing

from ruamel.yaml import YAML

from tests.support.deployment import pool, recall
from tests.support.manual import ROOT
from tests.support.waiting import wait_for


def example(script, deployment, *arguments):
    return [sys.executable, ROOT / "examples" / script, "--bootstrap", deployment.bootstrap, *arguments]


def test_every_proposed_video_is_reviewed_or_withdrawn(deployment):
    pools = YAML(typ="safe").load(ROOT / "deploy/compose/pool-stream.yaml")["pools"]
    deployment.configure(pools).start()
    queue_topic = deployment.config.pools["video"].queues["main"].topic
    reviewing = ["--queue-topic", queue_topic, "--outcome-topic", deployment.outcomes, "--seconds", "0"]
    with subprocess.Popen(example("review_system.py", deployment, *reviewing), stdout=subprocess.DEVNULL) as reviewers:
        try:
            proposing = ["--topic", deployment.recalls, "--count", "60", "--rate", "1000"]
            subprocess.run(example("classifier.py", deployment, *proposing), check=True, timeout=60)
            counts = wait_for(
                lambda: (seen := deployment.survey().counts)["reviewed"] + seen["withdrawn"] == 60 and seen,
                "every video's end",
            )
            reviewers.send_signal(signal.SIGINT)
            assert reviewers.wait(30) == 0
        finally:
            reviewers.kill()
    sent = deployment.wait_for_dispatches(counts["reviewed"])
    outcomes = wait_for(
        lambda: len(found := deployment.records(deployment.outcomes)) >= len(sent) and found, "outcomes"
    )
    assert sorted(one["dispatch_id"] for one in outcomes) == sorted(one["dispatch_id"] for one in sent)
    assert any(record.get("action") == "withdraw" for record in deployment.records(deployment.recalls))
    assert deployment.dead_letters() == []


def test_cancelled_dispatches_are_closed_also_after_a_restart(deployment):
    cancel_topic = f"{deployment.name}.cancellations"
    deployment.configure({"video": pool(queues={"q": {"cancel_topic": cancel_topic}})}).start()
    queue_topic = deployment.config.pools["video"].queues["q"].topic
    topics = ["--queue-topic", queue_topic, "--cancel-topic", cancel_topic, "--outcome-topic", deployment.outcomes]

    def review_until(seconds, condition):
        command = example("review_system.py", deployment, *topics, "--seconds", seconds)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as reviewers:
            try:
                wait_for(condition, "outcomes")
                reviewers.send_signal(signal.SIGINT)
                assert reviewers.wait(30) == 0
            finally:
                reviewers.kill()

    def statuses():
        return {(one["dispatch_id"], one["status"]) for one in deployment.records(deployment.outcomes)}

    # One item's dispatches share a partition, so they are read in order: cancelled, wanted, cancelled.
    deployment.send([recall("a")])
    (first,) = deployment.wait_for_dispatches(1)
    deployment.send([{"pool_id": "video", "item_id": "a", "action": "withdraw"}])
    (cancellation,) = wait_for(lambda: deployment.records(cancel_topic), "the cancellation")
    partition = deployment.messages(queue_topic)[0].partition()
    deployment.send([first | {"dispatch_id": name} for name in ("wanted", "overtaken")], queue_topic, partition)
    deployment.send([cancellation, cancellation | {"dispatch_id": "overtaken"}], cancel_topic)

    review_until("600", statuses)  # ends during the review, with every cancellation read
    assert statuses() == {(first["dispatch_id"], "closed")}
    review_until("0", lambda: len(statuses()) >= 3)
    assert statuses() == {(first["dispatch_id"], "closed"), ("wanted", "reviewed"), ("overtaken", "closed")}
    wait_for(lambda: deployment.survey().counts["closed"] == 1, "the worker to count the answer")


def test_only_the_latest_cancellations_are_remembered(deployment):
    topic = f"{deployment.name}.cancellations"
    deployment.configure({"video": pool(queues={"q": {"cancel_topic": topic}})})
    records = [{"dispatch_id": str(n), "reason": "withdrawn", "cancelled_at": "2026-12-25T10:00:00Z"} for n in range(9)]
    deployment.send(records[:8], topic)
    reader = runpy.run_path(ROOT / "examples/cancellations.py")["Cancellations"]
    with closing(reader(deployment.bootstrap, topic, remembered=3)) as cancellations:
        assert cancellations.read()
        assert [n for n in range(9) if cancellations.reason(str(n))] == [5, 6, 7]
        deployment.send(records[8:], topic)
        wait_for(cancellations.read, "the new cancellation")
        assert [n for n in range(9) if cancellations.reason(str(n))] == [6, 7, 8]
