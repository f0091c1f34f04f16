"""Today's code runs with no more than the permissions that a release's docs/security.md lists."""

from contextlib import closing

from pool_stream.domain.phrases import no_checkpoint_topic
from pool_stream.kafka.topic_names import needed_topic_names
from tests.support.deployment import pool, recall
from tests.support.secured import Secured, secure_redis
from tests.support.servers import SecureKafka
from tests.support.waiting import wait_for
from tests.upgrade.releases import CURRENT


def test_a_worker_that_may_not_create_the_checkpoint_topic_says_so_and_restores_from_history(release, tmp_path, name):
    page = (release.source / "docs" / "security.md").read_text()
    with (
        SecureKafka() as kafka,
        secure_redis(name, page) as redis,
        closing(Secured(tmp_path, name, kafka, redis)) as secured,
    ):
        secured.configure({"video": pool(queues={"q": {"max_backlog": 5}})}, create=False)
        topic = secured.config.topics.checkpoints
        secured.cluster.ensure_topics(needed_topic_names(secured.config))
        secured.grant("A worker", page=page)
        secured.send(recall(number, -number) for number in range(10))
        old = secured.serve(**release.environment)
        sent = secured.wait_for_dispatches(5)
        old.process.stop()

        worker = secured.serve(**CURRENT.environment).wait_until_ready()
        worker.process.wait_for_log("Workers go on without checkpoints")
        worker.process.wait_for_log("So no checkpoints are taken")
        wait_for(lambda: no_checkpoint_topic(topic) in worker.status()["warnings"], "the warning")
        assert "So no checkpoints are taken" in " ".join(secured.run("status").split())
        assert "restoring the pool" not in worker.process.log

        secured.lose_redis()
        worker.process.wait_for_log("restoring the pool")
        secured.review(sent)
        secured.wait_for_dispatches(10)
        assert secured.dispatched_ids() == list(map(str, range(10)))
        assert not secured.survey().problems
        assert not secured.cluster.describe([topic])
