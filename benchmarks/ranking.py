"""What ranking and `tune` gain, and how well the audit tells what was missed. It runs the simulator, and no server.

The data is not in this repository; docs/learning.md says where it is from.

curves FIRST OTHERS...: traces with `risk`, `views` and `violating`. `tune` gets the first, with reviewers for 5%. Its
  proposal and some fixed formulas are then run on each of the others.
loop FIRST OTHERS...: the first is run as a deployment, without an audit and with one. `tune` gets only the verdicts of
  what that reviewed, and a violation that was found has no later records. Its proposals are run on the others.
scores FILE TRUTH RISK...: a table without times. `tune` gets half of the rows, and its proposal, the scores' mean and
  each score alone are run on the other half. Then it gets all rows with the verdicts shuffled, `--runs` times.
audit FILE TRUTH RISK: the rows arrive in a new order and with other bursts in each of `--runs` runs, with an audit
  share of 5%. The estimate of what was missed is held to the truth, and every tenth run is repeated without an audit,
  and with a tenth more reviews. A sample has few violations, so the bias is also measured with less noise: with each
  item counted by the share of violations among those of about its score.
"""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pygal
from msgspec.structs import replace as changed

from benchmarks.harness.program import Program, progress
from pool_stream.admin.scratch import scratch_database
from pool_stream.config.loader import parse
from pool_stream.domain.formula.compiler import compile_scorer
from pool_stream.domain.times import parse_duration
from pool_stream.learning.findings import sum_up
from pool_stream.learning.ledger import DispatchRow, DropRow, Ledger, OutcomeRow
from pool_stream.learning.tuning import tune
from pool_stream.presentation import charts
from pool_stream.simulation import engine
from pool_stream.simulation.policies import settings_of
from pool_stream.simulation.request import Request, prepare
from pool_stream.simulation.traffic import Traffic
from pool_stream.simulation.world import World

COVERAGE, AUDIT_SHARE = 0.05, 0.05
LOGARITHM, LINEAR = "risk * log10(10 + views)", "risk * (10 + views)"
FORMULAS = {
    "risk alone": ("risk", None),
    LOGARITHM: (LOGARITHM, None),
    LINEAR: (LINEAR, None),
    f"{LINEAR}, half-life 8h": (LINEAR, "8h"),
    f"{LINEAR}, half-life 24h": (LINEAR, "24h"),
}


def load(path, labels, score, truth, coverage=COVERAGE, reach=None, interval="1s", **rules):
    pool = {"labels": dict.fromkeys(labels, 0), "score": score, "violating_verdicts": ["remove"], "queues": {"q": {}}}
    config = parse(str({"pools": {"pool": pool | {"pacing": {"interval": interval}} | rules}}))
    request = Request(config=config, trace=path, truth=truth, reach=reach, coverage=coverage, is_about_ranking=True)
    return prepare(request)


def load_curves(program, path, **options):
    options = {"reach": "views", "interval": "1m", "dedup_ttl": program.options.dedup_ttl} | options
    return load(Path(path), ["risk", "views"], LOGARITHM, "violating", **options)


def with_formula(rules, score, half_life=None, max_age="24h"):
    times = {"half_life_ms": parse_duration(half_life or "0"), "max_age_ms": parse_duration(max_age)}
    return replace(rules, score=score, scorer=compile_scorer(rules.labels, score), **times)


def settings_in(proposal):
    return proposal.score, proposal.half_life, proposal.max_age


def prevented(program, paths, formulas, *, with_baselines):
    """The mean share of the violating views, in percent, under each of them."""
    shares = {}
    for path in paths:
        world = load_curves(program, path).world
        trials = {name: [(with_formula(world.rules, *formula), None)] for name, formula in formulas.items()}
        for name in ("fifo", "view-tiers", "clairvoyant") if with_baselines else ():
            trials[name] = [(setting.rules, setting.priority) for setting in settings_of(name, world)]
        possible = sum(curve.views_after(0) for curve in world.traffic.violations.values())
        for name, settings in trials.items():
            best = max(engine.run(world, *setting).measures.views_prevented for setting in settings)
            shares.setdefault(name, []).append(100 * best / possible)
        progress(f"{path}: { ({name: round(some[-1], 1) for name, some in shares.items()}) }")
    return {name: fmean(some) for name, some in shares.items()}


def draw(shares, path):
    names = {"fifo": "first in, first out", "view-tiers": "static view tiers", "tuned": "tuned"}
    shown = sorted((*names, "risk alone", LOGARITHM, LINEAR), key=shares.get)
    chart = pygal.HorizontalBar(**charts.settings(["#0072b2"]), show_legend=False, range=(0, 100))
    chart.x_title = "% of the violating items' later views that review prevents"
    chart.x_labels = [f"{names.get(name, name)}: {shares[name]:.0f}%" for name in shown]
    chart.add("", [{"value": shares[name], "color": "#0072b2" if name == "tuned" else "#b8cfe0"} for name in shown])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(charts.drawn("ranking", chart).svg)


