"""The status page of a real worker, in a real browser."""

import json

import pytest

from tests.support.deployment import pool, recall
from tests.support.events import configure, publish
from tests.support.http import Served, fetch, scrape
from tests.support.waiting import wait_for

MARKUP = '<img src=x onerror="document.title=1"></td><b>&amp;{{7*7}}'
POOL, QUEUE, ITEM = f"p/?#é {MARKUP}", f"q{MARKUP}", f"</code><script>document.title=1</script>{MARKUP}"


def texts(browser, selector):
    """In one step, since the page replaces itself."""
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => !e.hidden).map(e => e.textContent.trim())"
    return browser.execute_script(script, selector)


@pytest.fixture
def worker(deployment, browser):
    queues = {QUEUE: {"topic": f"{deployment.name}.odd"}}
    odd = pool(paused=True, capacity=3, queues=queues, labels={"risk": 0, MARKUP: "", "author": ""})
    odd["fairness"] = {"by": "author", "limit": 1}
    served = Served(deployment.configure({"video": pool(), POOL: odd})).wait_until_ready()
    browser.get_log("browser")
    yield served
    browser.get("about:blank")


def test_the_page_follows_the_pool_and_users_text_stays_text(deployment, worker, browser):
    browser.get(worker.url)
    browser.execute_script("document.querySelectorAll('nav a')[1].click()")
    wait_for(lambda: texts(browser, "#pool") == [POOL], "the other pool's page")
    browser.execute_script("window.sameDocument = true")
    hidden = {"labels": {MARKUP: "a-private-label"}, "payload": "a-private-payload"}
    deployment.send(recall(item, risk, POOL, **hidden) for risk, item in enumerate(["low", "a\x1b\u202e", "b", ITEM]))

    wait_for(lambda: texts(browser, "#top code") == [ITEM, "b", r"a\x1b\u202e"], "the top items")
    assert [texts(browser, f"#{count}") for count in ("held", "recalled", "evicted")] == [["3"], ["4"], ["1"]]
    assert texts(browser, "#queues td.id") == [QUEUE]
    assert texts(browser, "h2 .badge") == ["paused"]
    lines = "return [...document.querySelectorAll('figure')].filter(f => f.querySelector('.series path')).length"
    wait_for(lambda: browser.execute_script(lines) == 6, "a line in every chart")
    assert browser.execute_script("return window.sameDocument")
    assert browser.title == f"{POOL} · {deployment.name}"
    assert texts(browser, "img, main script") == []
    assert "a-private" not in browser.page_source
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {url[: len(worker.url)] for url in loaded} == {worker.url}
    assert browser.get_log("browser") == []

    looks = set()
    for scheme in ("light", "dark"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        looks.add(browser.execute_script("return getComputedStyle(document.querySelector('.series path')).stroke"))
    assert len(looks - {"none"}) == 2

    deployment.send(recall(f"spam-{number}", 9, POOL, labels={"author": f"{MARKUP}\x1b"}) for number in range(5))
    wait_for(lambda: texts(browser, "#fairness td") == [rf"{MARKUP}\x1b", "4"], "the flood")
    assert texts(browser, "img, main script") == []


def test_the_page_tells_of_stray_outcomes_a_refused_reload_and_its_workers_death(deployment, worker, browser):
    browser.get(worker.url)
    deployment.review([{"pool_id": "video", "item_id": "never sent", "dispatch_id": "1"}])
    wait_for(lambda: texts(browser, "#unmatched") == ["1"], "the unmatched outcome")
    deployment.path.write_text(deployment.path.read_text().replace('"score"', '"<i>scor"'))
    (trouble,) = wait_for(lambda: texts(browser, "#troubles p"), "the trouble")
    assert "The old rules stay in force" in trouble
    assert "<i>scor" in trouble
    assert texts(browser, "#stale, #evidence, #fairness") == []
    worker.process.kill()
    assert "These figures are old" in wait_for(lambda: texts(browser, "#stale"), "the notice")[0]


def test_verdicts_and_precision_show_on_the_page_in_status_and_in_the_metrics(deployment, browser):
    deployment.configure({"video": pool()}).send(map(recall, "abcdef"))
    worker = Served(deployment)
    worker.wait_until_ready()
    earlier, closed, removed, *kept = deployment.wait_for_dispatches(6)
    deployment.review([earlier], verdict="remove")
    wait_for(lambda: deployment.survey().counts["reviewed"], "a review from before there were violating verdicts")
    deployment.change(violating_verdicts=["remove"])
    wait_for(lambda: deployment.config.version in worker.get("api/status")[1], "the reload")
    deployment.review([closed], status="closed")
    deployment.review([removed], verdict="remove")
    deployment.review(kept, verdict="keep")

    browser.get(worker.url)
    wait_for(lambda: texts(browser, "#violating, #cleared, #precision") == ["1", "3", "25.0%"], "the verdicts")
    assert "video 1 3 25.0%" in " ".join(deployment.command("status").stdout.split())
    assert 'pool_stream_verdicts_total{pool="video",verdict="cleared"} 3' in worker.get("metrics")[1]


def test_a_path_that_never_matches_is_warned_of_until_it_does(deployment, browser):
    site = f"{deployment.name}.site"
    entry = {"topic": site, "when": "!test", "pools": ["video"], "fields": {"item_id": "id", "labels.risk": "<b>.risc"}}
    configure(deployment, {"video": pool(paused=True)}, [entry])
    publish(deployment, site, [*({"id": number, "<b>": {"risk": 1}} for number in range(100)), {"test": True}])
    worker = Served(deployment).wait_until_ready()
    browser.get(worker.url)
    warning = (
        f"In topic {site}, `<b>.risc` (labels.risk) has found nothing in 100 events; "
        "the nearest path that they have is `<b>.risk`."
    )
    wait_for(lambda: texts(browser, "#warnings p") == [warning], "the warning")
    wait_for(lambda: texts(browser, "#skipped td") == [site, "1"], "the skipped event")
    assert f"warning: {warning}" in deployment.command("status").stdout
    assert worker.status()["problems"] == []
    assert scrape(worker).sum("mapping_warnings", topic=site) == 1

    publish(deployment, site, [{"id": "rare", "<b>": {"risc": 1}}])
    worker.process.wait_for_log("has now matched")
    assert scrape(worker).sum("mapping_warnings") == 0
    wait_for(lambda: not worker.status()["warnings"], "the warning to end")
    assert worker.process.log.count("has found nothing") == 1
    browser.get("about:blank")


def test_the_page_tells_what_a_restore_would_cost_and_how_far_a_replay_is(deployment, browser, tmp_path):
    deployment.configure({"video": pool(paused=True)})
    gate = tmp_path / "gate"
    worker = Served(deployment, module="tests.support.gated", environment={"BACKFILL_AFTER": str(gate)})
    browser.get(worker.wait_until_ready().url)
    deployment.send(map(recall, range(1200)))
    from_history = ["history: no checkpoint", "0", "1,200", "under 1s"]
    wait_for(lambda: texts(browser, "#recovery td") == from_history, "the history's cost")
    deployment.command("replay", "video", "--from", "earliest", "--no-wait")
    wait_for(lambda: texts(browser, "#recovery td")[1:] == ["1,200", "0", "under 1s"], "the checkpoint's cost")
    assert texts(browser, "#recovery td")[0].startswith("the checkpoint of")
    assert texts(browser, ".restore")[0].endswith("beside new ones. It has 1,200 offsets to read.")
    gate.touch()
    wait_for(lambda: not texts(browser, ".restore"), "the replay's end")
    browser.get("about:blank")


def test_other_requests_get_plain_answers(deployment):
    worker = Served(deployment.configure({"video": pool()})).wait_until_ready()
    for path in ("?pool=vidoe", "api/status?pool=vidoe"):
        assert worker.get(path) == (404, "No pool is called 'vidoe'; did you mean 'video'?\n")
    assert worker.get("?pool=%ff%00")[0] == 404
    assert worker.get("static/status.html")[0] == 404
    assert fetch(worker.url, "POST") == (405, "Everything here is read-only. Use GET.\n")
    assert fetch(worker.url + "healthz", "HEAD") == (200, "")
    assert "top" not in worker.status()["pools"]["video"]
    assert json.loads(worker.get("api/status?pool=video")[1])["pools"]["video"]["top"] == []
    assert all(json.loads(line) for line in worker.process.log.splitlines())
