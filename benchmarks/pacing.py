"""Idle time and queue wait of `adaptive` and `uplift` 1.05 in the built-in scenarios, as the mean over seeds.

python benchmarks/pacing.py [SCENARIO...] [--handling 180s --spread 1] [--seeds 5]
"""

import argparse
from statistics import fmean

from pool_stream.domain.times import parse_duration
from pool_stream.simulation.request import Request, prepare
from pool_stream.simulation.scenario import BUILT_IN
from pool_stream.simulation.study import conduct

POLICIES = ("adaptive", "uplift-1.05")


def cells(runs):
    idle, wait = fmean(run.idle for run in runs), fmean(run.queue_wait_p95_s for run in runs)
    return f"{idle:.1%} | {wait:,.0f} s | {max(max(run.queue_backlog_max.values()) for run in runs):,}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(BUILT_IN), help="names or files")
    parser.add_argument("--handling", type=parse_duration)
    parser.add_argument("--spread", type=float)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    print("| Scenario |", " | ".join(f"{policy}: idle | p95 wait | largest backlog" for policy in POLICIES), "|")
    for scenario in args.scenarios:
        studies = []
        for seed in range(1, args.seeds + 1):
            setup = prepare(Request(scenario=scenario, handling_ms=args.handling, spread=args.spread, seed=seed))
            studies.append(conduct(setup.world, setup.source, POLICIES))
        row = (cells([study.policies[policy].measures for study in studies]) for policy in POLICIES)
        print(f"| {scenario} |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
