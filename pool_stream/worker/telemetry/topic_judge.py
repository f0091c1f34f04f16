"""Keeps an eye on how the topics are set up. What breaks a promise is a trouble for as long as it is so."""

from collections.abc import Mapping

import structlog

from pool_stream.clock import Clock
from pool_stream.config.model import Config
from pool_stream.domain.phrases import listed
from pool_stream.kafka import fitness
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.fitness import Aspect, Flaw, Verdict
from pool_stream.kafka.partitions import Topic
from pool_stream.kafka.topic_names import needed_topic_names
from pool_stream.kafka.topics import Cluster
from pool_stream.worker.schedule import Timer
from pool_stream.worker.telemetry.troubles import Troubles

log = structlog.get_logger()

_FIT_S = 60.0
_UNFIT_S = 5.0  # so that whoever mends a topic soon sees the trouble end


class TopicJudge:
    """One trouble stands for all topics with the same kind of flaw, so their number is small and fixed."""

    def __init__(self, cluster: Cluster, troubles: Troubles, clock: Clock) -> None:
        self._clock = clock
        self._cluster = cluster
        self._troubles = troubles
        self._judged: tuple[Config, Mapping[str, Topic]] | None = None
        self._next_look = Timer()
        self._warned: set[str] = set()

    def look(self, config: Config, topics: Mapping[str, Topic]) -> None:
        """Asks the brokers only when it is time, or when the rules or the topics have changed."""
        if (config, topics) == self._judged and not self._next_look.is_due(self._clock.steady_s()):
            return
        self._judged = (config, topics)
        self._report_missing(config, topics)
        try:
            verdict = fitness.judge(self._cluster, topics, self._clock.now())
        except KafkaTrouble as trouble:
            self._troubles.report("topics unjudged", trouble)
            self._next_look.set(self._clock.steady_s() + _UNFIT_S)
            return
        self._troubles.clear("topics unjudged")
        errors = [flaw for flaw in verdict.flaws if flaw.level == "error"]
        self._report(errors)
        self._warn(verdict, topics)
        self._next_look.set(self._clock.steady_s() + (_UNFIT_S if errors else _FIT_S))

    def _report_missing(self, config: Config, topics: Mapping[str, Topic]) -> None:
        missing = [name for name in needed_topic_names(config) if name not in topics]
        if not missing:
            self._troubles.clear("topics missing")
            return
        mend = "Create them, or restart a worker, which does" if config.topics.create else "Create them"
        message = f"These topics don't exist, or this Kafka user may not see them: {listed(missing)}. {mend}."
        self._troubles.report("topics missing", message, lasting=True)

    def _report(self, errors: list[Flaw]) -> None:
        for aspect in Aspect:
            if alike := [flaw for flaw in errors if flaw.aspect is aspect]:
                self._troubles.report(f"topics {aspect}", _summary(alike), lasting=True)
            else:
                self._troubles.clear(f"topics {aspect}")

    def _warn(self, verdict: Verdict, topics: Mapping[str, Topic]) -> None:
        """Each warning once, until it has gone and come back."""
        warnings = set()
        for aspect in Aspect:
            if alike := [flaw for flaw in verdict.flaws if flaw.level == "warning" and flaw.aspect is aspect]:
                warnings.add(_summary(alike))
        if verdict.unjudged:
            warnings.add(f"This worker can't judge its topics' settings, and goes on. {verdict.unjudged}")
        if too_old := fitness.version_warning(topics):
            warnings.add(too_old)
        for warning in sorted(warnings - self._warned):
            log.warning(warning, about="topics")
        self._warned = warnings


def _summary(alike: list[Flaw]) -> str:
    first, *others = alike
    summary = f"Topic {first.topic}: {first.message}"
    if others:
        summary += f" `pool-stream check` tells the like of {listed(flaw.topic for flaw in others)}."
    return summary
