"""A deployment that logs in as docs/security.md says, and is granted what a table of that page lists."""

import re

from ruamel.yaml import YAML

from tests.support import manual
from tests.support.deployment import QUICK_KAFKA, Deployment
from tests.support.http import Served
from tests.support.servers import SecureRedis

PAGE = manual.page("security")
LOGINS = YAML(typ="safe").load(manual.blocks(PAGE, "yaml")[0])


def redis_rules(page=PAGE):
    return manual.blocks(manual.section(page, "Redis permissions"), "text")[0].split()


def secure_redis(name, page=PAGE):
    return SecureRedis(" ".join(redis_rules(page)).replace("~pool-stream:", f"~{name}:"))


class Secured(Deployment):
    """The test's own clients use the open listener. Workers and commands read a second file, with the logins."""

    def __init__(self, folder, name, kafka, redis):
        super().__init__(folder, name, kafka.admin_bootstrap, f"{redis.url}?ssl_ca_certs={redis.ca_file}")
        self._kafka, self._redis = kafka, redis
        self.environment = {
            "KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap,
            "KAFKA_CA_FILE": str(kafka.ca_file),
            "KAFKA_PASSWORD": kafka.password,
            "REDIS_ADDRESS": redis.server.address,
            "REDIS_CA_FILE": str(redis.ca_file),
            "REDIS_PASSWORD": redis.password,
        }

    def configure(self, *arguments, **settings):
        self.path = self.folder / "open.yaml"
        super().configure(*arguments, **settings)
        self.path = self.folder / "secured.yaml"
        YAML().dump(self.settings | LOGINS | {"kafka": LOGINS["kafka"] | QUICK_KAFKA}, self.path)
        return self

    def serve(self, **changes):
        return Served(self, environment=self.environment | changes)

    def run(self, *arguments, check=True, **changes):
        done = self.command(*arguments, check=check, env=self.environment | changes)
        return done.stdout + done.stderr

    def lose_redis(self):
        """No user may flush it, so it is restarted, and it has saved nothing."""
        self._redis.server.kill()
        self._redis.server.start()
        self.stores.__exit__(None, None, None)  # the test's own connections are dead
        del self.stores

    def grant(self, heading, without=(), page=PAGE):
        topics = self.config.topics
        queues = [queue for rules in self.config.pools.values() for queue in rules.queues.values()]
        names = {
            "recalls": [self.recalls],
            "outcomes": [self.outcomes],
            "journal": [topics.journal],
            "checkpoints": [topics.checkpoints],
            "drops": [topics.drops],
            "dead letters": [topics.dead_letters],
            "queues": [queue.topic for queue in queues],
            "cancellations": [queue.cancel_topic for queue in queues if queue.cancel_topic],
            "`NAME`": [self.name],
            "those that start with `NAME.`": [f"{self.name}."],
        }
        for resource, kinds, operations, *_ in manual.rows(manual.section(page, heading)):
            for name in (name for kind in kinds.split(", ") for name in names[kind] if name not in without):
                self._kafka.allow(constant(resource), name, *map(constant, operations.split(", ")))


def constant(word):
    return re.sub(r"(?<=.)(?=[A-Z])", "_", word).upper()
