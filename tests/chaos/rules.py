"""The pools of a campaign. Between them they use every policy and feature, with durations short enough to matter."""

MAX_SKEW_MS = 8000
CANCEL_TOPIC = "chaos.cancellations"
REVIEW_TIMEOUT_S = 30


def pools():
    common = {
        "labels": {"risk": 0, "reach": 1, "urgent": False, "author": "", "reporters": 0, "reports": 0},
        "score": "risk / reach",  # a reach of 0 makes a dead letter that goes through the pool's outbox
        "must_review": "urgent",
    }
    pacing = {"interval": "500ms", "review_timeout": f"{REVIEW_TIMEOUT_S}s"}
    return {
        "video": {
            **common,
            "accumulate": {"reporters": "distinct", "reports": "count", "risk": "max"},
            "fairness": {"by": "author", "limit": 5, "window": "20s"},
            "capacity": 2000,
            "segment_size": 200,
            "max_age": "45s",
            "dedup_ttl": "20s",
            "pacing": pacing | {"policy": "adaptive", "target_wait": "3s"},
            "violating_verdicts": ["remove"],
            "audit": {"share": 0.05},
            "retry_timeouts": 1,
            "review_again": {"score_factor": 1.5, "times": 2},
            "queues": {
                "a": {"weight": 3, "min_backlog": 100, "max_backlog": 200, "cancel_topic": CANCEL_TOPIC},
                "b": {"min_backlog": 40, "max_backlog": 40, "cancel_topic": CANCEL_TOPIC},
            },
        },
        "text": {  # within a campaign, any second dispatch of an item is a double
            **common,
            "on_reentry": "replace",
            "remember": 500,
            "half_life": "20s",
            "audit": {"share": 0.05},
            "fairness": {"by": "author", "limit": 20, "window": "30s"},
            "must_review_capacity": 100,
            "capacity": 3000,
            "shards": 4,
            "max_age": "1m",
            "dedup_ttl": "24h",
            "pacing": pacing | {"policy": "fixed", "rate": 80},
            "queues": {"a": {"max_backlog": 80}},
        },
        "live": {  # its marks are purged all the time
            **common,
            "on_reentry": "max",
            "half_life": "10s",
            "capacity": 5000,
            "shards": 2,
            "max_age": "30s",
            "dedup_ttl": "2s",
            "pacing": pacing | {"policy": "uplift", "window": "10s", "smoothing": "5s"},
            "retry_timeouts": 2,
            "queues": {"a": {"min_backlog": 50, "max_backlog": 100, "cancel_topic": CANCEL_TOPIC}},
        },
    }
