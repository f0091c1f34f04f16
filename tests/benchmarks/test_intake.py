"""The intake benchmark runs, at a tiny size and without the peers. No time is asserted."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.harness.checks import Failed
from benchmarks.harness.processes import ROOT
from benchmarks.harness.servers import VARIABLES, start_servers
from benchmarks.race import Race
from benchmarks.workloads import WORKLOADS


@pytest.fixture(autouse=True)
def _existing_servers(monkeypatch, kafka_bootstrap, own_redis):
    for variable, address in zip(VARIABLES, (kafka_bootstrap, own_redis.url), strict=True):
        monkeypatch.setenv(variable, address)


def test_it_reports_each_contender_and_leaves_no_keys(tmp_path, own_redis):
    options = "--existing-servers --scale 0.005 --repeats 1 --workloads full --only pool-stream batched"
    command = [sys.executable, "-m", "benchmarks.intake", *options.split(), "--out", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "speed against Batched consumer" in done.stdout
    medians = json.loads((tmp_path / "intake.json").read_text())["workloads"]["full"]["medians"]
    assert {name: result["recalls"] for name, result in medians.items()} == {"pool-stream": 2999, "batched": 2999}
    assert "Batched consumer" in "".join(ElementTree.parse(tmp_path / "intake.svg").getroot().itertext())
    with start_servers(existing=True) as servers:
        assert servers.nodes[0].dbsize() == 0


@pytest.mark.parametrize("name", ["firehose", "views", "avro"])
def test_the_worker_and_the_batched_consumer_pass_one_check_on_events_of_another_shape(name):
    workload = WORKLOADS[name].scaled(0.002)
    with start_servers(existing=True) as servers:
        results = [Race(servers, workload).run(contender) for contender in ("pool-stream", "batched")]
    assert [result.recalls for result in results] == [workload.count - 1] * 2


def test_a_worker_that_holds_less_than_the_workload_asks_fails_the_check(monkeypatch):
    workload = WORKLOADS["full"].scaled(0.001)
    monkeypatch.setattr(type(workload), "rules", workload.rules | {"capacity": 50})
    with start_servers(existing=True) as servers, pytest.raises(Failed, match=r"video holds \d\d of 100"):
        Race(servers, workload).run("pool-stream")
