"""Checkpoint format 1, and the seals that were added to journal format 1. The samples are never rewritten.

`checkpoints-1.txt` has the values of the checkpoint topic's records, in base64: two shards with entries in every table,
and pages that are cut into several records. `journal-1-seals.jsonl` has the restore points that vouch for them.
"""

import base64
from contextlib import closing

import msgpack
import msgspec

from pool_stream.domain.recovery.checkpoints import latest
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.kafka import journal
from pool_stream.kafka.checkpoints import Pages, Part
from pool_stream.store.checkpoints import Load
from pool_stream.store.jobs import run
from pool_stream.store.link import Link
from tests.formats.samples import HERE
from tests.formats.test_format_2 import RULES
from tests.support.pools import JOURNAL, OUTCOMES, RECALLS, T0, RedisPool, recall, update


def restore_points():
    return [journal.decode(line, 12) for line in (HERE / "journal-1-seals.jsonl").read_bytes().splitlines()]


def pages_of(checkpoint):
    """Each with its shard."""
    lines = (HERE / "checkpoints-1.txt").read_bytes().splitlines()
    parts = [msgspec.msgpack.decode(base64.b64decode(line), type=Part) for line in lines]
    shards = {shard: Pages(shard, seal) for shard, seal in checkpoint.seals.items()}
    pages = [(part.shard, page) for part in parts if (page := shards[part.shard].take(part)) is not None]
    assert all(shard.is_complete for shard in shards.values())
    assert (len(parts), len(pages)) == (11, 7)
    return pages


def test_the_journal():
    first, second = restore_points()
    assert [(point.shard, point.shards) for point in (first, second)] == [(0, 2), (1, 2)]
    (seal,) = second.seals
    assert (seal.format, seal.id, seal.at) == (1, "00112233aabbccdd", T0)
    assert (seal.partition, seal.first_offset, seal.end_offset) == ("checkpoints:c:0:1", 0, 11)
    assert (seal.horizon, seal.arrival, seal.latest_until, seal.latest_expiry) == (0, 29, T0 + 5000, T0 + 3000)
    assert seal.sizes == {"items": 5, "evicted": 1, "evicted_crowded": 6, "unmatched": 1, "marks": 2, "groups": 3}


def test_the_pages_load(redis_url, name):
    points = restore_points()
    checkpoint = latest([point.seals for point in points], 2, [0, 1])
    pages = pages_of(checkpoint)
    tables = {table.decode() for _, page in pages for table in msgpack.unpackb(page, raw=True)}
    assert tables == {"items", "evicted", "evicted_crowded", "unmatched", "marks", "groups"}

    with closing(Link(redis_url)) as link:
        pool = RedisPool(link, name, RULES, create=False)
        load = Load(pool.stored, "load", checkpoint, [0, 1])
        run(load.clear(T0))
        run(load.add(pages, T0))
        run(load.finish({one.shard: RestorePoint(one.horizon, one.cursors, tuple(one.seals)) for one in points}, T0))
        assert pool.position(create=True, load_id=load.id)

        survey = pool.survey()
        pool.cursors = survey.cursors
        assert (survey.cursors, survey.backfills) == ({RECALLS: 26, OUTCOMES: 1, JOURNAL: 2}, {RECALLS: (3, 9)})
        assert survey.sizes == {"must": 1, "regular": 6, "crowded": 2}
        assert survey.memories == {"evicted": 10, "groups": 6, "unmatched": 2}
        assert (survey.marks, survey.backlogs, survey.oldest_must_review_at) == (3, {"q": 2}, T0)
        assert (survey.counts["recalled"], survey.counts["dispatched"]) == (23, 2)
        assert pool.top_ids() == ["urgent", "é 1", "viral", "late-3", "late-2", "late-1", "late-0", "8", "7"]
        merged = pool.top(2)[1]
        assert (merged.score, merged.first_recalled_at, merged.payload) == (51, T0 - 9, b'{"url":"u"}')
        pool.publish()

        # Marks still refuse, tallies still merge, and what was evicted still comes back.
        pool.admit([recall("deleted", at=T0 + 1), recall("unknown", at=T0 - 1), recall("sent")])
        assert sorted(drop.reason for drop in pool.drops()) == ["duplicate", "withdrawn", "withdrawn"]
        pool.admit([update("é 1", reporters=["a", "c", "d"]), update(11, boost=100)])
        assert pool.top_ids(3) == ["urgent", "11", "é 1"]
        assert pool.top(3)[2].labels == {"risk": 50, "reporters": 4, "boost": 1}
