"""A new user runs the pool at the top of docs/evidence.md, and looks at it with each command."""

import json
import re

from ruamel.yaml import YAML

from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from tests.support import manual
from tests.support.deployment import now_ms, pool, recall
from tests.support.events import configure
from tests.support.http import Served, scrape
from tests.support.waiting import wait_for

SPAMMER = '<b>"x\\\x1b[2J\n'
ESCAPED = '<b>"x\\\\x1b[2J\\n'
LONG_ID = 7301000000000000001  # a float can't tell it from the next


class Site:
    """Sends a file to one of the page's topics, and waits until the pool has read it."""

    def __init__(self, deployment, cli, **changes):
        settings = YAML(typ="safe").load(manual.blocks(manual.page("evidence"), "yaml")[0])
        entries = [one | {"topic": f"{deployment.name}.{one['topic']}"} for one in settings["topics"]["recalls"]]
        self.rules = settings["pools"]["posts"] | {"pacing": pool()["pacing"], "paused": True} | changes
        self._deployment = configure(deployment, {"posts": self.rules}, entries)
        self._cli = cli

    def send(self, topic, events):
        deployment = self._deployment
        (path := deployment.folder / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
        self._cli("send", "recalls", path, "--topic", f"{deployment.name}.{topic}")
        ends = deployment.cluster.ends(deployment.cluster.layout().of_role("recalls"))
        wait_for(lambda: all(deployment.survey("posts").reaches(one.name, end) for one, end in ends.items()), "intake")

    def explain(self, item_id):
        answer = self._cli("explain", "posts", item_id, "--json").json
        return answer | {"effects": [event["effect"] for event in answer["events"] if event["kind"] == "update"]}


def post(item_id, tox, author=None):
    return {"post": item_id, "tox": tox, "author": author or f"author of {item_id}"}


def test_updates_remembering_and_a_flood_show_in_every_command(deployment, cli):
    site = Site(deployment, cli, capacity=30, remember=1)
    worker = Served(deployment).wait_until_ready()
    site.send("view-counts", [{"id": "slow", "n": 1}, {"id": "unflagged", "n": 5}])
    site.send("scores", [post("lost", 0.01), post("slow", 0.1), *(post(f"real-{n}", 0.5) for n in range(30))])
    site.send("reports", [{"post": "slow", "user": user} for user in (LONG_ID, LONG_ID + 1, str(LONG_ID))])
    assert "The pool remembers it, with score 3." in cli("explain", "posts", "slow").out
    site.send("view-counts", [{"id": "slow", "n": 2}, {"id": "slow", "n": 999_990}])

    slow = site.explain("slow")
    assert (slow["fate"], slow["effects"], slow["notes"]) == ("waiting", ["unmatched", "superseded", "applied"], [])
    assert {"reporters": 2, "reports": 3, "views": 999_990}.items() <= slow["waiting"]["labels"].items()
    assert "came back with its labels" in slow["summary"]
    unflagged = cli("explain", "posts", "unflagged").out
    assert "never seen\nOnly updates" in unflagged
    assert "not applied: no recall had come" in unflagged

    deployment.change("posts", capacity=60)
    wait_for(lambda: scrape(worker).sum("pool_capacity") == 60, "the reload")
    site.send("scores", [post(f"spam-{n}", 0.9, SPAMMER) for n in range(220)])
    posts = cli("status", "--json").json["pools"]["posts"]
    assert (posts["size"], posts["crowded"], posts["crowded_by"]) == (60, 10, {ESCAPED: 200})
    assert (posts["cutoff_score"], posts["cutoff_order"]) == (9, "crowded")
    assert posts["memories"]["evicted"] == {"size": 2, "capacity": 2, "forgotten": 190}  # one of each order
    status = cli("status").out
    for row in (r"crowded 9", r"posts +2 +2\n", r"evicted items +2 +2 +190 +1\n", r"posts +10 +200\n"):
        assert re.search(row, status), status
    assert f"200  author '{ESCAPED}'" in status
    top = cli("top", "posts", "-n", 60, "--json").json
    assert [item["order"] for item in top] == ["regular"] * 50 + ["crowded"] * 10
    assert cli("top", "posts", "-n", 60).out.count("crowded") == 10

    crowded = site.explain(top[-1]["item_id"])
    assert crowded["waiting"]["crowded_by"] == SPAMMER
    assert "limit of 20 items in 1h, and has had 200 crowded" in crowded["summary"]
    wait_for(lambda: len(deployment.drops("posts")) >= 190, "the drops")
    assert "It has been forgotten since" in site.explain("lost")["summary"]
    assert re.search("It was (probably )?crowded: author", site.explain("spam-219")["summary"])

    wait_for(lambda: scrape(worker).sum("pool_flood_items", sender=ESCAPED) == 200, "the gauges")
    metrics = scrape(worker)
    assert [metrics.sum("pool_items", kind=kind) for kind in ("must_review", "regular", "crowded")] == [0, 50, 10]
    assert [metrics.sum("updates_total", result=result) for result in ("applied", "unmatched")] == [2, 2]
    assert [metrics.sum(f"{name}_total") for name in ("crowded", "returned", "forgotten")] == [200, 1, 190]
    assert metrics.sum("pool_cutoff_kind", kind="crowded") == 1
    assert metrics.sum("pool_memory_entries", memory="evicted") == 2

    deployment.change("posts", paused=False)
    deployment.wait_for_dispatches(60, "posts")
    site.send("view-counts", [{"id": "slow", "n": 2_000_000}])
    slow = site.explain("slow")
    assert (slow["fate"], slow["effects"]) == ("dispatched", ["unmatched", "superseded", "applied", "unmatched"])
    assert "and came back" in slow["summary"]
    assert cli("verify", "--json").json["ok"]


def test_a_plain_pool_stays_plain_until_it_gets_fairness_or_fills_with_must_review_items(deployment, cli):
    flooded = pool(labels={"risk": 0, "author": ""}, capacity=20, paused=True)
    full = pool(must_review="risk > 5", must_review_capacity=3, paused=True)
    deployment.configure({"video": flooded, "urgent": full})
    worker = Served(deployment).wait_until_ready()
    deployment.send(recall(n, 2, labels={"author": "spammer"}) for n in range(50))
    wait_for(lambda: deployment.survey().counts["recalled"] == 50, "the flood")
    assert not re.search("crowded|remembers|updates", cli("status").out)

    deployment.change(fairness={"by": "author", "limit": 5})
    wait_for(lambda: scrape(worker).sum("worker_info", rules_version=deployment.config.version), "the reload")
    assert cli("rescore", "video").out == "Rescored 0 of 20 items in the primary store, and fairness crowded 15.\n"
    assert cli("rescore", "video", "--json").json["stores"]["primary"]["crowded"] == 0

    deployment.send(recall(n, 9, "urgent") for n in range(5))
    wait_for(lambda: "pool urgent must_review_capacity" in str(worker.status()["workers"]), "the worker's trouble")
    status = cli("status", "--json").json
    assert status["problems"] == [status["pools"]["urgent"]["problems"]["must_review_capacity"]]
    assert status["pools"]["video"]["problems"] == {}
    assert status["pools"]["urgent"]["stores"]["primary"]["trouble"] is None
    assert scrape(worker).sum("worker_troubles", about="redis") == 0


def test_status_tells_of_a_restore_in_time_order(deployment, cli):
    deployment.configure({"video": pool(remember=5)})
    partition = deployment.cluster.layout().of_role("recalls")[0].name
    restore = Positioning(create=True, add={partition: 0}, goals={partition: 1200}, in_order=True)
    run(upkeep.position(deployment.stored(), restore, now_ms()))
    assert "read into the primary in time order, with 1,200 offsets left" in cli("status").out
