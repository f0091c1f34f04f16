"""The example producer and review system, around a real worker with the Compose stack's rules."""

import signal
import subprocess
import sys

from ruamel.yaml import YAML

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
