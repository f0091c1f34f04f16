"""verify holds a dispatch that names an earlier one to the rules. Each item here has one planted story."""

from pool_stream.domain.times import format_time, parse_time
from tests.support.deployment import pool, recall

HOUR_MS = 3_600_000
FAULTS = {
    "retried": None,
    "cleared late, retried, risen": None,
    "risen": None,
    "risen, then retried": None,
    "named twice": "follows already",
    "too early": "only timed out at",
    "too often": "retry number 2",
    "answered": "had an outcome in time",
    "stranger": "no such dispatch",
    "overtaken": "not the item's latest",
    "odd reason": "neither timeout nor score_rose",
    "doubled": "score of 2.0 after 1.0",
    "violating": "no review had cleared",
    "closed": "no review had cleared",
    "unanswered": "no review had cleared",
    "risen twice": "`times` was 1",
}


def after(previous, reason, by_ms=HOUR_MS, **fields):
    at = parse_time(previous["dispatched_at"]) + by_ms
    times = {"dispatched_at": format_time(at), "expires_at": format_time(at + HOUR_MS)}
    names = {"dispatch_id": f"{previous['dispatch_id']}+{by_ms}", "previous_dispatch_id": previous["dispatch_id"]}
    return previous | times | names | {"reason": reason} | fields


def test_each_planted_dispatch_is_caught_and_no_lawful_one(deployment, cli):
    settings = {"retry_timeouts": 1, "review_again": {"score_factor": 3}, "violating_verdicts": ["remove"]}
    deployment.configure({"video": pool(**settings, dedup_ttl="3h", pacing={"review_timeout": "1h"})})
    deployment.send(map(recall, FAULTS))
    worker = deployment.start()
    sent = {one["item_id"]: one for one in deployment.wait_for_dispatches(len(FAULTS))}
    worker.stop()

    def risen(name):
        return after(sent[name], "score_rose", 1000, score=3)

    deployment.review([sent[name] for name in ("risen", "risen, then retried", "answered", "doubled", "risen twice")])
    deployment.review([risen("risen twice")])
    deployment.review([sent["violating"]], verdict="remove")
    deployment.review([sent["closed"]], status="closed")
    late = sent["cleared late, retried, risen"]
    outcome = {name: late[name] for name in ("pool_id", "item_id", "dispatch_id")}
    deployment.send([outcome], deployment.outcomes, timestamp=parse_time(late["expires_at"]) - 1)
    new_stay = after(sent["overtaken"], None, 3 * HOUR_MS, previous_dispatch_id=None)
    new_stay = {name: value for name, value in new_stay.items() if value is not None}
    planted = [
        *(
            after(sent[name], "timeout")
            for name in ("retried", late["item_id"], "named twice", "too often", "answered")
        ),
        *map(risen, ("risen", "risen, then retried", "violating", "closed", "unanswered", "risen twice")),
        after(risen("risen, then retried"), "timeout"),
        after(sent["named twice"], "timeout", HOUR_MS + 1),
        after(sent["too early"], "timeout", HOUR_MS - 1),
        after(after(sent["too often"], "timeout"), "timeout"),
        after(sent["stranger"], "timeout", previous_dispatch_id=sent["retried"]["dispatch_id"]),
        new_stay | {"recalled_at": new_stay["dispatched_at"]},
        after(sent["overtaken"], "timeout", 4 * HOUR_MS),
        after(sent["odd reason"], "whim"),
        after(sent["doubled"], "score_rose", score=2),
        after(risen("risen twice"), "score_rose", score=9),
    ]
    topic = deployment.config.pools["video"].queues["q"].topic
    deployment.send(planted, topic)
    second_look = after(after(late, "timeout"), "score_rose", 1000, score=3)
    deployment.send([second_look], topic, timestamp=parse_time(late["expires_at"]))

    deployment.change(retry_timeouts=9, review_again=None)  # it is the rules of their own time that count
    report = cli("verify", "--json", status=1).json
    assert [kind for kind, finding in report["violations"].items() if finding["count"]] == ["double_dispatch"]
    told = sorted((one["item_id"], one["message"]) for one in report["violations"]["double_dispatch"]["examples"])
    assert [item_id for item_id, _ in told] == sorted(name for name, fault in FAULTS.items() if fault)
    assert [(item_id, message) for item_id, message in told if FAULTS[item_id] not in message] == []
    assert report["unjudged"] == {}


def test_a_pool_without_these_rules_may_follow_no_dispatch(deployment, cli):
    deployment.configure({"video": pool(pacing={"review_timeout": "1h"})})
    deployment.send(map(recall, "abc"))
    worker = deployment.start()
    one, other, third = deployment.wait_for_dispatches(3)
    worker.stop()
    deployment.review([other])
    topic = deployment.config.pools["video"].queues["q"].topic
    deployment.send([after(one, "timeout"), after(other, "score_rose", score=100)], topic)
    deployment.send([after(third, "timeout", previous_dispatch_id="from long ago")], topic)

    report = cli("verify", "--json", "--from", "1h", status=1).json
    assert (report["violations"]["double_dispatch"]["count"], report["unjudged"]) == (2, {"earlier_dispatch": 1})
