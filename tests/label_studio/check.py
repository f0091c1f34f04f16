"""examples/label_studio.py between a real worker and the real Label Studio. Run it with `make label-studio`.

The file's name keeps it out of `make test`.
"""

import json
import signal
import sys
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from selenium.common.exceptions import ElementClickInterceptedException, StaleElementReferenceException
from selenium.webdriver.common.by import By

from tests.label_studio.server import LocalLabelStudio
from tests.support.deployment import WorkerProcess, pool, recall
from tests.support.manual import ROOT
from tests.support.waiting import wait_for
from tests.web.conftest import chromium

MARKUP = "<img src=x onerror='window.injected=1'><b id='injected'>$score</b>"
SCREENSHOT = ROOT / "build/label-studio.png"


@pytest.fixture(scope="module")
def studio():
    with LocalLabelStudio() as server:
        yield server


@pytest.fixture
def browser(studio):
    with chromium() as driver:
        driver.execute_cdp_cmd("Network.enable", {})
        driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": ["https://*"]})
        driver.set_window_size(1400, 900)
        driver.get(f"{studio.url}/user/login/")
        driver.find_element(By.NAME, "email").send_keys(studio.user)
        driver.find_element(By.NAME, "password").send_keys(studio.password + "\n")
        wait_for(lambda: "login" not in driver.current_url, "the login")
        yield driver
        SCREENSHOT.parent.mkdir(exist_ok=True)
        driver.save_screenshot(SCREENSHOT.with_stem("label-studio-end"))


class Queue:
    """One queue, its bridges, and its project."""

    def __init__(self, deployment, studio):
        self.deployment, self.studio, self.bridges = deployment, studio, []
        self.topic = f"{deployment.name}.q"
        self.cancel_topic = f"{self.topic}.cancellations"

    def configure(self, **rules):
        queues = {"q": {"topic": self.topic, "cancel_topic": self.cancel_topic, "max_backlog": 1000}}
        return self.deployment.configure({"video": pool(queues=queues, **rules)})

    def launch(self, *arguments, token=None):
        command = [sys.executable, ROOT / "examples/label_studio.py", "--bootstrap", self.deployment.bootstrap]
        command += ["--queue-topic", self.topic, "--outcome-topic", self.deployment.outcomes, "--url", self.studio.url]
        log = self.deployment.folder / f"bridge-{len(self.bridges)}.log"
        environment = {"LABEL_STUDIO_API_KEY": self.studio.token if token is None else token}
        self.bridges.append(WorkerProcess([*command, *arguments], log, environment))
        return self.bridges[-1]

    def connect(self, *arguments, token=None):
        bridge = self.launch(*arguments, token=token)
        wait_for(lambda: "Review at" in bridge.log or not bridge.alive, "the bridge")
        assert bridge.alive, bridge.log
        self.page = bridge.log.partition("Review at ")[2].split()[0]
        return bridge

    def tasks(self):
        return self.studio.api("GET", "tasks/", params={"project": self.page.split("/")[-2], "page_size": 1000})[
            "tasks"
        ]

    def held(self, field="item_id"):
        return sorted(task["data"][field] for task in self.tasks())

    def annotate(self, item_id, verdict):
        (task,) = (one for one in self.tasks() if one["data"]["item_id"] == item_id)
        result = {"from_name": "verdict", "to_name": "item", "type": "choices", "value": {"choices": [verdict]}}
        self.studio.api("POST", f"tasks/{task['id']}/annotations/", json={"result": [result]})

    def withdraw(self, *item_ids):
        self.deployment.send([{"pool_id": "video", "item_id": one, "action": "withdraw"} for one in item_ids])

    def outcomes(self):
        return self.deployment.records(self.deployment.outcomes)

    def statuses(self):
        return sorted((one["item_id"], one["status"]) for one in self.outcomes())


@pytest.fixture
def queue(deployment, studio):
    made = Queue(deployment, studio)
    yield made
    for bridge in made.bridges:
        bridge.kill()
        print(f"--- {bridge.log_path.name}\n{bridge.log[-3000:]}")
    assert not any("Traceback" in bridge.log for bridge in made.bridges)


def click(browser, xpath):
    def clicked():
        try:
            found = [one for one in browser.find_elements(By.XPATH, xpath) if one.is_displayed() and one.is_enabled()]
            return found and not found[0].click()
        except (StaleElementReferenceException, ElementClickInterceptedException):  # a notice may cover it
            return False

    wait_for(clicked, xpath)


def wait_for_text(browser, text):
    wait_for(lambda: text in browser.find_element(By.TAG_NAME, "body").text, f"{text!r} on the page")


