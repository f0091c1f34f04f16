"""A worker as its HTTP server shows it."""

import json
import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_for

_opener = build_opener(ProxyHandler({}))


def fetch(url, method="GET"):
    """The status and the text."""
    try:
        with _opener.open(Request(url, method=method), timeout=30) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


class Scrape:
    def __init__(self, *texts):
        self.samples = [
            sample for text in texts for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == f"pool_stream_{name}" and labels.items() <= s.labels.items()]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.find(name, **labels))


class Served:
    """Starts a worker on a free port."""

    def __init__(self, deployment, *arguments, **options):
        self.process = deployment.start("--http", "127.0.0.1:0", *arguments, **options)
        found = wait_for(lambda: re.search(r"http://(127\.0\.0\.1:\d+)/", self.process.log), "the worker's address")
        self.url, self.address = found[0], found[1]

    def get(self, path):
        return fetch(self.url + path)

    def status(self):
        return json.loads(wait_for(lambda: (answer := self.get("api/status"))[0] == 200 and answer[1], "a status"))

    def wait_until_ready(self):
        wait_for(lambda: self.get("readyz") == (200, "ok\n"), "the worker to be ready")
        return self

    def wait_until_unready(self, reason):
        wait_for(lambda: (answer := self.get("readyz"))[0] == 503 and reason in answer[1], f"{reason!r} in /readyz")


def scrape(*workers):
    return Scrape(*(worker.get("metrics")[1] for worker in workers))
