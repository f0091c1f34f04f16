"""A made-up video platform. Each of its systems writes events of its own shape to a topic of its own."""

import random
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

POOL_ID = "video"
SPAM_ACCOUNT = "free-coins"

CLASSIFIER = "classifier"
REPORTS = "user reports"
VIEWS = "view counter"
DELETIONS = "deletions"
SPAMMER = "spammer"
# The spammer has none: the classifier flags its videos, and the view counter counts the views that it buys.
TOPICS = {CLASSIFIER: "classifier-flags", REPORTS: "user-reports", VIEWS: "view-counts", DELETIONS: "video-changes"}

# Events a second.
STEADY_RATES = {CLASSIFIER: 150, REPORTS: 30, VIEWS: 1000, DELETIONS: 20, SPAMMER: 0}
_BURST_RATE = 1500
_SPAM_RATE = 200

_MAX_STEP_S = 1.0  # a machine that slept does not make up for it
_FLAGGED_ONE_IN = 5
_RECENT = 15_000  # videos that are still watched, reported and deleted
_RECENT_REPORTED = 50
_AUTHORS = 20_000
_USERS = 100_000

Event = tuple[str, str, dict[str, Any]]  # the system that writes it, its key and its value


@dataclass(frozen=True, slots=True)
class Video:
    video_id: str
    posted_s: float
    views_per_s: float


class Traffic:
    def __init__(self, chance: random.Random) -> None:
        self.rates = dict(STEADY_RATES)
        self.sent: Counter[str] = Counter()
        self.violating: set[str] = set()  # no event tells, and only reviewers find out
        self._chance = chance
        self._makers: dict[str, Callable[[], list[Event]]] = {
            CLASSIFIER: self._flag,
            REPORTS: self._report,
            VIEWS: self._count_views,
            DELETIONS: self._delete,
            SPAMMER: self._spam,
        }
        self._owed = dict.fromkeys(self._makers, 0.0)
        self._at_s = 0.0
        self._posted = 0
        self._videos: deque[Video] = deque(maxlen=_RECENT)
        self._reported: deque[Video] = deque(maxlen=_RECENT_REPORTED)
        self._post()

    def until(self, at_s: float) -> Iterator[tuple[str, bytes, bytes]]:
        """The topics, keys and values that have fallen due."""
        self.rates[CLASSIFIER] = _BURST_RATE if 4 <= at_s % 20 < 7 else STEADY_RATES[CLASSIFIER]
        self.rates[SPAMMER] = _SPAM_RATE if 5 <= at_s % 60 < 30 else 0
        step_s = min(_MAX_STEP_S, at_s - self._at_s)
        self._at_s = at_s
        for source, make in self._makers.items():
            due, self._owed[source] = divmod(self._owed[source] + self.rates[source] * step_s, 1)
            for _ in range(int(due)):
                self.sent[source] += 1
                for writer, key, value in make():
                    yield TOPICS[writer], key.encode(), orjson.dumps(value)

    def _post(self) -> Video:
        self._posted += 1
        self._videos.append(Video(f"v{self._posted}", self._at_s, self._chance.lognormvariate(3, 2.5)))
        return self._videos[-1]

    def _flag(self) -> list[Event]:
        chance = self._chance
        self._post()
        while self._posted % _FLAGGED_ONE_IN:
            self._post()
        video_id = self._videos[-1].video_id
        risk = round(chance.betavariate(1.2, 3), 3)
        if chance.random() < risk:
            self.violating.add(video_id)
        is_broken = chance.random() < 0.001
        return [_flagged(video_id, f"author{chance.randint(1, _AUTHORS)}", "high" if is_broken else risk)]

    def _report(self) -> list[Event]:
        """Most are about a video that has been reported before."""
        chance = self._chance
        if self._reported and chance.random() < 0.6:
            video = chance.choice(self._reported)
        else:
            video = chance.choice(self._videos)
            self._reported.append(video)
        reporter = {"id": chance.randint(1, _USERS), "trusted": chance.random() < 0.01}
        return [(REPORTS, video.video_id, {"video_id": video.video_id, "reporter": reporter})]

    def _count_views(self) -> list[Event]:
        video = self._chance.choice(self._videos)
        return [_viewed(video.video_id, int(video.views_per_s * (self._at_s - video.posted_s)))]

    def _delete(self) -> list[Event]:
        """The view counter and the users don't hear of it, and go on naming the video."""
        video = self._chance.choice(self._videos)
        return [(DELETIONS, video.video_id, {"type": "deleted", "id": video.video_id})]

    def _spam(self) -> list[Event]:
        """With its bought views it outscores nearly every real video. It is a nuisance, and breaks no rule."""
        video_id = f"spam{self.sent[SPAMMER]}"
        risk = round(self._chance.uniform(0.9, 1), 3)
        return [_flagged(video_id, SPAM_ACCOUNT, risk), _viewed(video_id, self._chance.randint(2000, 5000))]


def _flagged(video_id: str, author: str, risk: float | str) -> Event:
    return (
        CLASSIFIER,
        video_id,
        {"video": {"id": video_id, "author": author, "title": f"Video {video_id}"}, "risk": risk},
    )


def _viewed(video_id: str, total: int) -> Event:
    return VIEWS, video_id, {"id": video_id, "total": total}