def is_injected(browser):
    return browser.execute_script("return Boolean(window.injected || document.querySelector('img[src=x]'))")


def test_a_verdict_and_a_skip_in_the_browser_reach_the_pool(deployment, queue, browser):
    queue.configure(labels={"risk": 0, "title": ""}, violating_verdicts=["remove"]).start()
    bridge = queue.connect()
    deployment.send([recall(MARKUP, 0.9, labels={"title": MARKUP}, payload={"text": MARKUP, "place": "Łódź"})])
    wait_for(queue.tasks, "the first task")
    payload = {"url": "https://example.com/videos/second"}
    deployment.send([recall("second", 0.75, labels={"title": "Win a phone today"}, payload=payload)])
    wait_for(lambda: len(queue.tasks()) == 2, "the second task")
    sent = {one["item_id"]: one["dispatch_id"] for one in deployment.dispatches()}

    browser.get(queue.page)
    wait_for_text(browser, "second")
    assert not is_injected(browser)
    click(browser, "//button[contains(., 'Label All Tasks')]")
    for text in ("Why it is here", "First review", "0.9", f'"title": "{MARKUP}"', f'"text": "{MARKUP}"', "Łódź"):
        wait_for_text(browser, text)
    assert not is_injected(browser)
    click(browser, "//label[.//input[@name='remove']]")
    before = datetime.now(UTC)
    click(browser, "//button[normalize-space()='Submit']")
    (outcome,) = wait_for(queue.outcomes, "the outcome")
    assert before < datetime.fromisoformat(outcome.pop("reviewed_at")) < datetime.now(UTC)
    ids = {"pool_id": "video", "item_id": MARKUP, "dispatch_id": sent[MARKUP]}
    assert outcome == ids | {"status": "reviewed", "verdict": "remove"}

    wait_for_text(browser, "Win a phone today")
    SCREENSHOT.parent.mkdir(exist_ok=True)
    browser.save_screenshot(SCREENSHOT)
    click(browser, "//button[normalize-space()='Skip']")
    wait_for(lambda: deployment.survey().counts["closed"] == 1, "the skip")
    assert queue.statuses() == [(MARKUP, "reviewed"), ("second", "closed")]
    assert deployment.survey().counts["reviewed"] == 1
    assert "with the verdict 'remove'" in " ".join(deployment.command("explain", "video", MARKUP).stdout.split())
    assert deployment.dead_letters() == []
    bridge.signal(signal.SIGINT)
    assert bridge.wait() == 0


def test_a_withdrawal_removes_a_task_unless_it_has_a_verdict(deployment, queue):
    queue.configure().start()
    bridge = queue.connect()
    deployment.send([recall(one) for one in ("gone", "judged", "waiting")])
    wait_for(lambda: len(queue.tasks()) == 3, "the tasks")
    queue.withdraw("gone")
    wait_for(lambda: queue.held() == ["judged", "waiting"], "the removal")
    wait_for(lambda: deployment.survey().counts["closed"] == 1, "the answer")

    bridge.signal(signal.SIGINT)
    bridge.wait()
    queue.annotate("judged", "keep")
    queue.withdraw("judged")
    wait_for(lambda: len(deployment.records(queue.cancel_topic)) == 2, "the cancellation")
    deployment.send(list(deployment.records(queue.cancel_topic)), queue.cancel_topic)
    queue.connect().wait_for_log("reviewed, keep")
    assert queue.held() == ["judged", "waiting"]
    assert queue.statuses() == [("gone", "closed"), ("judged", "reviewed")]
    deployment.command("verify")


def test_a_timed_out_task_gives_way_to_its_retry(deployment, queue):
    queue.configure(retry_timeouts=1, pacing={"review_timeout": "20s"}).start()
    queue.connect()
    deployment.send([recall("slow")])
    (first,) = deployment.wait_for_dispatches(1)
    wait_for(lambda: queue.held("dispatch_id") == [first["dispatch_id"]], "the task")
    _, retry = deployment.wait_for_dispatches(2)
    wait_for(lambda: queue.held("dispatch_id") == [retry["dispatch_id"]], "the retry's task alone")
    assert queue.held("reason") == ["Sent again: its last review timed out"]
    queue.annotate("slow", "restrict")
    wait_for(lambda: deployment.survey().counts["reviewed"] == 1, "the review")
    assert [(one["dispatch_id"], one["verdict"]) for one in queue.outcomes()] == [(retry["dispatch_id"], "restrict")]


