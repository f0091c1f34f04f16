"""The topics of a deployment, and how long they must keep their records."""

from pool_stream.config.model import Config
from pool_stream.domain.records.sources import by_topic
from pool_stream.domain.recovery.costs import LEAST_RETENTION_MS
from pool_stream.domain.rules import PoolRules


def read_topic_names(config: Config) -> list[str]:
    topics = config.topics
    return [*by_topic((*topics.recalls, *topics.outcomes)), topics.journal]


def all_topic_names(config: Config) -> list[str]:
    return [*needed_topic_names(config), config.topics.checkpoints]


def needed_topic_names(config: Config) -> list[str]:
    """A deployment works without its checkpoint topic."""
    queues = (topic for rules in config.pools.values() for queue in rules.queues.values() for topic in queue.topics)
    return list(dict.fromkeys([*read_topic_names(config), config.topics.drops, config.topics.dead_letters, *queues]))


def needed_retention_ms(config: Config) -> int:
    """How far back a restore from history may have to read."""
    return max(map(_history_ms, config.pools.values()))


def needed_input_retention_ms(config: Config, *, has_checkpoints: bool) -> int:
    """Of the recall and outcome topics, and of the checkpoint topic."""
    from_history = needed_retention_ms(config)
    return min(from_history, LEAST_RETENTION_MS) if has_checkpoints else from_history


def _history_ms(rules: PoolRules) -> int:
    timeout_ms = rules.pacing.review_timeout_ms
    if rules.retry_timeouts:  # an item with reviewers is built from its recalls again
        timeout_ms += rules.max_age_ms
    return max(rules.dedup_ttl_ms + rules.max_age_ms, timeout_ms)
