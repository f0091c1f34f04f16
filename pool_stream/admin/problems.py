"""What is wrong with a deployment, as sentences. `status` and the status page show the same ones."""

from collections.abc import Iterator, Mapping

from pool_stream.domain.phrases import counted, format_age, listed
from pool_stream.domain.status import PoolStatus, Status, WorkerStatus
from pool_stream.domain.times import parse_time
from pool_stream.store.link import STANDBY

MUST_REVIEW_PATIENCE_MS = 15 * 60_000
_RECENT_LETTERS_MS = 15 * 60_000
_CLOCK_AHEAD_MS = 15_000


def problems(status: Status) -> list[str]:
    """Each once. Those that may cause the others come first."""
    finders = (_of_servers, _of_workers, _of_pools, _of_reviews, _of_dead_letters)
    return list(dict.fromkeys(problem for find in finders for problem in find(status)))


def verdict_warnings(pools: Mapping[str, PoolStatus]) -> Iterator[str]:
    for pool_id, pool in pools.items():
        if count := pool.counts["verdicts_not_compared"]:
            yield (
                f"Pool {pool_id} has read {counted(count, 'verdict')} in the form of an object, which is never one of "
                "its violating_verdicts. Give the outcome topic `fields: {verdict: PATH}`, with the path to the word."
            )


def overdue_reviews(pool_id: str, count: int) -> str:
    return f"Pool {pool_id} got no outcome within review_timeout for {counted(count, 'must-review item')}."


def _of_servers(status: Status) -> Iterator[str]:
    yield from (store.trouble for store in status.stores.values() if store.trouble)
    if trouble := status.kafka.trouble:
        yield trouble


def _of_workers(status: Status) -> Iterator[str]:
    live = _live_workers(status)
    if not live and any(store.healthy for store in status.stores.values()):  # or there is no telling
        yield "No worker is running, or none can reach Kafka and Redis. Start one with `pool-stream run`."
    told = {*_of_servers(status), *(text for pool in status.pools.values() for text in pool.problems.values())}
    tellers: dict[tuple[str, str], list[str]] = {}
    for worker_id, worker in live.items():
        if worker.rules_version != status.rules_version:
            yield f"Worker {worker_id} has rules {worker.rules_version}; this file has {status.rules_version}."
        if (ahead_ms := -_age_ms(status, worker.seen_at)) > _CLOCK_AHEAD_MS:
            yield (
                f"The clock of worker {worker_id} is {format_age(ahead_ms)} ahead of this machine's. "
                "If it dies, it will seem live for that long. Set the clocks right."
            )
        for subject, trouble in worker.troubles.items():
            if trouble not in told:
                tellers.setdefault((subject, trouble), []).append(worker_id)
    for (subject, trouble), worker_ids in tellers.items():
        yield f"Worker{'s' * (len(worker_ids) > 1)} {listed(worker_ids)}, {subject}: {trouble}"


def _of_pools(status: Status) -> Iterator[str]:
    pools = status.pools
    yield from (problem for pool in pools.values() for problem in pool.problems.values())
    unowned = [pool_id for pool_id, pool in pools.items() if pool.state == "unowned"]
    if unowned and _live_workers(status):
        yield f"No worker dispatches {listed(unowned)}. A takeover should take under 30 s; else read the workers' logs."
    if on_standby := [pool_id for pool_id, pool in pools.items() if pool.active_store == STANDBY]:
        yield f"The standby, which holds only the best items, stands in for the primary of {listed(on_standby)}."


def _of_reviews(status: Status) -> Iterator[str]:
    for pool_id, pool in status.pools.items():
        oldest_at = pool.oldest_must_review_at
        if oldest_at and (age_ms := _age_ms(status, oldest_at)) >= MUST_REVIEW_PATIENCE_MS:
            yield (
                f"A must-review item of pool {pool_id} was first recalled {format_age(age_ms)} ago and has no outcome. "
                f"If `pool-stream top` does not list it, it is in a queue of the review tool."
            )
        if pool.must_review_overdue:
            yield (
                f"{overdue_reviews(pool_id, pool.must_review_overdue)} Such items are not sent again: find them in "
                f"the review tool, then run `pool-stream acknowledge {pool_id}`."
            )
        if stalled := [name for name, queue in pool.queues.items() if queue.stalled and not queue.paused]:
            yield (
                f"Pool {pool_id} gets no reviews from {listed(stalled)}, and its dispatches there time out. "
                "Either the reviewers are absent or the outcome feed is broken."
            )


def _of_dead_letters(status: Status) -> Iterator[str]:
    letters = status.dead_letters
    if not letters.count or not letters.codes:
        return
    code, latest = next(iter(letters.codes.items()))
    if (age_ms := _age_ms(status, latest.latest_at)) < _RECENT_LETTERS_MS:
        yield (
            f"Topic {letters.topic} has {counted(letters.count, 'dead letter')} since {letters.since[:10]}. "
            f"The latest, {format_age(age_ms)} ago, is {code} at {latest.latest_position}: "
            f"{latest.latest_error.rstrip('.')}."
        )


def _live_workers(status: Status) -> dict[str, WorkerStatus]:
    return {worker_id: worker for worker_id, worker in status.workers.items() if worker.live}


def _age_ms(status: Status, then: str) -> int:
    return parse_time(status.at) - parse_time(then)
