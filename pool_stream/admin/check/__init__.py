"""Whether the servers can keep the promises under this configuration. It writes no record and no key."""

from collections.abc import Iterator

from pool_stream.admin.check import brokers, checkpoints, deployments, schemas, stores
from pool_stream.admin.check.findings import Finding
from pool_stream.config.model import Config
from pool_stream.domain.phrases import counted
from pool_stream.kafka import registry


def check(config: Config, *, offline: bool) -> Iterator[Finding]:
    """Raises UsageError for a property or a Redis URL that the clients refuse, and for a missing extra."""
    brokers.validate_properties(config)
    stores.validate_urls(config)
    registry.connect(config)
    yield from (Finding("warning", "configuration", warning) for warning in config.warnings)
    pools = counted(len(config.pools), "pool")
    yield Finding("ok", "configuration", f"{config.path} is valid: {pools}, rules_version {config.version}.")
    if not offline:
        kafka_answers = True
        for finding in brokers.check(config):
            kafka_answers &= (finding.level, finding.subject) != ("error", "kafka")
            yield finding
        if kafka_answers:
            yield from checkpoints.check(config)
            yield from deployments.check(config)
        yield from schemas.check(config)
        yield from stores.check(config)