def curves(program, first, *others):
    started = time.monotonic()
    tuning = tune(load_curves(program, first, reach=None, interval="1s"), ["risk"], "views")
    program.figure("reading and tuning take", time.monotonic() - started, "s", "under", 180)
    progress(f"{tuning.answer} {tuning.proposal} {tuning.gain}")
    formulas = FORMULAS | {"tuned": settings_in(tuning.proposal or tuning.present)}
    shares = prevented(program, others, formulas, with_baselines=True)
    for name, share in shares.items():
        program.figure(f"views prevented: {name}", share, "%")
    draw(shares, program.options.chart)
    program.figure(f"tuned, over {LOGARITHM}", shares["tuned"] - shares[LOGARITHM], "points", "at least", 20)
    program.figure(f"tuned, over {LINEAR}", shares["tuned"] - shares[LINEAR], "points", "at least", 2)


def as_production_saw_it(world, run):
    traffic = world.traffic
    found = {item_id: at for item_id, at in run.reviewed_at.items() if item_id in traffic.violations}
    timed = zip(traffic.arrivals, traffic.recalls, strict=True)
    seen = Traffic.of((at, record) for at, record in timed if at <= found.get(record.item_id, at))
    seen.judged = set(run.reviewed_at)
    seen.violations = {item_id: traffic.violations[item_id] for item_id in found}
    return replace(world, traffic=seen)


def loop(program, first, *others):
    setup = load_curves(program, first)
    world = setup.world
    formulas = {"as deployed": (LOGARITHM, None)}
    for name, share in {"verdicts alone": 0, "verdicts and an audit": AUDIT_SHARE}.items():
        run = engine.run(world, replace(world.rules, audit_share=share))
        tuning = tune(replace(setup, world=as_production_saw_it(world, run)), ["risk"], "views")
        progress(f"{name}: {tuning.verdicts} verdicts. {tuning.answer} {tuning.proposal} {tuning.gain}")
        formulas[f"tuned on {name}"] = settings_in(tuning.proposal or tuning.present)
    for name, share in prevented(program, others, formulas, with_baselines=False).items():
        program.figure(f"views prevented: {name}", share, "%")


def with_records(world, records, arrivals):
    """The same reviewers, and other traffic."""
    traffic = Traffic.of((at, changed(one, recalled_at=at)) for at, one in zip(arrivals, records, strict=True))
    traffic.place_on_one_partition()
    traffic.start = world.traffic.start
    traffic.judged = {record.item_id for record in records}
    traffic.violations = {one: harm for one, harm in world.traffic.violations.items() if one in traffic.judged}
    return replace(world, traffic=traffic)


