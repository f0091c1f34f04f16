import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pool_stream.cli import simulate as command
from pool_stream.simulation.policies import BASELINES, POLICIES, WITHOUT
from pool_stream.simulation.scenario import BUILT_IN, load_scenario
from tests.support.commands import run_command
from tests.support.deployment import Deployment, now_ms, pool, recall

SHORT = ("--duration", "5m", "--reviewers", "10")
DOCS = Path(__file__).parents[2] / "docs" / "simulation.md"


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty directory. Returns what it printed, parsed if that is JSON, or else its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POOL_STREAM_CONFIG", raising=False)

    def run(*arguments, status=0):
        said = run_command(monkeypatch, capsys, ["simulate", *arguments], status)
        return said.err if status else said.json if "--json" in arguments else said.out

    return run


def configure(path="pool-stream.yaml", **settings):
    rules = {"labels": {"risk": 0}, "score": "risk", "queues": {"q": {}}} | settings
    Path(path).write_text(json.dumps({"pools": {"video": rules}}))


def write_trace(items=1000):
    """Risk rises along the file, and the riskiest tenth of each hundred is bad."""
    rows = (f"{n},{n % 100 + n / 10_000},{int(n % 100 >= 90)}" for n in range(items))
    Path("trace.csv").write_text("\n".join(["item_id,risk,bad", *rows]))


def test_it_needs_no_configuration_and_shows_every_baseline(simulate):
    printed = simulate(*SHORT)
    assert all(re.search(rf"^{name} +\d+\.\d%", printed, re.M) for name in POLICIES)
    assert "Reviewers are modelled" in printed
    assert not any(name in printed for name in WITHOUT)


def test_the_seed_alone_decides_the_result(tmp_path):
    def run(seed, hash_seed):
        arguments = [*SHORT, "--scenario", "vendor-down", "--json", "--report", "r.html", "--seed", seed]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        line = [sys.executable, "-m", "pool_stream", "simulate", *arguments]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, check=True)
        return json.loads(done.stdout)["policies"], (tmp_path / "r.html").read_text()

    first = run("1", "1")
    assert first == run("1", "2")
    assert first[0] != run("2", "1")[0]


def test_a_trace_with_truth_shows_what_priority_finds(simulate):
    configure()
    write_trace()
    study = simulate("--trace", "trace.csv", "--truth", "bad", "--coverage", "0.2", "--duration", "20m", "--json")
    found = {name: result["measures"]["violations_found"] for name, result in study["policies"].items()}
    assert (study["items"], study["violations"]) == (1000, 100)
    assert study["policies"]["configured"]["measures"]["reviewed"] == pytest.approx(200, rel=0.15)
    assert found["configured"] > 80 > 35 > found["fifo"]
    assert "view-tiers" not in found


def test_a_traces_times_withdrawals_and_bad_rows_are_honoured(simulate):
    configure(max_age="1m", pacing={"policy": "fixed", "rate": 0.0001})
    records = [
        recall("late", recalled_at="2040-01-01T00:10:00Z"),
        recall("old", recalled_at="2040-01-01T00:00:00Z"),
        recall("gone", recalled_at="2040-01-01T00:00:10Z"),
        {"item_id": "gone", "action": "withdraw", "recalled_at": "2040-01-01T00:00:20Z"},
        recall("wrong", risk="high"),
        recall("other", pool_id="audio"),
        {"labels": {}},
    ]
    Path("trace.jsonl").write_text("\n".join(map(json.dumps, records)))
    study = simulate("--trace", "trace.jsonl", "--policy", "none", "--json")
    counts = study["policies"]["configured"]["measures"]["counts"]
    assert study["duration_s"] == 601
    assert [counts[name] for name in ("recalled", "expired", "withdrawn", "refused")] == [4, 1, 1, 1]
    assert all(words in " ".join(study["notes"]) for words in ("line 7", "'audio'", "Recalls refused"))


def test_against_shows_what_is_sent_and_dropped_differently(simulate):
    configure()
    configure("other.yaml", score="-risk", capacity=50)
    write_trace()
    arguments = ("--trace", "trace.csv", "--truth", "bad", "--duration", "20m", "--json", "--against")
    study = simulate(*arguments, "other.yaml")
    difference, own = study["difference"], study["policies"]["configured"]["measures"]
    assert list(study["policies"]) == ["configured", "against"]
    assert difference["sent_by_both"] + difference["only_configured"]["items"] == own["counts"]["dispatched"]
    assert difference["only_configured"]["violations"] > 80 > difference["only_against"]["violations"]
    best = difference["only_configured"]["examples"][0]
    assert (best["item_id"], best["other_fate"], best["against_score"]) == ("899", "evicted", -best["score"])
    assert simulate(*arguments, "pool-stream.yaml")["difference"]["changes"] == []


def test_the_report_loads_nothing_and_users_text_stays_text(simulate):
    evil = "<script>[bold]\x1b[2J"
    configure()
    configure("other.yaml", score="-risk")
    Path("t.jsonl").write_text("\n".join(json.dumps(recall(f"{evil}{n}", n)) for n in range(100)))
    printed = simulate("--trace", "t.jsonl", "--duration", "5m", "--against", "other.yaml", "--report", "r.html")
    page = Path("r.html").read_text()
    assert "<script>[bold]\\x1b" in printed
    assert "&lt;script&gt;[bold]\\x1b" in page
    assert page.count("<svg") == 6
    assert not re.search(r"<script|<link|\bsrc=|href=|@import|url\(", page)


