"""From what the user asked for to a world that can be run. Every assumption on the way becomes a note."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path

from pool_stream.config.model import Config
from pool_stream.domain.errors import UsageError
from pool_stream.domain.formula.compiler import compile_scorer
from pool_stream.domain.limits import MAX_REVIEWERS
from pool_stream.domain.partition import RECALLS
from pool_stream.domain.pool.trial import unknown_pool
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.events import Labels
from pool_stream.domain.records.sources import Source
from pool_stream.domain.rules import TALLIED, Fairness, PoolRules, QueueRules
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import shown
from pool_stream.files.reader import file_name
from pool_stream.files.rows import Hints
from pool_stream.kafka.positions import Position
from pool_stream.simulation.content import generate
from pool_stream.simulation.recorded import read_recording, shifts_behind
from pool_stream.simulation.scenario import Scenario, Shift, load_scenario
from pool_stream.simulation.trace import read_trace
from pool_stream.simulation.traffic import Traffic
from pool_stream.simulation.truth import curves_of, set_truth, truth_by_label
from pool_stream.simulation.world import World

DEFAULT_SCENARIO = "steady"
EXAMPLE_SCORE = "risk * (10 + views)"
DEFAULT_COVERAGE = 0.2
SHORTEST_MS = 60_000  # for recorded traffic that came all at once


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    config: Config | None = None
    against: Config | None = None
    pool_id: str | None = None
    scenario: str | None = None
    trace: Path | None = None
    hints: Hints = field(default_factory=Hints)
    decoder: TopicDecoder | None = None  # of a trace that has a topic's events, and not standard records
    start: Position | None = None
    end: Position | None = None
    truth: str | None = None
    reach: str | None = None
    is_about_ranking: bool = False  # and not about pacing
    reviewers: int | None = None
    coverage: float | None = None
    handling_ms: int | None = None
    spread: float | None = None
    duration_ms: int | None = None
    seed: int = 1


@dataclass(frozen=True, slots=True)
class Setup:
    world: World
    source: str
    against: PoolRules | None
    assumptions: list[str]  # the notes, but for that on the truth


def prepare(request: Request, on_record: Callable[[], None] = lambda: None) -> Setup:
    notes: list[str] = []
    recorded = request.trace is not None or request.start is not None
    scenario = _scenario(request, recorded)
    rules = _pool(request.config, request.pool_id, notes) if request.config else _own_pool(scenario, notes)
    against = _pool(request.against, rules.pool_id if request.config else None, notes) if request.against else None
    rate = None
    if recorded:
        source, traffic, scenario, rate = _recorded(request, scenario, rules, against, on_record)
    else:
        name = request.scenario or DEFAULT_SCENARIO
        source = f"scenario {name}"
        traffic = generate(scenario, rules.pool_id, request.seed)
        notes += _counted_labels(traffic, rules)
        if scenario.about:
            adjusted = " (before --reviewers and --duration)" if request.reviewers or request.duration_ms else ""
            notes.insert(0, f"The scenario{adjusted}: {scenario.about}.")
    assumptions = [*dict.fromkeys(notes), *traffic.notes, *_absent_labels(traffic, rules), _model(scenario)]
    traffic.notes = list(assumptions)
    if request.truth is not None:
        set_truth(traffic, truth_by_label(traffic, request.truth))
    elif traffic.judged:
        traffic.notes.append(
            f"The truth is the recorded verdicts, which {len(traffic.judged):,} items have. The others count as "
            "harmless, which favours the rules that chose those; `tune` allows for that."
        )
    if request.reach is not None:
        scenario = _with_reach(scenario, traffic, rules, request.reach)
    if rate:
        rules = _metered(rules, rate)
        against = against and _metered(against, rate)
    world = replace(World.of(scenario, traffic, rules, request.seed), is_metered=rate is not None)
    return Setup(world, source, against, assumptions)


def _metered(rules: PoolRules, rate: float) -> PoolRules:
    return replace(rules, pacing=replace(rules.pacing, policy="fixed", rate=rate))


def _with_reach(scenario: Scenario, traffic: Traffic, rules: PoolRules, label: str) -> Scenario:
    curves = curves_of(traffic, rules, label, traffic.violations or ())
    if traffic.violations is None:
        raise UsageError("--reach needs to know the violating items; give --truth, or --from a time with verdicts")
    traffic.violations = curves
    traffic.knows_views = True
    return scenario.model_copy(update={"labels": scenario.labels | {"views": label}})  # for `view-tiers`


def _scenario(request: Request, recorded: bool) -> Scenario:
    if recorded and request.scenario is None:
        scenario = Scenario.model_construct(shifts=[Shift.model_construct(reviewers=1)])
    else:
        scenario = load_scenario(request.scenario or DEFAULT_SCENARIO)
    given = {"handling": request.handling_ms, "spread": request.spread, "duration": request.duration_ms}
    scenario = scenario.model_copy(update={key: value for key, value in given.items() if value is not None})
    return scenario.staffed_by(request.reviewers) if request.reviewers else scenario


def _pool(config: Config, pool_id: str | None, notes: list[str]) -> PoolRules:
    if pool_id is None:
        pool_id = next(iter(config.pools))
        if len(config.pools) > 1:
            notes.append(f"Pool {shown(pool_id)} is the first of {len(config.pools):,}; --pool chooses another.")
    if pool_id not in config.pools:
        raise UsageError(f"{config.path}: {unknown_pool(pool_id, config.pools)}")
    rules = config.pools[pool_id]
    if all(queue.paused for queue in rules.queues.values()):
        rules = replace(rules, paused=True, queues={name: replace(q, paused=False) for name, q in rules.queues.items()})
    if rules.paused or rules.ignore_before is not None:
        notes.append(f"{config.path}: the pool runs as if it were not paused and had no ignore_before.")
    return replace(rules, paused=False, ignore_before=None)


def _own_pool(scenario: Scenario, notes: list[str]) -> PoolRules:
    risk = scenario.label("risk")
    views = scenario.label("views")
    labels: Labels = {risk: 0, views: 0}
    pool = scenario.pool
    fairness = None
    if pool.fairness:
        fairness = Fairness(pool.fairness.by, pool.fairness.limit, pool.fairness.window)
        labels[fairness.by] = ""
    score = f"label({risk!r}) * (10 + label({views!r}))"
    settings = "the scenario's" if pool.model_fields_set else "default"
    notes.append(f"There is no configuration, so the pool has {settings} settings and the score {EXAMPLE_SCORE}.")
    queues = {name: QueueRules(name, weight) for name, weight in scenario.queues.items()}
    rules = PoolRules("example", compile_scorer(labels, score), queues, labels, EXAMPLE_SCORE)
    return replace(rules, capacity=pool.capacity, remember=pool.remember, fairness=fairness)


def _recorded(
    request: Request, scenario: Scenario, rules: PoolRules, against: PoolRules | None, on_record: Callable[[], None]
) -> tuple[str, Traffic, Scenario, float | None]:
    """Gives a rate too, if the pool has to be held to one."""
    rate = None
    reviewed_ats: list[int] = []
    if request.trace is not None:
        typed = replace(rules, labels=(against.labels if against else {}) | rules.labels)
        source = file_name(request.trace)
        decoder = request.decoder or TopicDecoder(RECALLS, [Source("trace")])
        traffic = read_trace(request.trace, decoder, typed, request.hints, scenario.duration, on_record)
    else:
        assert request.config and request.start
        recording = read_recording(request.config, rules, request.start, request.end, on_record)
        traffic = recording.traffic
        reviewed_ats = recording.reviewed_ats
        if recording.truths:
            set_truth(traffic, recording.truths)
        source = f"the topics, {format_time(traffic.start)} to {format_time(traffic.arrivals[-1])}"
    # Whole seconds and one round more, so that the last recall is read.
    span_ms = 1000 * ceil((traffic.arrivals[-1] - traffic.start + rules.pacing.interval_ms) / 1000)
    scenario = scenario.model_copy(update={"duration": request.duration_ms or max(span_ms, SHORTEST_MS)})
    _cut(traffic, traffic.start + scenario.duration)
    if request.scenario is None and request.reviewers is None:
        if request.start and request.coverage is None:
            scenario = _staffed_as_recorded(scenario, traffic, reviewed_ats)
        else:
            scenario, rate = _staffed_for(request, scenario, traffic)
    return source, traffic, scenario, rate


def _cut(traffic: Traffic, end: int) -> None:
    kept = bisect_right(traffic.arrivals, end)
    if kept < len(traffic.recalls):
        traffic.notes.append(f"Records after --duration were left out: {len(traffic.recalls) - kept:,}.")
        del traffic.recalls[kept:], traffic.arrivals[kept:]


def _staffed_as_recorded(scenario: Scenario, traffic: Traffic, reviewed_ats: list[int]) -> Scenario:
    shifts = shifts_behind(reviewed_ats, traffic.start, scenario.duration, scenario.handling)
    if not any(shift.reviewers for shift in shifts):
        raise UsageError(
            "the topics hold too few outcomes from that time to model the reviewers; give --reviewers or --coverage"
        )
    traffic.notes.append(
        "Reviewer capacity is modelled on the recorded outcomes. Reviewers who had nothing to do left none, so the "
        "real capacity may have been higher."
    )
    return scenario.model_copy(update={"shifts": shifts})


def _staffed_for(request: Request, scenario: Scenario, traffic: Traffic) -> tuple[Scenario, float | None]:
    """Whole reviewers, with the handling time adjusted so that their capacity is exact."""
    coverage = request.coverage or DEFAULT_COVERAGE
    reviews = coverage * max(1, len(traffic.first_recalls()))
    reviewers = min(max(1, round(reviews * scenario.handling / scenario.duration)), MAX_REVIEWERS)
    traffic.notes.append(f"There are reviewers for {100 * coverage:g}% of the items; see --coverage.")
    if request.is_about_ranking and 2 * reviews * scenario.handling < scenario.duration:
        # One very slow reviewer would have hours of work waiting, and that wait would drown what the order does.
        traffic.notes.append(
            "That is less than half a reviewer's work, so the pool sends at a fixed rate that gives it."
        )
        return scenario.staffed_by(1), 1000 * reviews / scenario.duration
    handling = max(1, round(reviewers * scenario.duration / reviews))
    return scenario.staffed_by(reviewers).model_copy(update={"handling": handling}), None


def _absent_labels(traffic: Traffic, rules: PoolRules) -> list[str]:
    absent = dict.fromkeys(rules.labels)
    for recall in traffic.recalls:
        if not absent:
            break
        for name in recall.labels:
            absent.pop(name, None)
    names = ", ".join(map(shown, list(absent)[:10]))
    return [f"No recall carries these labels, so they keep their defaults: {names}."] if absent else []


def _counted_labels(traffic: Traffic, rules: PoolRules) -> list[str]:
    return [
        f"The scenario's {shown(name)} is a figure already, so `{how}` makes too little of it; use --trace or --from."
        for name, how in rules.accumulate.items()
        if how in TALLIED and name in traffic.recalls[0].labels
    ]


def _model(scenario: Scenario) -> str:
    most = max(shift.reviewers for shift in scenario.shifts)
    return (
        f"Reviewers are modelled: up to {most:,}, who take {scenario.handling / 1000:,.4g} s an item on average "
        f"(lognormal, sigma {scenario.spread:g}) and are never wrong."
    )
