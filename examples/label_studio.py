"""A bridge to Label Studio: dispatches become tasks, verdicts become outcomes, and cancellations remove tasks.

LABEL_STUDIO_API_KEY=... python examples/label_studio.py --bootstrap 127.0.0.1:9092 --queue-topic review.video.main

It keeps nothing on disk, and each step can be repeated, so it may be killed at any time. See docs/label-studio.md.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

import requests
from cancellations import Cancellations, decode, partitions
from confluent_kafka import Consumer, KafkaError, Message, Producer

Json = dict[str, Any]

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"
POLL_S = 1
SWEEP_S = 60
RETRY_S = 10
PAGE = 100

# What users wrote goes only into Text, which escapes it. HyperText would run it.
LAYOUT = """<View>
  <Header value="Item" size="5"/><Text name="item" value="$item_id"/>
  <Header value="Score" size="5"/><Text name="score" value="$score"/>
  <Header value="Why it is here" size="5"/><Text name="reason" value="$reason"/>
  <Header value="Labels" size="5"/><Text name="labels" value="$labels"/>
  <Header value="Payload" size="5"/><Text name="payload" value="$payload"/>
  <Choices name="verdict" toName="item" required="true" showInline="true">
    <Choice value="keep"/><Choice value="remove"/><Choice value="restrict"/>
  </Choices>
</View>"""
REASONS = {
    None: "First review",
    "audit": "First review",  # a reviewer who knew of its low rank would judge it differently
    "timeout": "Sent again: its last review timed out",
    "score_rose": "Sent again: its score has risen since it was cleared",
}


class Unavailable(Exception):
    """Label Studio may answer later."""


class Project:
    """A project in Label Studio, created if no other has the title."""

    def __init__(self, url: str, token: str, title: str) -> None:
        self._url, self._token, self._session = url.rstrip("/"), token, requests.Session()
        self._log_in()
        found = self.call("GET", "projects/", params={"title": title, "page_size": PAGE})["results"]
        # By default a skipped task waits for another reviewer, and would fill the backlog of a team of one.
        new = {"title": title, "label_config": LAYOUT, "skip_queue": "IGNORE_SKIPPED"}
        project = next((one for one in found if one["title"] == title), None) or self.call(
            "POST", "projects/", json=new
        )
        if "verdict" not in project["parsed_label_config"]:
            sys.exit(f"error: the project {title!r} has no Choices named 'verdict'. Add them, or change --project.")
        self.id: int = project["id"]
        self.page = f"{self._url}/projects/{self.id}/data"

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        if (response := self._request(method, path, **arguments)).status_code == 401:
            self._log_in()
            response = self._request(method, path, **arguments)
        if response.status_code == 404 and path.removeprefix("tasks/").rstrip("/").isdigit():
            print(f"warning: {response.url} was deleted meanwhile", file=sys.stderr)
            return None
        return self._body(response)

    def tasks(self, *conditions: Json, after: int = 0) -> Iterator[Json]:
        """Oldest first. Pages go by id, since the caller changes what matches."""
        while True:
            filters = {"conjunction": "and", "items": [where("id", "greater", after), *conditions]}
            query = json.dumps({"filters": filters, "ordering": ["tasks:id"]})
            wanted = {"include": "id,data", "resolve_uri": "false"}
            page = self.call("GET", "tasks/", params={"project": self.id, "query": query, "page_size": PAGE} | wanted)
            yield from page["tasks"]
            if page["total"] <= len(page["tasks"]):
                return
            after = page["tasks"][-1]["id"]

    def task(self, task_id: int) -> Any:
        """With its annotations."""
        return self.call("GET", f"tasks/{task_id}/", params={"resolve_uri": "false"})

    def _log_in(self) -> None:
        """A personal access token, which is a JWT, buys one that lasts minutes. A legacy token is used as it is."""
        self._session.headers.pop("Authorization", None)
        if "." in self._token:
            answer = self._body(self._request("POST", "token/refresh/", json={"refresh": self._token}))
            self._session.headers["Authorization"] = f"Bearer {answer['access']}"
        else:
            self._session.headers["Authorization"] = f"Token {self._token}"

    def _request(self, method: str, path: str, **arguments: Any) -> requests.Response:
        try:
            return self._session.request(method, f"{self._url}/api/{path}", timeout=60, **arguments)
        except requests.RequestException as error:
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            raise Unavailable(f"can't reach Label Studio at {self._url}: {cause}") from error

    def _body(self, response: requests.Response) -> Any:
        status, is_json = response.status_code, "json" in response.headers.get("Content-Type", "")
        if status == 204:
            return None
        if response.ok and is_json:
            return response.json()
        answer = f"{response.request.method} {response.url.partition('?')[0]} gave {status} {response.reason}"
        if status >= 500 or status == 429:
            raise Unavailable(answer)
        if not is_json:
            sys.exit(f"error: {answer}, and no JSON. Is --url the address of Label Studio?")
        if status == 401:
            sys.exit(f"error: Label Studio refused the token in {TOKEN_VARIABLE}: {response.json().get('detail')}")
        sys.exit(f"error: {answer}: {response.text[:500]}")


def where(column: str, operator: str, value: str | int | bool) -> Json:
    kind = {str: "String", int: "Number", bool: "Boolean"}[type(value)]
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": kind, "value": value}


OPEN = where("data.state", "equal", "open")


def task_data(dispatch: Json) -> Json:
    return {key: dispatch[key] for key in ("item_id", "score", "pool_id", "dispatch_id", "expires_at")} | {
        "reason": REASONS.get(dispatch.get("reason"), dispatch.get("reason")),
        "labels": json.dumps(dispatch["labels"], ensure_ascii=False),
        "payload": json.dumps(dispatch.get("payload"), ensure_ascii=False, indent=2),
        "state": "open",
    }


def review_of(task: Json) -> Json | None:
    """The first annotation that is not a skip, as an outcome's fields."""
    for annotation in sorted(task["annotations"], key=lambda one: one["id"]):
        if not annotation["was_cancelled"]:
            results = (one for one in annotation["result"] if one.get("from_name") == "verdict")
            choices = [choice for one in results for choice in one["value"]["choices"]]
            verdict = choices[0] if len(choices) == 1 else choices or None
            return {"status": "reviewed", "verdict": verdict, "reviewed_at": annotation["created_at"]}
    return None


