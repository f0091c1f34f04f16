"""Surveys for the threads beside the loop."""

import time
from collections.abc import Sequence

from pool_stream.store import queries
from pool_stream.store.jobs import run_all
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.telemetry.reporter import Reporter

_POOLS_AT_ONCE = 50
_PAUSE_S = 0.08


def survey_gently(copies: Sequence[StoredPool], now: int, reporter: Reporter) -> dict[StoredPool, Survey]:
    """Of those that answer. All of 1,000 at once would take so much of Python and Redis that a round came late."""
    surveys: dict[StoredPool, Survey] = {}
    for at in range(0, len(copies), _POOLS_AT_ONCE):
        if at:
            time.sleep(_PAUSE_S)
        jobs = {copy: queries.survey(copy, now) for copy in copies[at : at + _POOLS_AT_ONCE]}
        surveys |= reporter.answered(run_all(jobs))
    return surveys
