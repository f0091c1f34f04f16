"""How the alternatives read each shape of event: by indexing the paths that pool-stream is given, with no checks.

A reader takes a batch, and gives the pool, id, score and body of each recall in it.
"""

from io import BytesIO
from math import log1p, log10

import fastavro
from orjson import loads

POOL = "video"  # events in a company's own shape name none
AVRO_FRAME_BYTES = 5


def _record(name, **types):
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind} for field, kind in types.items()]}


AVRO_SCHEMA = _record(
    "Scored",
    type="string",
    post=_record("Post", id="string", views="long", reports="long"),
    scores=_record("Scores", risk="double"),
    media=_record("Media", url="string"),
)
_PARSED_SCHEMA = fastavro.parse_schema(AVRO_SCHEMA)


def video_score(labels):
    return labels["risk"] * log10(10 + labels["views"]) + 0.5 * labels["reports"]


def wiki_score(labels):
    if labels["is_robot"]:
        return 0
    return 2 * labels["is_anonymous"] + labels["is_unpatrolled"] + log1p(labels["deleted"]) + log1p(labels["added"]) / 4


def _standard(score):
    def read(values):
        recalls = zip(map(loads, values), values, strict=True)
        return [(recall["pool_id"], recall["item_id"], score(recall["labels"]), value) for recall, value in recalls]

    return read


def _own(event, value):
    post = event["post"]
    return POOL, post["id"], event["scores"]["risk"] * log10(10 + post["views"]) + 0.5 * post["reports"], value


def _mapped(values):
    return [_own(loads(value), value) for value in values]


def _firehose(values):
    return [_own(event, value) for value in values if (event := loads(value))["type"] == "scored"]


def _avro(values):
    read = fastavro.schemaless_reader
    return [_own(read(BytesIO(value[AVRO_FRAME_BYTES:]), _PARSED_SCHEMA), value) for value in values]


def view_counts(values):
    """The view counter's events are no recalls. Gives the latest count of each id."""
    posts = (loads(value)["post"] for value in values)
    return {post["id"]: post["views"] for post in posts}


READERS = {
    "standard": _standard(video_score),
    "wiki": _standard(wiki_score),
    "mapped": _mapped,
    "firehose": _firehose,
    "avro": _avro,
}