def test_a_scenario_can_feed_a_formula_with_other_label_names(simulate):
    configure(labels={"p": 0, "age": 0}, score="p", paused=True)
    Path("s.yaml").write_text("{duration: 10m, shifts: [{reviewers: 5}], traffic: [{rate: 3}], labels: {risk: p}}")
    study = simulate("--scenario", "s.yaml", "--policy", "none", "--json")
    assert study["items"] == pytest.approx(1800, rel=0.1)
    assert study["policies"]["configured"]["measures"]["mean_score"] > 0.15
    assert "keep their defaults: 'age'." in " ".join(study["notes"])


def test_a_label_that_a_trace_has_no_column_for_is_named_once(simulate):
    configure(labels={"p": 0, "age": 0}, score="p")
    Path("t.csv").write_text("item_id,p\na,0.5\nb,0.7\n")
    study = simulate("--trace", "t.csv", "--reviewers", "1", "--policy", "none", "--json")
    assert " ".join(study["notes"]).count("'age'") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--scenario stedy", "did you mean 'steady'"),
        ("--policy fifoo", "did you mean 'fifo'"),
        ("--pool vidoe", "did you mean 'video'"),
        ("--to 1h", "--to needs --from"),
        ("--from soon", "is no position"),
        ("--trace trace.csv --from 1h", "choose one"),
        ("--trace missing.csv", "can't read it"),
        ("--trace trace.csv --truth bda", "no recall has the label"),
        ("--trace trace.csv --truth risk", "must be true or false"),
        ("--trace trace.csv --duration 3000d", "rounds"),
        ("--trace trace.csv --report trace.csv", "one of the input files"),
        ("--report nowhere/r.html", "a directory that exists"),
        ("--handling 30", "not a duration"),
        ("--spread nan", "--spread"),
        ("--reviewers 1000000", "can hold 5,000,000 recalls"),
        ("-c missing.yaml", "no such file"),
    ],
)
def test_bad_usage_names_its_cause(simulate, arguments, message):
    configure()
    write_trace(10)
    assert message in simulate(*arguments.split(), status=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a scenario is a mapping"),
        ("duration: 1h", "shifts: it is required"),
        ("shifts: 3", "must be a list"),
        ("shifts: [{reviewers: 2}]\nhandlng: 3s", "s.yaml:2: handlng: unknown key; did you mean 'handling'"),
        ("shifts: [{reviewers: 2}, {reviewers: 3}]", "the same time"),
        ("shifts: [{reviewers: 2}]\ntraffic: [{at: 1h}]", "either `rate`"),
        ("shifts: [{reviewers: 2}]\nlost_outcomes: 5", "from 0 to 1"),
        ("shifts: [{reviewers: 2}]\noutages: [{until: 1h, queue: z}]", "no queue"),
        ("shifts: [{reviewers: 2}]\nfloods: [{until: 1h}]", "either `rate`"),
        ("shifts: [{reviewers: 2}]\nfloods: [{at: 2h, until: 1h, rate: 1}]", "later than `at`"),
        ("shifts: [{reviewers: 2}]\npool: {fairness: {by: user, limit: 5}}", "must be 'author'"),
        ("shifts: [{reviewers: 0}]", "no traffic"),
    ],
)
def test_a_bad_scenario_names_its_cause(simulate, text, message):
    Path("s.yaml").write_text(text)
    assert message in simulate("--scenario", "s.yaml", status=2)


def test_the_help_and_the_manual_match_the_code(tmp_path):
    assert sorted(command.SCENARIO_NAMES.split(", ")) == sorted(BUILT_IN)
    assert tuple(command.BASELINE_NAMES.split(", ")) == BASELINES
    manual = DOCS.read_text()
    assert all(f"`{name}`" in manual for name in (*BUILT_IN, *BASELINES))
    (tmp_path / "s.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    scenario = load_scenario(str(tmp_path / "s.yaml"))
    assert scenario.model_fields_set == set(type(scenario).model_fields)


def test_the_real_topics_give_the_traffic_and_the_reviewers(simulate, tmp_path, name, kafka_bootstrap, redis_url):
    start = now_ms() - 3_600_000
    with closing(Deployment(tmp_path, name, kafka_bootstrap, redis_url)) as deployment:
        deployment.configure({"video": pool(pacing={"policy": "adaptive", "interval": "1s"})})
        for minute in range(31):
            recalls = [recall(f"{minute}-{n}", n) for n in range(40)]
            deployment.send(recalls, partition=None, timestamp=start + minute * 60_000)
        deployment.send([b"not JSON"])
        deployment.send([{"pool_id": "audio", "item_id": "1"}] * 4, deployment.outcomes, None, start)
        assert "no recall for pool 'video'" in simulate("--from", "earliest", "--to", "2h", status=2)
        assert "give --reviewers" in simulate("--from", "earliest", status=2)
        for minute in range(30):
            outcomes = [{"pool_id": "video", "item_id": f"{minute}-{n}"} for n in range(8)]
            deployment.send(outcomes * 2, deployment.outcomes, timestamp=start + minute * 60_000)
        partitions = deployment.cluster.layout().partitions.values()
        ends = deployment.cluster.ends(partitions)

        study = simulate("--from", "2h", "--policy", "none", "--json")
        measures = study["policies"]["configured"]["measures"]
        assert (study["recalls"], measures["timeline"]["on_duty"][10]) == (31 * 40, 4)
        assert measures["reviewed"] == pytest.approx(240, rel=0.1)
        assert all(words in " ".join(study["notes"]) for words in ("modelled on the recorded outcomes", "Unusable"))
        part = simulate("--from", start + 600_000, "--to", start + 1_200_000, "--policy", "none", "--json")
        assert part["recalls"] == 10 * 40
        by_offset = simulate("--from", f"{deployment.recalls}:1:10", "--policy", "none", "--json")
        assert by_offset["recalls"] == 30 * 10
        assert deployment.cluster.ends(partitions) == ends
