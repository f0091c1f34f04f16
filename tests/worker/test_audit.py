"""`half_life`, `audit` and `report` on a live worker."""

import json
import time
from collections import Counter
from itertools import count

import jsonschema
import pytest

from pool_stream.domain.times import parse_time
from schemas.generate import json_schema
from tests.support.after_dispatch import flush
from tests.support.deployment import now_ms, pool, recall
from tests.support.waiting import wait_for

HOUR_MS = 3_600_000


def test_scores_fade_for_the_rank_alone_and_a_reload_ranks_anew(deployment):
    deployment.configure({"video": pool(capacity=3, paused=True)})
    now = now_ms()
    ages = {"old": (8, 4), "fresh": (1, 0), "middle": (3, 1), "nothing": (0, 0)}
    deployment.send(recall(name, risk, recalled_at=now - hours * HOUR_MS) for name, (risk, hours) in ages.items())
    deployment.start()

    def top():
        return [one["item_id"] for one in json.loads(deployment.command("top", "video", "--json").stdout)]

    wait_for(deployment.drops, "the eviction")
    assert top() == ["old", "middle", "fresh"]
    deployment.change(half_life="1h")
    wait_for(lambda: top() == ["middle", "fresh", "old"], "the new order")
    assert deployment.survey().cutoff_score == pytest.approx(0.5, rel=0.05)
    deployment.send([recall("late", 0.75)])
    wait_for(lambda: len(deployment.drops()) == 2, "the second eviction")
    assert [(one["item_id"], one["score"]) for one in deployment.drops()] == [("nothing", 0), ("old", 8)]

    deployment.checkpoint()
    flush(deployment)
    deployment.change(paused=False)
    sent = deployment.wait_for_dispatches(3)
    assert [(one["item_id"], one["score"]) for one in sent] == [("middle", 3), ("fresh", 1), ("late", 0.75)]


