"""`tune`: proposes `score`, `half_life` and `max_age` from traffic and verdicts. It needs the extra `tune`.

1. The items are dealt into two halves at random, each with all its records.
2. Rules are fitted to each half's verdicts: `risk` learns who is violating, and `search` tries settings on `queueing`.
3. The simulator runs those rules, and `judging` counts what they gain on the *other* half's items.
4. Only if that gain is clear are rules fitted to all items, and proposed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pool_stream.domain.formula.compiler import compile_scorer
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_duration
from pool_stream.domain.wording import shown
from pool_stream.learning.proposal import Gain, Proposal, Tuning
from pool_stream.learning.tuning import judging
from pool_stream.learning.tuning.records import Flags, Records
from pool_stream.learning.tuning.search import Search, Settings
from pool_stream.presentation.progress import OnProgress, no_progress
from pool_stream.simulation import engine
from pool_stream.simulation.measures import Run
from pool_stream.simulation.request import Setup
from pool_stream.simulation.world import World

MIN_ITEMS = 200
MIN_REVIEWS = 50
MIN_OF_EACH = 10  # violating and cleared items
_STEPS = 6 * engine.SAMPLES  # three searches and three runs
_MAX_INTERVAL_MS = 15_000
_NOTABLE_REPEATS = 0.05


def tune(setup: Setup, risks: Sequence[str], reach: str | None, on_progress: OnProgress = no_progress) -> Tuning:
    world = setup.world
    records = Records(world, risks, reach)
    tuning = Tuning(
        pool_id=world.rules.pool_id,
        source=setup.source,
        seed=world.seed,
        goal="views_prevented" if reach else "violations_found",
        items=len(records.item_ids),
        verdicts=int(records.judged.sum()),
        violations=int(records.violating.sum()),
        present=_describe(world.rules, world.rules),
        notes=list(setup.assumptions),
    )
    if lack := _what_is_lacking(tuning, world) or _what_never_changes(records):
        tuning.answer = lack
        return tuning

    def progress(stage: int, doing: str) -> Callable[[float], None]:
        return lambda share: on_progress(doing, round((stage + share) * engine.SAMPLES), _STEPS)

    search = Search(world, records)
    halves = _halves(records, world.seed)
    fitted = [search.fit(half, progress(index, "fitting")) for index, half in enumerate(halves)]
    present = _run(world, world.rules, progress(2, "judging"))
    tuning.notes += _about_repeats(present, world.rules)
    runs = {
        settings: _run(world, _rules_with(world.rules, settings, records), progress(3 + index, "judging"))
        for index, settings in enumerate(dict.fromkeys(fitted))
    }
    trials = [judging.Trial(~half, runs[settings].reviewed_at) for half, settings in zip(halves, fitted, strict=True)]
    tuning.gain = judging.judge(records, present.reviewed_at, trials, world.seed)
    if tuning.gain.low > 0:
        settings = search.fit(np.ones_like(records.judged), progress(5, "fitting all"))
        tuning.proposal = _describe(_rules_with(world.rules, settings, records), world.rules)
    if tuning.proposal == tuning.present:
        tuning.proposal = None
    tuning.answer = _answer(tuning, tuning.gain)
    return tuning


def _what_is_lacking(tuning: Tuning, world: World) -> str | None:
    reviews = round(world.reviews)
    cleared = tuning.verdicts - tuning.violations
    if not tuning.verdicts and not world.rules.violating_verdicts:
        return "There are no verdicts to learn from. Give the pool `violating_verdicts`, or a trace its --truth."
    if not tuning.verdicts:
        return "There are no verdicts to learn from: no recalled item has an outcome with one."
    if not (tuning.violations and cleared):
        kind = "violating" if tuning.violations else "cleared"
        return f"All {tuning.verdicts:,} items with a verdict were {kind}, and it takes both kinds to tell them apart."
    if tuning.items < MIN_ITEMS or reviews < MIN_REVIEWS:
        return (
            f"There is too little traffic: {tuning.items:,} items and room for {reviews:,} reviews. "
            f"It takes {MIN_ITEMS} and {MIN_REVIEWS}, and thousands for a clear result."
        )
    if min(tuning.violations, cleared) < MIN_OF_EACH:
        return (
            f"There are too few verdicts: {tuning.violations:,} violating and {cleared:,} cleared. "
            f"It takes {MIN_OF_EACH} of each, and hundreds for a clear result."
        )
    return None


def _what_never_changes(records: Records) -> str | None:
    if records.reach_label and not records.most_benefits().any():
        return (
            f"No item's {shown(records.reach_label)} rises after its first record, so there are no later views to "
            "prevent. Give traffic that has the updates, or leave out --reach."
        )
    if not records.reach_label and not np.ptp(records.last_risks, axis=0).any():
        return "Each --risk label has one value for all items, so it can't tell them apart."
    return None


def _halves(records: Records, seed: int) -> list[Flags]:
    """Each has half of the violating, of the cleared and of the other items."""
    shuffled = np.random.default_rng(seed).permutation(len(records.item_ids))
    kinds = records.judged.astype(int) + records.violating
    first = np.zeros_like(records.judged)
    first[shuffled[np.argsort(kinds[shuffled], kind="stable")][::2]] = True
    return [first, ~first]


def _rules_with(rules: PoolRules, settings: Settings, records: Records) -> PoolRules:
    labels = dict.fromkeys(records.labels, 0) | rules.labels
    score = settings.formula(records.reach_label)
    scorer = compile_scorer(labels, score, rules.must_review)
    return replace(
        rules,
        labels=labels,
        score=score,
        scorer=scorer,
        half_life_ms=settings.half_life_ms,
        max_age_ms=settings.max_age_ms,
    )


def _run(world: World, rules: PoolRules, on_progress: Callable[[float], None]) -> Run:
    """With fewer rounds where reviews are minutes apart, which changes little and saves most of the time."""
    between_reviews_ms = world.scenario.duration / world.reviews
    interval_ms = max(rules.pacing.interval_ms, min(_MAX_INTERVAL_MS, int(between_reviews_ms / 50)))
    rules = replace(rules, pacing=replace(rules.pacing, interval_ms=interval_ms))
    samples = iter(range(1, engine.SAMPLES + 1))
    return engine.run(world, rules, on_sample=lambda: on_progress(next(samples) / engine.SAMPLES))


def _about_repeats(run: Run, rules: PoolRules) -> list[str]:
    """These can cost more than any formula gains."""
    firsts = len({one.item_id for one in run.dispatches})
    repeats = len(run.dispatches) - firsts - sum(run.measures.counts[name] for name in ("retried", "reviewed_again"))
    if repeats <= _NOTABLE_REPEATS * len(run.dispatches):
        return []
    return [
        f"{repeats / len(run.dispatches):.0%} of the reviews go to items that are recalled again after `dedup_ttl` "
        f"({format_duration(rules.dedup_ttl_ms)}). A longer one would free those for other items."
    ]


def _describe(rules: PoolRules, present: PoolRules) -> Proposal:
    return Proposal(
        score=rules.score,
        half_life=format_duration(rules.half_life_ms) if rules.half_life_ms else None,
        max_age=format_duration(rules.max_age_ms),
        labels={name: default for name, default in rules.labels.items() if name not in present.labels},
    )


def _answer(tuning: Tuning, gain: Gain) -> str:
    if tuning.proposal:
        return "Tuned rules do better on items that they were not fitted to."
    if gain.high <= 0 or gain.low > 0:
        return "Tuned rules do no better than the present ones, so there is no proposal."
    return "No gain shows beyond what chance could give, so there is no proposal. More traffic may show one."