def scores(program, path, truth, *risks):
    mean = f"({' + '.join(risks)}) / {len(risks)}"
    setup = load(Path(path), risks, mean, truth, COVERAGE / 2)  # each half then has reviewers for COVERAGE
    records, arrivals = setup.world.traffic.recalls, setup.world.traffic.arrivals
    seen, held_out = (with_records(setup.world, records[half::2], arrivals[half::2]) for half in (0, 1))
    tuning = tune(replace(setup, world=seen), risks, None)
    progress(f"{tuning.answer} {tuning.proposal} {tuning.gain}")
    formulas = {"tuned": (tuning.proposal or tuning.present).score, "the mean": mean} | {one: one for one in risks}
    found = {
        name: engine.run(held_out, with_formula(held_out.rules, score)).measures.violations_found
        for name, score in formulas.items()
    }
    for name, count in found.items():
        program.figure(f"violations found in the held-out half: {name}", count)
    program.figure("tuned, over the best of the others", found.pop("tuned") - max(found.values()), "", "at least", 1)

    setup = load(Path(path), risks, mean, truth, interval="5s")
    traffic = setup.world.traffic
    harms, item_ids, silent = list(traffic.violations.values()), sorted(traffic.judged), 0
    for seed in range(runs := program.options.runs or 20):
        traffic.violations = dict(zip(random.Random(seed).sample(item_ids, len(harms)), harms, strict=True))
        silent += tune(replace(setup, world=replace(setup.world, seed=seed)), risks, None).proposal is None
    program.figure(f"no proposal from shuffled verdicts, in {runs} runs", silent, "", "at least", runs * 19 // 20)


def in_bursts(world, seed):
    """Three of 36 stretches have ten times the traffic."""
    chance = random.Random(seed)
    records = chance.sample(world.traffic.recalls, len(world.traffic.recalls))
    weights = chance.sample([10] * 3 + [1] * 33, 36)
    stretch_ms = world.scenario.duration / len(weights)
    stretches = chance.choices(range(len(weights)), weights, k=len(records))
    arrivals = sorted(world.traffic.start + int((index + chance.random()) * stretch_ms) for index in stretches)
    return replace(with_records(world, records, arrivals), seed=seed)


def findings_of(world: World, run):
    """What `report` would say of a run."""
    with scratch_database("report") as db:
        ledger = Ledger(db)
        ledger.add_dispatches(
            [
                DispatchRow(item_id, at, f"{item_id}@{at}", "q", score, False, chance and "audit", chance, at, "", None)
                for item_id, at, score, chance in run.dispatches
            ]
        )
        violations = world.traffic.violations
        reviews = run.reviewed_at.items()
        ledger.add_outcomes(OutcomeRow(one, at, None, False, "any", one in violations) for one, at in reviews)
        ledger.add_drops(DropRow(item_id, at, "") for item_id, at in run.first_drops.items())
        ledger.finish()
        return sum_up(ledger, world.rules)


def missed_items(run):
    ranked = {one.item_id for one in run.dispatches if one.audit_probability is None}
    let_go = run.first_drops.keys() | {one.item_id for one in run.dispatches if one.audit_probability}
    return let_go - ranked


def chances_of(traffic, risk):
    """For each item, the share of violations in its twentieth of the scores."""
    ranked = [record.item_id for record in sorted(traffic.recalls, key=lambda record: record.labels[risk])]
    size = -(-len(ranked) // 20)
    bands = (ranked[first : first + size] for first in range(0, len(ranked), size))
    shares = ((band, fmean(one in traffic.violations for one in band)) for band in bands)
    return {one: share for band, share in shares for one in band}


def show_bias(program, name, estimates, truths):
    bias = 100 * (sum(estimates) / sum(truths) - 1)
    program.figure(f"{name} ({bias:+.1f}%)", abs(bias), "%", "under", 5)
    errors = [(estimate - truth) ** 2 for estimate, truth in zip(estimates, truths, strict=True)]
    program.figure("its standard error over these runs", 100 * sum(errors) ** 0.5 / sum(truths), "%")


def audit(program, path, truth, risk):
    settings = {"capacity": 500, "max_age": "1h", "audit": {"share": AUDIT_SHARE}}
    plain = load(Path(path), [risk], risk, truth, program.options.coverage, interval="10s", **settings).world
    covered, estimates, truths, shares, costs, foretold, gained = 0, [], [], [], [], [], []
    chances, chance_estimates, chance_truths = chances_of(plain.traffic, risk), [], []
    for seed in range(runs := program.options.runs or 200):
        world = in_bursts(plain, seed)
        run = engine.run(world, world.rules)
        findings = findings_of(world, run)
        estimates.append(findings.missed.estimate)
        missed = missed_items(run)
        truths.append(len(missed & world.traffic.violations.keys()))
        audits = [one for one in run.dispatches if one.audit_probability]
        chance_estimates.append(sum(chances[one.item_id] / one.audit_probability for one in audits))
        chance_truths.append(sum(map(chances.get, missed)))
        covered += findings.missed.low <= truths[-1] <= findings.missed.high
        shares.append(run.measures.counts["audited"] / len(run.dispatches))
        if seed % 10 == 0:
            found = run.measures.violations_found
            without = engine.run(world, replace(world.rules, audit_share=0)).measures.violations_found
            costs.append((without - found, without))
            quicker = world.scenario.model_copy(update={"handling": round(world.scenario.handling / 1.1)})
            gained.append(engine.run(replace(world, scenario=quicker), world.rules).measures.violations_found - found)
            foretold.append(findings.more_reviews.estimate)
            progress(f"run {seed}: {truths[-1]} missed; {findings.missed}")
    program.figure("violations missed, mean", fmean(truths))
    program.figure(f"the interval covers that, in {runs} runs", 100 * covered / runs, "%", "at least", 93)
    show_bias(program, "the estimate's bias", estimates, truths)
    show_bias(program, "the same, with chances in place of verdicts", chance_estimates, chance_truths)
    program.figure("audits among the dispatches", 100 * fmean(shares), "%")
    lost, possible = map(sum, zip(*costs, strict=True))
    program.figure("violations found that the audit costs", 100 * lost / possible, "%", "at most", 4)
    program.figure("what a tenth more reviews find: foretold", fmean(foretold))
    program.figure("what a tenth more reviews find: really", fmean(gained))


PARTS = {"curves": curves, "loop": loop, "scores": scores, "audit": audit}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.ranking", None, __doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("arguments", nargs="+")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--coverage", type=float, default=0.2, help="for `audit`")
    parser.add_argument("--dedup-ttl", default="3d", help="for `curves` and `loop`; one that outlasts a curve")
    parser.add_argument("--chart", type=Path, default=Path("build/bench/ranking.svg"), help="for `curves`")
    main = Program("ranking", __doc__)
    main.options = parser.parse_args()
    PARTS[main.options.part](main, *main.options.arguments)
