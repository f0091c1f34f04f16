"""What floods take from a pool, and what each defence and each kind of evidence costs.

spam      4,000 real items, and then three authors' floods of 50,000 that all outscore them, into a pool of 5,000 with
          a fairness limit of 20. One flood has equal scores, one random ones and one ever-rising ones. A far higher
          item of the last comes at the end. The pool is paused until then, or sends 200 items a second throughout.
unknown   A pool of 1,000 gets 1,000,000 withdrawals, updates and outcomes each, of ids that it does not know, and then
          recalls by 1,000,000 authors, each better than the last. Memory is all that Redis uses, at its highest in
          ten looks a second. A must-review recall follows each flood, and one follows a flush.
costs     CPU of the worker and Redis for 200,000 recalls into a full pool of 20,000, with each feature alone and with
          all. The same recalls serve throughout. The cases take turns, and each figure is the median of three runs.
"""

import random
from statistics import median

import orjson

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment, require_no_doubles, sending
from benchmarks.harness.processes import in_background
from benchmarks.harness.program import Program
from benchmarks.workloads import ACCUMULATE, EVIDENCE_LABELS, FAIRNESS, RULES, videos, with_evidence
from pool_stream.store import queries

FEATURES = {
    "none": {},
    "accumulate, three labels": {"accumulate": ACCUMULATE, "remember": 0},
    "remember": {"remember": 20_000},
    "fairness": {"fairness": FAIRNESS},
    "all three": {"accumulate": ACCUMULATE, "fairness": FAIRNESS},
}


def record(item_id, action="recall", **labels):
    return orjson.dumps({"pool_id": "video", "item_id": item_id, "action": action, "labels": labels})


def spam(program, servers):
    for shards in (1, 8):
        for is_paused in (True, False):
            _spam(program, servers, shards, is_paused)


def _spam(program, servers, shards, is_paused):
    chance = random.Random(1)
    size = program.scaled(50_000)
    real = {f"real-{number}" for number in range(4000)}
    floods = {"equal": lambda _: 2, "random": lambda _: 1 + chance.random(), "rising": lambda n: 1 + 2 * n / size}
    rules = sending(200, labels=EVIDENCE_LABELS, capacity=5000, shards=shards, fairness=FAIRNESS, paused=is_paused)
    with Deployment(servers, {"video": rules}) as stage, stage.reviewers() as dispatches:
        stage.send(record(name, risk=chance.random(), author=f"u{chance.randrange(2000)}") for name in sorted(real))
        for author, score in floods.items():
            stage.send(record(f"{author}-{number}", risk=score(number), author=author) for number in range(size))
        stage.send([record("far", risk=50, author="rising")])
        stage.start()
        stage.wait_until_running()
        stage.finish()
        held = {item_id for page in queries.held_ids(stage.stored("video")) for item_id in page}
        evicted = {drop["item_id"] for one in stage.messages(stage.config.topics.drops) for drop in _drops(one)}
        require(not is_paused or real - evicted <= held, "a real item is neither held nor dropped")
        stage.change("video", {"paused": False, "pacing": {"policy": "fixed", "rate": 2000}})
        stage.wait_for(lambda: not stage.survey().size and len(dispatches) >= len(held), "the pool to drain")
    require_no_doubles(dispatches)
    sent = [one.item_id for one in dispatches]
    what = f"{shards} shards, {'paused' if is_paused else 'sending'}"
    program.figure(f"{what}: real items evicted", len(real & evicted), "", "at most", 0)
    program.figure(f"{what}: spam in the first 2,000", len(set(sent[:2000]) - real), "", "at most", 300)
    program.figure(f"{what}: the far higher item's place", 1 + sent.index("far"), "", "at most", 2000)
    last_real = max(index for index, item_id in enumerate(sent) if item_id in real)
    program.figure(f"{what}: crowded items sent after all real ones", len(sent) - 1 - last_real, "", "at least", 1)


def _drops(message):
    return orjson.loads(message.value())["drops"]


def unknown(program, servers):
    count = program.scaled(1_000_000)
    rules = sending(1, labels=EVIDENCE_LABELS, capacity=1000, fairness=FAIRNESS, must_review="urgent", remember=1000)
    ids = [str(8 * 10**18 + number * 0x9E3779B97F4A7C15 % 2**59) for number in range(count)]
    used = []

    def watch(stop):
        while not stop.wait(0.1):
            used.append(servers.redis_bytes())

    def conclude(what):
        stage.send([record(f"urgent after {what}", urgent=True)])
        stage.wait_for(lambda: any(one.item_id == f"urgent after {what}" for one in dispatches[:]), what, 900, 0.2)
        program.figure(f"{what}: Redis at most", max(used) / 1e6, "MB", "under", 60)
        used.clear()

    with Deployment(servers, {"video": rules}) as stage, stage.reviewers() as dispatches, in_background(watch):
        stage.start_warm(videos())
        for action in ("withdraw", "update"):
            usage = stage.take_in(record(f"{action[0]}{item_id}", action, views=1) for item_id in ids)
            program.figure(f"{action}: CPU a record", usage.cost_us(count), "µs")
            conclude(action)
        stage.send((orjson.dumps({"pool_id": "video", "item_id": item_id}) for item_id in ids), stage.outcomes)
        stage.wait_for(lambda: stage.survey().counts["outcomes_unmatched"] >= count, "the outcomes", 900, 0.2)
        conclude("outcomes")
        stage.take_in(record(item_id, risk=number, author=item_id) for number, item_id in enumerate(ids))
        conclude("authors")
        for node in servers.nodes:
            node.delete(*stage.keys(node))
        conclude("a flush")
    require_no_doubles(dispatches)


def cost_us(servers, count, capacity, feature):
    recalls = with_evidence(videos(recent=capacity))
    rules = RULES["video"] | {"labels": EVIDENCE_LABELS, "capacity": capacity, "paused": True} | feature
    with Deployment(servers, {"video": rules}) as stage:
        return stage.fill_and_measure(recalls, 2 * capacity, count).cost_us(count)


def costs(program, servers):
    runs = {title: [] for title in FEATURES}
    for _ in range(3):
        for title, feature in FEATURES.items():
            runs[title].append(cost_us(servers, program.scaled(200_000), program.scaled(20_000), feature))
    for title, costs_us in runs.items():
        program.figure(f"{title} ({median(costs_us):.1f} µs)", median(costs_us) / median(runs["none"]), "x")


if __name__ == "__main__":
    Program("floods", __doc__, own_redis=True).run_parts({"spam": spam, "unknown": unknown, "costs": costs})