def stop_if_undelivered(error: KafkaError | None, _message: Message) -> None:
    if error:
        sys.exit(f"error: Kafka did not take an outcome: {error.str()}")


class Bridge:
    def __init__(self, project: Project, cancellations: Cancellations, producer: Producer, outcome_topic: str) -> None:
        self._project, self._cancellations = project, cancellations
        self._producer, self._outcome_topic = producer, outcome_topic
        self._done_up_to = 0  # No task up to this id is open, so polls need not look at those.
        self._newest = 0
        self._sweep_at = 0.0

    def add(self, dispatch: Json) -> None:
        if any(self._project.tasks(where("data.dispatch_id", "equal", dispatch["dispatch_id"]))):
            return
        if reason := self._why_unwanted(dispatch):
            self._acknowledge(dispatch, reason)
            say(dispatch, f"no task, {reason}")
        else:
            task = self._project.call("POST", "tasks/", json={"project": self._project.id, "data": task_data(dispatch)})
            self._newest = task["id"]
            say(dispatch, f"task {task['id']}")

    def poll(self) -> None:
        if self._cancellations.read():
            self._sweep_at = 0
        if time.monotonic() >= self._sweep_at:
            self._sweep()
            self._sweep_at = time.monotonic() + SWEEP_S
        for listed in self._project.tasks(OPEN, where("is_labeled", "equal", True), after=self._done_up_to):
            if task := self._project.task(listed["id"]):
                self._finish(task)

    def _sweep(self) -> None:
        """Goes through the open tasks, of which there are no more than the queue's backlog."""
        left = []
        for listed in self._project.tasks(OPEN, after=self._done_up_to):
            if not (reason := self._why_unwanted(listed["data"])):
                left.append(listed["id"])
            elif task := self._project.task(listed["id"]):
                self._cancel(task, reason)
        self._done_up_to = left[0] - 1 if left else max(self._done_up_to, self._newest)

    def _cancel(self, task: Json, reason: str) -> None:
        if task["is_labeled"] or review_of(task):
            self._finish(task)
            return
        self._acknowledge(task["data"], reason)
        self._project.call("DELETE", f"tasks/{task['id']}/")
        say(task["data"], f"task {task['id']} removed, {reason}")

    def _finish(self, task: Json) -> None:
        outcome = review_of(task) or {"status": "closed"}
        self._send(task["data"], outcome)
        # Only now. After a crash the outcome may repeat, and it counts once.
        self._project.call("PATCH", f"tasks/{task['id']}/", json={"data": task["data"] | {"state": "reported"}})
        say(task["data"], f"{outcome['status']}, {outcome.get('verdict', 'skipped')}")

    def _why_unwanted(self, dispatch: Json) -> str | None:
        has_expired = datetime.fromisoformat(dispatch["expires_at"]) < datetime.now(UTC)
        return self._cancellations.reason(dispatch["dispatch_id"]) or ("timed_out" if has_expired else None)

    def _acknowledge(self, dispatch: Json, reason: str) -> None:
        # A timeout needs no answer, and one that came early, by a fast clock, would prevent the retry.
        if reason == "withdrawn":
            self._send(dispatch, {"status": "closed"})

    def _send(self, dispatch: Json, fields: Json) -> None:
        outcome = {key: dispatch[key] for key in ("pool_id", "item_id", "dispatch_id")} | fields
        self._producer.produce(self._outcome_topic, json.dumps(outcome), on_delivery=stop_if_undelivered)
        self._producer.flush()