@pytest.mark.parametrize("shards", [1, 3])
def test_the_audit_stands_for_all_that_was_let_go_and_the_report_agrees_with_the_topics(deployment, tmp_path, shards):
    settings = {"capacity": 60, "shards": shards, "audit": {"share": 0.2}, "violating_verdicts": ["remove"]}
    rules = pool(**settings, must_review="risk > 2", pacing={"rate": 100}, queues={"a": {}, "b": {}})
    deployment.configure({"video": rules}).start()
    deployment.wait_for_state("running")
    numbers = count()

    def send_more():
        some = [next(numbers) for _ in range(50)]
        risks = {number: 3 if number % 500 == 0 else number * 0.618 % 1 for number in some}
        deployment.send(recall(number, risk, labels={"lang": f"<{number % 2}>"}) for number, risk in risks.items())
        time.sleep(0.02)  # the pace of the traffic
        return sum("reason" in one for one in deployment.dispatches()) >= 60

    wait_for(send_more, "sixty audits", 120)
    deployment.change(paused=True).wait_for_state("paused")
    total = next(numbers)
    wait_for(lambda: deployment.survey().counts["recalled"] == total, "the recalls")
    wait_for(lambda: not deployment.survey().outbox, "the drops")

    sent, dropped = deployment.dispatches(), [one["item_id"] for one in deployment.drops()]
    audits = [one for one in sent if "reason" in one]
    jsonschema.validate(audits[0], json_schema("dispatch"))
    assert {(one["reason"], "previous_dispatch_id" in one) for one in audits} == {("audit", False)}
    last_audit_at = max(one["dispatched_at"] for one in audits)
    assert (
        len(audits) / len(sent) <= 0.2 < 0.08 + len(audits) / sum(one["dispatched_at"] <= last_audit_at for one in sent)
    )
    assert sorted([*dropped, *(one["item_id"] for one in sent), *deployment.held_ids()], key=int) == [
        *map(str, range(total))
    ]
    survey = deployment.survey()
    let_go = len(dropped) + len(audits) + len(survey.sampled)
    if not survey.sample.drawn:
        assert sum(1 / one["audit_probability"] for one in audits) + survey.sample.seen == pytest.approx(let_go)
    assert min(one["score"] for one in audits) < 0.2
    for item_id in list(survey.sampled)[:1]:
        assert "audit's random sample" in " ".join(deployment.command("explain", "video", item_id).stdout.split())
    assert "for the audit" in " ".join(deployment.command("explain", "video", audits[0]["item_id"]).stdout.split())

    closed, unanswered, *reviewed = sorted(sent, key=lambda one: "reason" in one)
    violating = [one for one in reviewed if int(one["item_id"]) % 3 == 0]
    deployment.review([closed], status="closed")
    deployment.review([one for one in reviewed if one not in violating], verdict="keep")
    deployment.review(violating * 2, verdict="Remove")
    deployment.review([unanswered | {"dispatch_id": "another"}], verdict="remove")
    deployment.command("verify")

    page = tmp_path / "report.html"
    report = json.loads(deployment.command("report", "video", "--json", "--by", "lang", "--report", page).stdout)
    counted = [report[name] for name in ("dispatched", "reviewed", "violations", "closed", "unanswered", "evicted")]
    assert counted == [len(sent), len(reviewed), len(violating), 1, 1, len(dropped)]
    for table, key in (("by_queue", lambda one: one["queue_id"]), ("by_label", lambda one: one["labels"]["lang"])):
        assert {row["name"]: row["reviewed"] for row in report[table]} == Counter(map(key, reviewed))
        assert {row["name"]: row["violations"] for row in report[table]} == Counter(map(key, violating))
    missed = sum(1 / one["audit_probability"] for one in violating if "reason" in one)
    assert report["missed"]["low"] < report["missed"]["estimate"] < report["missed"]["high"]
    assert report["missed"]["estimate"] == pytest.approx(missed, abs=0.051)  # a tie may be rounded either way
    reviewed_at = {
        json.loads(m.value())["dispatch_id"]: m.timestamp()[1] for m in deployment.messages(deployment.outcomes)[::-1]
    }
    took = [
        reviewed_at[o["dispatch_id"]] - parse_time(o["first_recalled_at"]) for o in reviewed if not o["must_review"]
    ]
    assert report["time_to_action_s"]["p50"] == sorted(took)[(len(took) - 1) // 2] / 1000
    assert "&lt;0&gt;" in page.read_text() and "<0>" not in page.read_text()

    middle = sorted(one["dispatched_at"] for one in sent)[len(sent) // 2]
    halves = [
        json.loads(deployment.command("report", "video", "--json", flag, middle).stdout) for flag in ("--to", "--from")
    ]
    assert halves[0]["reviewed"] == sum(one["dispatched_at"] < middle for one in reviewed)
    assert halves[0]["violations"] + halves[1]["violations"] == len(violating)


def test_what_expires_is_audited_too_but_not_what_is_withdrawn(deployment):
    rules = pool(audit={"share": 0.5}, violating_verdicts="remove", max_age="2s", paused=True)
    deployment.configure({"video": rules}).start()
    deployment.wait_for_state("paused")

    def let_five_expire(name):
        before = len(deployment.drops(reason="expired"))
        deployment.send(recall(f"{name}-{number}") for number in range(5))
        wait_for(lambda: len(deployment.drops(reason="expired")) == before + 4, "four to expire")
        (spared,) = deployment.held_ids()
        return spared

    def earn_an_audit(name):
        deployment.change(paused=False).wait_for_state("running")
        deployment.send(recall(f"{name}-{number}") for number in range(2))
        wait_for(lambda: f"{name}-1" in deployment.dispatched_ids() and not deployment.survey().sampled, "the draw")

    spared = let_five_expire("first")
    earn_an_audit("paying")
    (audit,) = wait_for(lambda: [one for one in deployment.dispatches() if "reason" in one], "the audit")
    assert (audit["item_id"], audit["audit_probability"]) == (spared, 0.2)

    deployment.change(paused=True).wait_for_state("paused")
    spared = let_five_expire("second")
    assert "random sample" in " ".join(deployment.command("explain", "video", spared).stdout.split())
    deployment.change(max_age="1h").send([recall(spared, 9)])
    wait_for(lambda: "number 1 of 1" in deployment.command("explain", "video", spared).stdout, "its return")
    deployment.send([{"pool_id": "video", "item_id": spared, "action": "withdraw"}])
    wait_for(lambda: deployment.drops(reason="withdrawn"), "the withdrawal")
    earn_an_audit("paying again")
    assert spared not in deployment.dispatched_ids()


def test_report_names_what_it_lacks(deployment):
    def said(*arguments):
        return " ".join(deployment.command("report", "video", *arguments).stdout.split())

    deployment.configure({"video": pool()})
    assert "Nothing was dispatched" in said()
    deployment.send(map(recall, "ab"))
    deployment.start()
    first, second = deployment.wait_for_dispatches(2)
    assert "No dispatch has been reviewed" in said()
    deployment.review([first])
    assert "No outcome has a verdict" in said()
    deployment.review([second], verdict="delete")
    assert "has no `violating_verdicts`" in said()
    deployment.change(violating_verdicts=["remove"])
    deployment.send([b"{"], deployment.outcomes)
    told = said("--by", "colour")
    for text in ("No verdict is one of", "too few reviews", "label 'colour'", "audit: {share", "could not be read"):
        assert text in told
    assert json.loads(deployment.command("report", "video", "--json").stdout)["missed"] is None
    assert (
        "later than --from" in deployment.command("report", "video", "--from", "1h", "--to", "2h", check=False).stderr
    )
