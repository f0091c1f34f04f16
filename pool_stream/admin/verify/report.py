"""What verify found, and what it could not judge."""

from typing import Any

from msgspec import Struct, field

MAX_EXAMPLES = 20  # of each kind

VIOLATIONS = {
    "double_dispatch": "double dispatches",
    "vanished": "vanished recalls",
    "must_review_expired": "must-review recalls dropped as expired",
    "missing_dead_letter": "missing dead letters",
    "repeated_dead_letter": "repeated dead letters",
    "over_capacity": "pools over capacity",
    "over_max_backlog": "dispatches past max_backlog",
}

UNJUDGED = {
    "unread": "records that no worker has taken in yet, or that a restore or a backfill has yet to read",
    "unpublished": "recalls that may be among drops that wait for their pool's owner; is a worker running?",
    "unreachable": "recalls for which Redis could not be asked",
    "ignored": "recalls from before their pool's ignore_before",
    "before_start": "records from before their pool's start, as far as the journal shows it",
    "retention": "records whose dispatch, drop or dead letter may have been removed by retention",
    "other_mapping": "records and backlogs from when the workers had another topic mapping than this file's",
    "late_must_review": "must-review recalls that reached Kafka over max_age late, and were dropped as expired",
    "removed_pool": "records for pools that are no longer in the configuration",
    "unknown_rules": "dispatches whose rules have left the journal, so their dedup_ttl and max_backlog are unknown",
    "earlier_dispatch": "dispatches that follow one which, or whose outcome, is from before what could be read",
    "foreign": "records in the output topics that this deployment did not write",
    "shrinking": "pools that are on their way down to a lowered capacity",
}


class Finding(Struct):
    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


class Report(Struct):
    ok: bool = True
    violations: dict[str, Finding] = field(default_factory=lambda: {kind: Finding() for kind in VIOLATIONS})
    unjudged: dict[str, int] = field(default_factory=dict)
    read: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("recalls", "outcomes", "dispatches", "drops", "dead_letters"), 0)
    )
    failure: str | None = None  # why the check is incomplete
    other_deployments: dict[str, int] = field(default_factory=dict)  # how many of our pools' dispatches each wrote
    hints: list[str] = field(default_factory=list)

    def violation(self, kind: str, message: str, **facts: Any) -> None:
        finding = self.violations[kind]
        self.ok = False
        finding.count += 1
        if len(finding.examples) < MAX_EXAMPLES:
            finding.examples.append({**facts, "message": message})

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.unjudged[reason] = self.unjudged.get(reason, 0) + count