def say(dispatch: Json, what: str) -> None:
    print(f"{dispatch['item_id']!r} ({dispatch['dispatch_id']}): {what}", flush=True)


def run(bridge: Bridge, consumer: Consumer) -> None:
    message, poll_at = None, 0.0
    while True:
        try:
            if time.monotonic() >= poll_at:
                bridge.poll()
                poll_at = time.monotonic() + POLL_S
            if message is None and (message := consumer.poll(0.2)) is None:
                continue
            if error := message.error():
                print(f"warning: {error.str()}", file=sys.stderr)
            else:
                bridge.add(decode(message, "dispatch", "dispatched_at"))
                consumer.commit(message=message, asynchronous=True)
            message = None
        except Unavailable as error:
            print(f"warning: {error}. Trying again in {RETRY_S} s.", file=sys.stderr)
            time.sleep(RETRY_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], epilog=f"The token is in {TOKEN_VARIABLE}.")
    parser.add_argument("--bootstrap", default="127.0.0.1:9092")
    parser.add_argument("--queue-topic", default="review.video.main")
    parser.add_argument("--cancel-topic", help="the queue's cancel_topic; by default QUEUE_TOPIC.cancellations")
    parser.add_argument("--outcome-topic", default="review-outcomes")
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="of Label Studio")
    parser.add_argument("--project", help="its title; by default QUEUE_TOPIC")
    options = parser.parse_args()
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        parser.error(f"set {TOKEN_VARIABLE} to a token from Label Studio's page Account & Settings")

    kafka = {"bootstrap.servers": options.bootstrap}
    reading = {
        "group.id": f"label-studio.{options.queue_topic}",
        "isolation.level": "read_committed",  # or you will see dispatches that were aborted
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        # A killed bridge's successor waits this long, in which Label Studio finishes a task that it was creating.
        "session.timeout.ms": 10_000,
    }
    cancel_topic = options.cancel_topic or f"{options.queue_topic}.cancellations"
    with closing(Consumer(kafka | reading)) as consumer:
        for topic in (options.queue_topic, options.outcome_topic):
            partitions(consumer, topic)
        with closing(Cancellations(options.bootstrap, cancel_topic)) as cancellations:
            try:
                project = Project(options.url, token, options.project or options.queue_topic)
            except Unavailable as error:
                sys.exit(f"error: {error}. Is it running, and is --url right?")
            print(f"Review at {project.page}", flush=True)
            producer = Producer(kafka | {"enable.idempotence": True, "message.timeout.ms": 30_000})
            consumer.subscribe([options.queue_topic])
            run(Bridge(project, cancellations, producer, options.outcome_topic), consumer)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
