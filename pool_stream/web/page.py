"""The status page. It is rendered here, where everything is escaped; the browser only fetches it again."""

from functools import cache

import jinja2
from msgspec.structs import replace

from pool_stream.domain.phrases import format_age, format_estimate, recoveries
from pool_stream.domain.status import Status
from pool_stream.domain.times import parse_time
from pool_stream.domain.wording import printable
from pool_stream.web.board import Timeline
from pool_stream.web.charts import charts

MAX_TROUBLES = 10

_LIMITS = {
    "supply": "The pool has run dry: reviewers could take more.",
    "pacing": "Items leave at the pace of the reviewers, or of a fixed rate.",
    "max_backlog": "A queue is at its max_backlog.",
    "hold": "One queue has no room, and the others keep the ratio.",
    "stalled": "Reviews time out and no outcome comes back.",
    "paused": "Recalls are admitted; nothing is dispatched.",
    "starting": "A worker has just taken the pool over.",
    "restoring": "The pool is being read up to date from Kafka.",
    "blocked": "A topic can't be written.",
    "unavailable": "No store answers. Recalls wait in Kafka.",
    "halted": "The pool waits for pool-stream acknowledge.",
    "unowned": "No live worker owns the pool.",
}
_WHEN_FULL = {"restoring": "The pool is behind Kafka, and reads on as must-review items leave."}
_TONES = {"running": "good", "paused": "calm", "starting": "calm", "restoring": "warn", "loading": "warn"}


def render(everything: Status, pool_id: str, chosen: Status, timeline: Timeline, worker_id: str) -> str:
    pool = chosen.pools[pool_id]

    def age(then: str) -> str:
        return format_age(parse_time(chosen.at) - parse_time(then))

    # This pool's own come first: there may be too many to show.
    troubles = list(dict.fromkeys([*pool.problems.values(), *everything.problems]))
    return _template().render(
        status=replace(everything, workers=chosen.workers, at=chosen.at),
        pool_id=pool_id,
        pool=pool,
        charts=charts(timeline),
        troubles=troubles,
        restores=list(recoveries(pool_id, pool)),
        max_troubles=MAX_TROUBLES,
        worker_id=worker_id,
        limits=_LIMITS | (_WHEN_FULL if "must_review_capacity" in pool.problems else {}),
        tones=_TONES,
        age=age,
    )


def _figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}" if abs(value) < 999 else f"{value:.4g}"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "static"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"estimate": format_estimate, "figure": _figure, "printable": printable}
    return environment.get_template("status.html")
