"""`tune` and `simulate --reach`, on made-up traces whose best ranking is known."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from pool_stream.config.loader import load
from tests.support.commands import run_command
from tests.support.deployment import now_ms, pool, recall

TUNE = ("tune", "video", "--trace", "trace.csv", "--truth", "bad", "--coverage", "0.1")
CONFIG = """\
pools:
  video: &usual
    labels: {noise: 0}  # a comment
    score: noise
    pacing: {interval: 30s}
    queues: {q: {}}
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POOL_STREAM_CONFIG", raising=False)
    Path("pool-stream.yaml").write_text(CONFIG)

    def run(*arguments, status=0):
        said = run_command(monkeypatch, capsys, arguments, status)
        return said.json if "--json" in arguments else " ".join((said.err if status else said.out).split())

    return run


def write_trace(items=2000, truth=lambda bad, chance: int(bad)):
    """`noise` says nothing, `signal` a good deal, and `trust` the reverse."""
    chance = random.Random(1)
    rows = ["item_id,noise,signal,trust-level,bad"]
    for number in range(items):
        bad = chance.random() < 0.1
        labels = chance.random(), chance.betavariate(2 + 3 * bad, 5 - 2 * bad), chance.gauss(-bad, 1)
        rows.append(f"{number},{','.join(f'{one:.4f}' for one in labels)},{truth(bad, chance)}")
    Path("trace.csv").write_text("\n".join(rows))


def write_curves():
    """One item in ten has views from the start, and ten times as many an hour later."""
    chance = random.Random(1)
    rows = []
    for number in range(2000):
        risk, views = chance.random(), 1000 if number % 10 == 0 else 1
        bad, at = int(chance.random() < risk), 1_790_000_000 + 10 * number
        rows += [(at, number, f"{risk:.3f}", views, bad), (at + 3600, number, f"{risk:.3f}", 10 * views, bad)]
    lines = (",".join(map(str, row)) for row in sorted(rows))
    Path("trace.csv").write_text("\n".join(["recalled_at,item_id,noise,views,bad", *lines]))


def test_it_fits_several_labels_and_writes_a_file_that_does_better_and_changes_no_other_pool(command):
    write_trace()
    Path("pool-stream.yaml").write_text(CONFIG + "  text: {<<: *usual}\n")
    tuning = command(*TUNE, "--risk", "signal", "trust-level", "noise", "--write", "new.yaml", "--json")
    assert 0 < tuning["gain"]["low"] < tuning["gain"]["estimate"] < tuning["gain"]["high"]
    old, new = load("pool-stream.yaml").pools, load("new.yaml").pools
    assert new["text"].version == old["text"].version
    assert new["video"].score == tuning["proposal"]["score"]
    assert "label('trust-level')" in new["video"].score and "# a comment" in Path("new.yaml").read_text()

    both = command("simulate", *TUNE[2:], "--against", "new.yaml", "--json")["policies"]
    present, tuned = (one["measures"]["violations_found"] for one in both.values())
    assert tuned > 3 * present
    assert tuning["gain"]["low"] < tuned - present < tuning["gain"]["high"]

    Path("new.yaml").replace("pool-stream.yaml")
    assert command(*TUNE, "--risk", "signal", "trust-level", "noise", "--json")["proposal"] is None


def test_a_proposal_scores_whatever_numbers_come_later_and_outlasts_a_stray_one(command):
    chance = random.Random(1)
    rows = ["item_id,signal,created,bad", "stray,-9999,0,0"]
    for number in range(2000):
        bad = chance.random() < 0.1
        rows.append(f"{number},{chance.betavariate(2 + 3 * bad, 4)},{chance.gauss(1.79e9 + 3e6 * bad, 3e6)},{int(bad)}")
    Path("trace.csv").write_text("\n".join(rows))
    gain = command(*TUNE, "--risk", "signal", "created", "--write", "new.yaml", "--json")["gain"]
    assert gain["tuned"] > 3 * gain["present"]
    Path("later.csv").write_text("item_id,signal,created\na,,\nb,-1,-5\nc,1.002,1e18")
    command("score", "later.csv", "--pool", "video", "-c", "new.yaml")


