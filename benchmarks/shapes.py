"""Topics that other teams own: their events, and the entry with which pool-stream reads each."""

import itertools
import random
from io import BytesIO

import fastavro
import orjson

from benchmarks.contenders.reading import AVRO_SCHEMA, POOL

_FIVE_PATHS = {
    "item_id": "post.id",
    "labels.risk": "scores.risk",
    "labels.views": "post.views",
    "labels.reports": "post.reports",
    "payload": "media",
}
_MAPPED = {"pools": [POOL], "fields": _FIVE_PATHS}
ENTRIES = {
    "mapped": _MAPPED,
    "firehose": _MAPPED | {"when": "type == 'scored'"},
    "avro": _MAPPED | {"format": "avro"},
    "views": {
        "pools": [POOL],
        "constants": {"action": "update"},
        "fields": {"item_id": "post.id", "labels.views": "post.views"},
    },
}
_FIRST_SCHEMA = b"\0" + (1).to_bytes(4)
_ACTIVITY = (
    b'{"type":"%b","post":{"id":"%d","lang":"en"},"user":{"id":"%d","country":"BR"},'
    b'"client":{"app":"android","version":"31.4.0"}}'
)
_UNKNOWN_IDS_FROM = 8 * 10**18  # above those of all recalls


def _scored(value):
    recall = orjson.loads(value)
    labels = recall["labels"]
    post = {"id": recall["item_id"], "views": labels["views"], "reports": labels["reports"]}
    return {"type": "scored", "post": post, "scores": {"risk": labels["risk"]}, "media": recall["payload"]}


def mapped(recalls):
    return (orjson.dumps(_scored(value)) for value in recalls)


def avro(recalls):
    schema = fastavro.parse_schema(AVRO_SCHEMA)
    for value in recalls:
        body = BytesIO()
        fastavro.schemaless_writer(body, schema, _scored(value))
        yield _FIRST_SCHEMA + body.getvalue()


def firehose(recalls):
    """One event in twenty is a recall, and so is the first."""
    chance = random.Random(3)
    scored = mapped(recalls)
    yield next(scored)
    while True:
        if chance.random() < 0.05:
            yield next(scored)
        else:
            kind = chance.choice((b"viewed", b"liked", b"shared"))
            yield _ACTIVITY % (kind, _UNKNOWN_IDS_FROM + chance.getrandbits(59), chance.getrandbits(40))


def views(seeds):
    """One event in a hundred is about one of these recalls."""
    chance = random.Random(4)
    known = [orjson.loads(value)["item_id"].encode() for value in seeds]
    for number in itertools.count():
        item_id = (
            chance.choice(known) if chance.random() < 0.01 else b"%d" % (_UNKNOWN_IDS_FROM + chance.getrandbits(59))
        )
        yield b'{"post":{"id":"%b","views":%d},"window":"5m"}' % (item_id, 1000 + number)
