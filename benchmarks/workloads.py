"""Seeded traffic. Unless a workload says otherwise: 19-digit ids, three labels, a URL as payload, 10% re-entries."""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from benchmarks import shapes

RULES = {
    "video": {"labels": {"risk": 0, "views": 0, "reports": 0}, "score": "risk * log10(10 + views) + 0.5 * reports"},
    "wiki": {
        "labels": dict.fromkeys(("is_anonymous", "is_robot", "is_unpatrolled", "added", "deleted"), 0),
        "score": "0 if is_robot else 2 * is_anonymous + is_unpatrolled + log1p(deleted) + log1p(added) / 4",
    },
}
EVIDENCE_LABELS = RULES["video"]["labels"] | {"author": "", "reporters": 0, "urgent": False}
FAIRNESS = {"by": "author", "limit": 20}
ACCUMULATE = {"reporters": "distinct", "reports": "count", "risk": "max"}
UNBEATABLE = {"video": {"risk": 1e9}, "wiki": {"is_unpatrolled": 1e9}}  # labels that outscore all traffic

_VIDEO = (
    b'{"pool_id":"%b","item_id":"%d","labels":{"risk":%.7f,"views":%d,"reports":%d},'
    b'"payload":{"url":"https://cdn.example.com/v/%d.mp4"%b}}'
)
_EDIT = (
    b'{"pool_id":"%b","item_id":"%d","recalled_at":%d,"labels":{"is_article":%d,"is_anonymous":%d,"is_robot":%d,'
    b'"is_new":%d,"is_minor":%d,"is_unpatrolled":%d,"added":%d,"deleted":%d}}'
)


def pool_ids(count):
    return ("video",) if count == 1 else tuple(f"pool-{index}" for index in range(count))


def videos(pools=("video",), *, first=0, reentries=0.1, recent=100_000, hot=None, risk=None, text_bytes=0):
    """Endless recalls of the items numbered from `first`.

    A re-entry is of one of the `recent` latest items, or of the `hot` first ones.
    With `risk`, a function of the recall's number and a random fraction, the score is just that.
    """
    rng = random.Random(first)
    draw, names, fresh = rng.random, [pool_id.encode() for pool_id in pools], first
    for number in itertools.count():
        if fresh > first + (hot or 0) and draw() < reentries:
            item = first + int(draw() * hot) if hot else fresh - 1 - int(draw() * min(recent, fresh - first))
        else:
            item, fresh = fresh, fresh + 1
        item_id = 7 * 10**18 + item * 0x9E3779B97F4A7C15 % 2**59  # scattered, and never the same twice
        labels = (risk(number, draw()), 0, 0) if risk else (draw(), 10 ** (6 * draw()), 4 * draw() ** 8)
        text = b',"text":"%b"' % rng.randbytes(text_bytes // 2).hex().encode() if text_bytes else b""
        yield _VIDEO % (names[item % len(names)], item_id, *labels, item_id, text)


def drifting(capacity, pools=("video",)):
    """Scores that creep up, so that the same share of recalls makes the cut whatever the capacity and the count."""
    return videos(pools, recent=capacity, risk=lambda number, chance: chance + number / capacity)


def rising(pools=("video",)):
    return videos(pools, reentries=0, risk=lambda number, _: number / 1000)


def with_evidence(recalls):
    chance = random.Random(2)
    for value in recalls:
        more = b'"labels":{"author":"u%d","reporters":%d,' % (chance.randrange(100_000), chance.randrange(1000))
        yield value.replace(b'"labels":{', more)


def edits(pools):
    """Shaped like a day of Wikipedia edits: a few wikis have most, ids are short, and many scores are equal."""
    rng, now_ms = random.Random(0), int(time.time() * 1000)
    draw, pages = rng.random, []
    names = [pool_id.encode() for pool_id in pools]
    weights = list(itertools.accumulate([0.29, 0.25, *(0.18 / rank**1.1 for rank in range(3, len(pools) + 1))]))
    for number in itertools.count():
        if pages and draw() < 0.1:
            page = pages[int(draw() ** 3 * len(pages))]
        else:
            pages.append(page := (rng.choices(names, cum_weights=weights)[0], len(pages) + 1))
        flags = (draw() < 0.8, draw() < 0.1, draw() < 0.39, draw() < 0.06, draw() < 0.44, draw() < 0.15)
        size = rng.lognormvariate(3.3, 2)
        yield _EDIT % (*page, now_ms - 3_600_000 + number // 2, *flags, *((size, 0) if draw() < 0.8 else (0, size)))


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    count: int
    capacity: int  # of each pool
    source: Callable[[tuple[str, ...]], Iterator[bytes]] = videos
    pools: tuple[str, ...] = pool_ids(1)
    shape: str = "standard"  # or wiki, or one of `shapes.ENTRIES`
    batch: int = 2000  # for the alternatives
    features: dict = field(default_factory=dict)  # rules that no alternative has

    def scaled(self, scale):
        return replace(self, count=max(2, round(self.count * scale)), capacity=max(10, round(self.capacity * scale)))

    def recalls(self):
        return self.source(self.pools)

    @cached_property
    def seeds(self):
        """Standard recalls that are in the pool before the clock starts."""
        return list(itertools.islice(videos(reentries=0), self.capacity if self.shape == "views" else 0))

    @cached_property
    def values(self):
        return list(itertools.islice(shapes.views(self.seeds) if self.seeds else self.recalls(), self.count))

    @property
    def scoring(self):
        return "wiki" if self.shape == "wiki" else "video"

    @property
    def rules(self):
        return RULES[self.scoring] | {"capacity": self.capacity} | self.features


def _videos_as(reshape):
    return lambda pools: reshape(videos(pools))


_EVIDENCE = {"labels": EVIDENCE_LABELS, "accumulate": ACCUMULATE, "remember": 20_000, "fairness": FAIRNESS}
STANDARD_WORKLOADS = (
    Workload("full", "a full pool", 600_000, 100_000),
    Workload("filling", "a pool that is still filling", 150_000, 1_000_000),
    Workload("viral", "90% update 1,000 items", 150_000, 100_000, partial(videos, reentries=0.9, hot=1000)),
    Workload("rising", "ever-rising scores, so that recalls evict", 150_000, 10_000, rising),
    Workload("pools", "1,000 pools", 600_000, 100, pools=pool_ids(1000), batch=20_000),
    Workload("payloads", "2 KB payloads", 50_000, 10_000, partial(videos, text_bytes=2000)),
    Workload("wiki", "edits on 51 wikis", 150_000, 5000, edits, pool_ids(51), "wiki", batch=10_000),
)
WORKLOADS = {
    workload.name: workload
    for workload in (
        *STANDARD_WORKLOADS,
        Workload("mapped", "full, in a company's shape", 600_000, 100_000, _videos_as(shapes.mapped), shape="mapped"),
        Workload("firehose", "95% are skipped", 1_200_000, 10_000, _videos_as(shapes.firehose), shape="firehose"),
        Workload("views", "a view counter; 99% of its ids are unknown", 1_200_000, 100_000, shape="views"),
        Workload("avro", "mapped, in Avro", 300_000, 50_000, _videos_as(shapes.avro), shape="avro"),
        Workload(
            "evidence", "accumulate, remember, fairness", 200_000, 20_000, _videos_as(with_evidence), features=_EVIDENCE
        ),
    )
}