def test_no_task_is_doubled_by_a_kill_or_by_reading_the_topic_again(deployment, queue):
    queue.configure().start()
    deployment.send([recall(number) for number in range(110)])  # more than a page
    sent = list(deployment.wait_for_dispatches(110))
    bridge = queue.connect()
    wait_for(lambda: bridge.log.count(": task") >= 5, "some tasks")
    bridge.kill()
    assert len(queue.tasks()) < 110
    bridge = queue.connect()
    wait_for(lambda: bridge.log.count(": task") and len(queue.tasks()) >= 110, "the rest", 120)
    assert queue.held("dispatch_id") == sorted(one["dispatch_id"] for one in sent)

    by_age = [task["data"]["item_id"] for task in sorted(queue.tasks(), key=lambda task: task["id"])]
    judged, gone = by_age[0], by_age[-1]
    queue.annotate(judged, "keep")
    queue.withdraw(gone)
    bridge.wait_for_log("reviewed, keep")
    bridge.wait_for_log("removed, withdrawn")
    bridge.kill()
    last = sent[0] | {"item_id": "last", "dispatch_id": "1234567890123456"}  # an id that could pass for a number
    deployment.send([*sent, last, last, last | {"dispatch_id": "end"}], queue.topic)
    queue.connect().wait_for_log("(end): task", 120)
    wanted = [one["dispatch_id"] for one in sent if one["item_id"] != gone]
    assert queue.held("dispatch_id") == sorted([*wanted, last["dispatch_id"], "end"])
    assert set(queue.statuses()) == {(judged, "reviewed"), (gone, "closed")}
    assert queue.statuses().count((judged, "reviewed")) == 1


def dispatch(item_id, **fields):
    times = {"dispatched_at": "2020-01-01T00:00:00.000Z", "expires_at": "2999-01-01T00:00:00.000Z"}
    return recall(item_id) | {"dispatch_id": f"of-{item_id}", "score": 1.0} | times | fields


def test_an_overtaken_aborted_or_expired_dispatch_gets_no_task(deployment, queue):
    queue.configure()
    cancellation = {"dispatch_id": "of-overtaken", "reason": "withdrawn", "cancelled_at": "2020-01-01T00:00:01.000Z"}
    deployment.send([cancellation], queue.cancel_topic)
    deployment.send([dispatch("first")], queue.topic)
    bridge = queue.connect()
    bridge.wait_for_log("'first'")
    bridge.kill()

    producer = Producer({"bootstrap.servers": deployment.bootstrap, "transactional.id": deployment.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(queue.topic, json.dumps(dispatch("aborted")), partition=0)
    producer.flush(60)
    producer.abort_transaction(60)
    expired = dispatch("expired", expires_at="2020-01-01T02:00:00.000Z")
    deployment.send([dispatch("overtaken"), expired, dispatch("last")], queue.topic)
    queue.connect().wait_for_log("'last'")
    assert queue.held() == ["first", "last"]
    assert queue.statuses() == [("overtaken", "closed")]


def test_a_personal_access_token_serves_through_an_outage(deployment, queue, studio):
    queue.configure()
    bridge = queue.connect(token=studio.api("POST", "token/")["token"])
    studio.kill()
    deployment.send([dispatch("patient")], queue.topic)
    try:
        bridge.wait_for_log("warning: can't reach Label Studio")
    finally:
        studio.start()
    bridge.wait_for_log("'patient'")
    assert queue.held() == ["patient"]


def test_each_mistake_is_named(deployment, queue, studio):
    def complaint(*arguments, token=None):
        bridge = queue.launch(*arguments, token=token)
        assert bridge.wait() != 0
        return bridge.log

    queue.configure()
    unused = f"127.0.0.1:{studio.reserve_port()}"
    assert "set LABEL_STUDIO_API_KEY" in complaint(token="")
    for token in ("wrong", "wrong.personal.token"):
        assert "refused the token in LABEL_STUDIO_API_KEY" in complaint(token=token)
    assert "Connection refused" in complaint("--url", f"http://{unused}")
    assert "Is --url the address of Label Studio?" in complaint("--url", f"{studio.url}/projects/1")
    assert "Check --bootstrap" in complaint("--bootstrap", unused)
    for flag in ("--queue-topic", "--cancel-topic", "--outcome-topic"):
        assert f"can't use the topic '{deployment.name}.typo'" in complaint(flag, f"{deployment.name}.typo")
    deployment.send([recall("a")])
    assert "is not a dispatch" in complaint("--queue-topic", deployment.recalls, "--cancel-topic", queue.cancel_topic)
    assert "is not a cancellation" in complaint("--cancel-topic", deployment.recalls)
    studio.api("POST", "projects/", json={"title": "Something else"})
    assert "no Choices named 'verdict'" in complaint("--project", "Something else")