def test_labels_that_never_change_are_named(command):
    write_trace(1000)
    assert "No item's 'signal' rises" in command(*TUNE, "--risk", "noise", "--reach", "signal")
    Path("trace.csv").write_text("\n".join(["item_id,noise,bad", *(f"{n},0.5,{n % 2}" for n in range(1000))]))
    assert "one value for all items" in command(*TUNE, "--risk", "noise")
    Path("trace.csv").write_text("item_id,noise,bad\n1,1e300,1")
    assert "as large as 1e+300" in command(*TUNE, "--risk", "noise", status=2)


def test_verdicts_that_no_label_explains_give_no_proposal_and_no_file(command):
    write_trace(truth=lambda bad, chance: int(chance.random() < 0.1))
    assert "no proposal" in command(*TUNE, "--risk", "signal", "trust-level", "--write", "new.yaml")
    assert not Path("new.yaml").exists()


def test_with_reach_it_weighs_views_and_the_simulator_counts_those_prevented(command):
    write_curves()
    printed = command(*TUNE, "--risk", "noise", "--reach", "views", "--write", "new.yaml")
    assert "Proposal for pools.video" in printed and "+ views)" in load("new.yaml").pools["video"].score
    assert "dedup_ttl" not in printed
    both = command("simulate", *TUNE[2:], "--reach", "views", "--against", "new.yaml", "--json")["policies"]
    present, tuned = (one["measures"]["views_prevented"] for one in both.values())
    assert tuned > 2 * present > 0


def test_it_tells_of_reviews_that_a_longer_dedup_ttl_would_save(command):
    write_curves()
    Path("pool-stream.yaml").write_text(CONFIG + "    dedup_ttl: 1m\n")
    assert "recalled again after `dedup_ttl` (1m)" in command(*TUNE, "--risk", "noise")


@pytest.mark.parametrize(
    ("items", "truth", "answer"),
    [
        (1000, lambda bad, chance: 0, "All 1,000 items with a verdict were cleared"),
        (1000, lambda bad, chance: 1, "were violating, and it takes both kinds"),
        (100, lambda bad, chance: int(bad), "too little traffic: 100 items"),
        (1000, lambda bad, chance: int(bad) if chance.random() < 0.04 else "", "too few verdicts"),
    ],
)
def test_too_little_to_learn_from_gets_a_plain_answer(command, items, truth, answer):
    write_trace(items, truth)
    printed = command(*TUNE, "--risk", "signal")
    assert answer in printed and "Proposal" not in printed


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("--risk", "sginal"), "no recall has the label 'sginal' (did you mean 'signal'?)"),
        (("--risk", "xyz"), "(known: noise, signal, trust-level, bad)"),
        (("--risk", "signal", "--reach", "trust-level"), "must be a count"),
        (("--risk", "bad"), "--truth can't be a label of the formula too"),
        (("--risk", "signal", "--from", "1h"), "choose one"),
        (("--risk", "signal", "--write", "pool-stream.yaml"), "one of the input files"),
    ],
)
def test_mistakes_are_named(command, arguments, error):
    write_trace(300)
    assert error in command(*TUNE, *arguments, status=2)


def test_it_learns_from_the_topics_with_verdicts_of_only_some_items(deployment, command):
    deployment.configure({"video": pool(violating_verdicts=["remove"], pacing={"interval": "5s"})})
    chance, start = random.Random(1), now_ms() - 3_000_000
    signals = [chance.random() for _ in range(3000)]
    for first in range(0, 3000, 30):
        some = (recall(n, chance.random(), labels={"signal": signals[n]}) for n in range(first, first + 30))
        deployment.send(some, timestamp=start + 1000 * first)
    arguments = ("tune", "video", "-c", deployment.path, "--risk", "signal", "--coverage", "0.1", "--json")
    assert "There are no verdicts" in command(*arguments)["answer"]

    verdicts = {n: "remove" if chance.random() < signals[n] ** 4 else "keep" for n in range(0, 3000, 4)}
    outcomes = ({"pool_id": "video", "item_id": n, "verdict": word} for n, word in verdicts.items())
    deployment.send(outcomes, deployment.outcomes)
    tuning = command(*arguments)
    assert (tuning["verdicts"], tuning["proposal"]["score"]) == (750, "signal")
    assert 0.6 < tuning["gain"]["without_verdict"] < 0.9


def test_a_worker_imports_nothing_of_the_extra():
    program = "import sys, pool_stream.cli.app, pool_stream.worker.session; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "pool_stream.worker.session" in modules and not {"numpy", "sklearn", "scipy"} & set(modules)
