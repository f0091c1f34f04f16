"""A whole simulation: the configured rules and their rivals, run in one world."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from pool_stream.domain.records.events import UPDATE
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_duration
from pool_stream.domain.wording import shown
from pool_stream.presentation.progress import OnProgress, no_progress
from pool_stream.simulation import engine
from pool_stream.simulation.difference import Difference, compare
from pool_stream.simulation.measures import Measures, Run
from pool_stream.simulation.policies import PACINGS, WITHOUT, Setting, as_configured, settings_of
from pool_stream.simulation.world import World

CONFIGURED = "configured"
AGAINST = "against"


class Result(Struct):
    setting: str
    measures: Measures


class Study(Struct):
    """This is what `--json` prints."""

    pool_id: str
    source: str
    seed: int
    duration_s: float
    recalls: int  # and withdrawals
    updates: int
    items: int
    spam: int  # of the items
    violations: int | None
    violating_views: int | None  # that would follow the first recalls if nothing were reviewed
    notes: list[str]
    policies: dict[str, Result]
    difference: Difference | None


def conduct(
    world: World,
    source: str,
    policies: Sequence[str],
    against: PoolRules | None = None,
    on_progress: OnProgress = no_progress,
) -> Study:
    trials = {CONFIGURED: [as_configured(world.rules)]} | ({AGAINST: [as_configured(against)]} if against else {})
    trials |= {policy: settings_of(policy, world) for policy in policies}
    notes = list(world.traffic.notes)
    if skipped := [name for name, settings in trials.items() if not settings]:
        needs = {"view-tiers": "a label `views`", "clairvoyant": "--truth"} | dict.fromkeys(PACINGS, "--reviewers")
        needs |= {policy: f"a pool with `{setting}`" for policy, setting in WITHOUT.items()}
        notes.append("Not run: " + ", ".join(f"{name} (needs {needs[name]})" for name in skipped) + ".")

    results: dict[str, Result] = {}
    kept: dict[str, Run] = {}
    progress = _Progress(on_progress, sum(not _repeats(name, s, world) for name in trials for s in trials[name]))
    for name, settings in trials.items():
        for setting in settings:
            if _repeats(name, setting, world):
                run = kept[CONFIGURED]
            else:
                run = engine.run(world, setting.rules, setting.priority, progress.stepper(name))
            if name not in results or _worth(run.measures) > _worth(results[name].measures):
                results[name] = Result(setting.about, run.measures)
            if name in (CONFIGURED, AGAINST):
                kept[name] = run
                notes += _refusals(name, run) + _holds(name, run.measures)
    difference = compare(world, kept[CONFIGURED], kept[AGAINST], against) if against else None
    return _study(world, source, notes, results, difference)


class _Progress:
    def __init__(self, on_progress: OnProgress, runs: int) -> None:
        self._on_progress = on_progress
        self._steps = runs * engine.SAMPLES
        self._done = 0

    def stepper(self, name: str) -> Callable[[], None]:
        def step() -> None:
            self._done += 1
            self._on_progress(name, self._done, self._steps)

        return step


def _repeats(name: str, setting: Setting, world: World) -> bool:
    return name not in (CONFIGURED, AGAINST) and setting.priority is None and setting.rules == world.rules


def _worth(measures: Measures) -> float:
    """By the best evidence that the traffic offers."""
    for value in (measures.views_prevented, measures.violations_found):
        if value is not None:
            return value
    return (measures.mean_score or 0) * measures.reviewed


def _refusals(name: str, run: Run) -> list[str]:
    count = run.measures.counts["refused"]
    return [f"Recalls refused under {shown(name)}: {count:,}. The first: {run.first_refusal}."] if count else []


def _holds(name: str, measures: Measures) -> list[str]:
    if measures.longest_hold_s is None:
        return []
    longest = format_duration(measures.longest_hold_s * 1000)
    return [
        f"Under {shown(name)} the pool reached must_review_capacity, so records waited for up to {longest}. "
        f"Still unread at the end: {measures.counts['unread']:,}."
    ]


def _study(
    world: World, source: str, notes: list[str], results: dict[str, Result], difference: Difference | None
) -> Study:
    traffic = world.traffic
    first_recalls = traffic.first_recalls()
    updates = sum(record.action == UPDATE for record in traffic.recalls)
    violations = {i: v for i, v in (traffic.violations or {}).items() if i in first_recalls}
    views = sum(violation.views_after(first_recalls[item_id]) for item_id, violation in violations.items())
    return Study(
        pool_id=world.rules.pool_id,
        source=source,
        seed=world.seed,
        duration_s=world.scenario.duration / 1000,
        recalls=len(traffic.recalls) - updates,
        updates=updates,
        items=len(first_recalls),
        spam=len(traffic.spam),
        violations=None if traffic.violations is None else len(violations),
        violating_views=round(views) if traffic.knows_views else None,
        notes=notes,
        policies=results,
        difference=difference,
    )
