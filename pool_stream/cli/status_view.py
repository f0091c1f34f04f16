"""A deployment's status as tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from pool_stream.cli.display import ago, score, table, text
from pool_stream.domain.state import DROP_REASONS

Status = Mapping[str, Any]

_COUNTS = ("recalled", "admitted", "updated", "dispatched", *DROP_REASONS)
_STATE_STYLES = {"running": "green", "paused": "yellow", "restoring": "yellow", "starting": "yellow"}


def everything(status: Status) -> Iterator[Text]:
    yield from (pools(status), counts(status), queues(status))
    if len(status["stores"]) > 1:
        yield stores(status)
    if status["workers"]:
        yield workers(status)
    if lag := status["kafka"]["lag"]:
        yield table(("topic", ">consumer lag"), ((topic, f"{unread:,}") for topic, unread in lag.items()))
    if found := list(dict.fromkeys(problems(status))):
        yield Text("\n").join(text(f"! {problem}", "red") for problem in found)


def pools(status: Status) -> Text:
    return table(
        ("pool", "state", ">size", ">capacity", ">must-review", ">cut-off", "limited by"),
        (
            (
                pool_id,
                text(pool["state"], _STATE_STYLES.get(pool["state"], "red")),
                *(f"{pool[name]:,}" for name in ("size", "capacity", "must_review")),
                score(pool["cutoff_score"]),
                pool["limited_by"],
            )
            for pool_id, pool in status["pools"].items()
        ),
    )


def counts(status: Status) -> Text:
    return table(
        ("pool", *(f">{name}" for name in _COUNTS)),
        ((pool_id, *(f"{pool['counts'][name]:,}" for name in _COUNTS)) for pool_id, pool in status["pools"].items()),
        gap=1,  # to fit 80 columns
    )


def queues(status: Status) -> Text:
    return table(
        ("pool", "queue", ">backlog", ">reviews/s", "limited by", "last outcome"),
        (
            (
                pool_id,
                queue_id,
                f"{queue['backlog']:,}",
                f"{queue['throughput']:,.2f}",
                text("stalled", "red") if queue["stalled"] and not queue["paused"] else queue["limited_by"] or "-",
                ago(queue["last_outcome_at"], status["at"]),
            )
            for pool_id, pool in status["pools"].items()
            for queue_id, queue in pool["queues"].items()
        ),
    )


def stores(status: Status) -> Text:
    return table(
        ("pool", "store", "health", ">size", ">capacity", ">offsets behind"),
        (
            (
                pool_id,
                role + " (active)" * (role == pool["active_store"]),
                "ok" if store["set_up"] else text("empty" if store["healthy"] else "down", "red"),
                *(f"{store[name]:,}" if store["healthy"] else "-" for name in ("size", "capacity", "behind")),
            )
            for pool_id, pool in status["pools"].items()
            for role, store in pool["stores"].items()
        ),
    )


def workers(status: Status) -> Text:
    def owned(worker_id: str) -> str:
        names = [pool_id for pool_id, pool in status["pools"].items() if pool["owner"] == worker_id]
        return f"{len(names):,} pools" if len(names) > 3 else ", ".join(names) or "-"

    return table(
        ("worker", "seen", "version", "rules_version", "owns"),
        (
            (
                worker_id,
                "now" if worker["live"] else text(ago(worker["seen_at"], status["at"]), "red"),
                worker["version"],
                worker["rules_version"],
                owned(worker_id),
            )
            for worker_id, worker in status["workers"].items()
        ),
    )


def top(items: Sequence[Mapping[str, Any]], now: str) -> Text:
    return table(
        (">rank", "item", ">score", "first recalled", ""),
        (
            (
                f"{rank:,}",
                item["item_id"],
                score(item["score"]),
                ago(item["first_recalled_at"], now),
                "must-review" * item["must_review"],
            )
            for rank, item in enumerate(items, 1)
        ),
    )


def problems(status: Status) -> Iterator[str]:
    yield from (store["trouble"] for store in status["stores"].values() if store["trouble"])
    if trouble := status.get("kafka", {}).get("trouble"):
        yield trouble
    live = {worker_id: worker for worker_id, worker in status["workers"].items() if worker["live"]}
    if not live:
        yield "No worker is running, or none can reach Kafka and Redis. Start one with `pool-stream run`."
    of_pools = [problem for pool in status["pools"].values() for problem in pool["problems"].values()]
    yield from of_pools
    for worker_id, worker in live.items():
        if worker["rules_version"] != status["rules_version"]:
            yield f"Worker {worker_id} has rules {worker['rules_version']}; this file has {status['rules_version']}."
        for subject, trouble in worker["troubles"].items():
            if trouble not in of_pools:
                yield f"Worker {worker_id}, {subject}: {trouble}"
