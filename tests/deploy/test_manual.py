"""Follows getting started and then the runbook, with their own files and commands, against two workers."""

import json
import re
import shlex
import signal

import pytest
from typer.testing import CliRunner

from pool_stream.admin.workers import live_workers
from pool_stream.cli.app import app
from pool_stream.config.loader import load
from tests.support import manual
from tests.support.http import Served
from tests.support.waiting import wait_for

GOOD, BAD = "(violence + 0.2 * reports) * (10 + views)", "1 - violence"
NAMES = r"moderation|violence-scores|site-events|review-results|review\.video\.main"


class Reader:
    """Does what a page says. Only the names of the topics differ, since the broker is shared."""

    def __init__(self, deployment):
        pages = manual.page("getting-started") + manual.page("runbook")
        self.text = re.sub(NAMES, rf"{deployment.name}.\g<0>", pages).replace("\n   ", "\n")

    def commands(self, heading):
        blocks = manual.blocks(manual.section(self.text, heading), "sh")
        return [shlex.split(line)[1:] for block in blocks for line in block.splitlines()]

    def transcripts(self, heading):
        """Each command, with what the page says that it prints."""
        for block in manual.blocks(manual.section(self.text, heading), "console"):
            line, _, printed = block.partition("\n")
            yield shlex.split(line)[2:], printed

    def run(self, arguments):
        """In this process, since starting Python takes longer than most commands do."""
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout


@pytest.fixture
def reader(deployment, monkeypatch, redis_url):
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", deployment.bootstrap)
    monkeypatch.setenv("REDIS_URL", redis_url)
    monkeypatch.delenv("POOL_STREAM_CONFIG", raising=False)
    monkeypatch.chdir(deployment.folder)
    page = manual.page("getting-started")
    for name, text in zip(("scores.jsonl", "site.jsonl", "results.jsonl"), manual.blocks(page, "json"), strict=True):
        (deployment.folder / name).write_text(text)
    deployment.path.write_text(re.sub(NAMES, rf"{deployment.name}.\g<0>", manual.blocks(page, "yaml")[0]))
    deployment.path.write_text(deployment.path.read_text().replace(f"{deployment.name}.moderation", deployment.name))
    deployment.config = load(deployment.path)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    yield Reader(deployment)
    signal.signal(signal.SIGTERM, on_sigterm)  # `send` sets its own


def test_a_new_user_starts_rolls_a_formula_back_and_follows_a_video(deployment, reader):
    def edit(old, new):
        text = deployment.path.read_text()
        assert old in text
        deployment.path.write_text(text.replace(old, new))
        versions = [load(deployment.path).version] * 2
        wait_for(lambda: workers_versions() == versions, "reloads")

    def workers_versions():
        """From Redis, since a worker's page may be seconds old."""
        return [one.rules_version for one in live_workers(deployment.config, deployment.stores).values()]

    def ranked():
        return [item["item_id"] for item in json.loads(reader.run(["top", "video", "--json"]))]

    def on_the_page(worker):
        status = json.loads(worker.get("api/status?pool=video")[1])
        return sorted(status["workers"]), [item["item_id"] for item in status["pools"]["video"]["top"]]

    for send in reader.commands("2. Write the configuration"):
        reader.run(send)
    (events, listing), (sums, summary) = reader.transcripts("3. Try it")
    assert reader.run(events) == listing
    assert reader.run(sums) == summary
    scores, _check = map(reader.run, reader.commands("3. Try it"))
    assert "7301\t44169.2" in scores
    one, two, status, top = reader.commands("4. Start two workers")
    workers = [Served(deployment, *command[1:3]) for command in (one, two)]
    for worker in workers:
        worker.wait_until_ready()
    wait_for(lambda: on_the_page(worker) == (["one", "two"], ["7301", "7303", "7302"]), "the samples in the pool")
    assert "paused" in reader.run(status)
    assert "7301" in reader.run(top)

    # A bad formula, in a pool with room for two, costs the best video its place.
    edit(GOOD, BAD)
    status, rescore, replay, top, verify = reader.commands("Roll a formula back")
    reader.run(rescore)
    edit("capacity: 100000", "capacity: 2")
    wait_for(lambda: ranked() == ["7302", "7303"], "the eviction")
    edit(BAD, GOOD)
    assert "this file has" not in reader.run(status)
    reader.run(rescore)
    reader.run(replay)
    assert re.findall(r"\b730\d\b", reader.run(top)) == ["7301", "7303"]
    reader.run(verify)
    wait_for(lambda: "7302" in [drop["item_id"] for drop in deployment.drops()], "the drop")
    (why,) = reader.commands("Why was this video never reviewed?")
    assert reader.run(why).startswith("7302 in video: evicted")

    edit("paused: true", "paused: false")
    assert deployment.wait_for_dispatches(2)[0]["payload"] == {"id": 7301, "url": "https://example.com/v/7301"}
    send, explain, verify = reader.commands("5. Connect the reviewers")
    reader.run(send)
    wait_for(lambda: deployment.survey().counts["reviewed"], "the outcome")
    assert "with the verdict 'remove'" in reader.run(explain)
    reader.run(verify)
    assert "7304" in [drop["item_id"] for drop in deployment.drops(reason="withdrawn")]
    assert not deployment.dead_letters()
    (status,) = reader.commands("Absent reviewers, a broken outcome feed, or a flood?")
    assert re.search(r"video +main +1 ", reader.run(status))


def test_the_runbook_has_every_answer_that_explain_gives():
    source = (manual.ROOT / "pool_stream/admin/explain/fate.py").read_text()
    answers = {name.replace("_", " ") for name in re.findall(r'Fate\(\s*"(\w+)"', source)}
    rows = manual.rows(manual.section(manual.page("runbook"), "Why was this video never reviewed?"))
    assert answers
    assert answers <= {answer for row in rows for answer in row[0].split(", ")}
