"""A hand-written consumer: variadic MGET, ZADD, HSET, ZPOPMIN and HDEL, in at most four round trips a batch."""

from collections import Counter, defaultdict

import orjson
import redis

from benchmarks.contenders.common import Task
from benchmarks.contenders.reading import POOL, READERS, video_score, view_counts


class Pools:
    def __init__(self, task):
        self._task = task
        self._redis = redis.Redis.from_url(task.redis_url, protocol=2)
        self._sizes = Counter()  # it is the only writer, so it need not ask

    def take(self, values):
        if self._task.shape == "views":
            self._update(view_counts(values))
        elif recalls := READERS[self._task.shape](values):
            self._admit(recalls)

    def _admit(self, recalls):
        name = self._task.name
        seen = self._redis.mget([f"{name}:seen:{pool_id}:{item_id}" for pool_id, item_id, _, _ in recalls])
        scores, items = defaultdict(dict), defaultdict(dict)
        for (pool_id, item_id, score, body), was_sent in zip(recalls, seen, strict=True):
            if not was_sent:
                scores[pool_id][item_id] = score
                items[pool_id][item_id] = body
        self._store(scores, items)
        self._evict([pool_id for pool_id in scores if self._sizes[pool_id] > self._task.capacity])

    def _update(self, counts):
        bodies = self._redis.hmget(f"{self._task.name}:items:{POOL}", list(counts))
        scores, items = {}, {}
        for (item_id, views), body in zip(counts.items(), bodies, strict=True):
            if body:
                recall = orjson.loads(body)
                recall["labels"]["views"] = views
                scores[item_id] = video_score(recall["labels"])
                items[item_id] = orjson.dumps(recall)
        if scores:
            self._store({POOL: scores}, {POOL: items})

    def _store(self, scores, items):
        name = self._task.name
        writes = self._redis.pipeline(transaction=False)
        for pool_id in scores:
            writes.zadd(f"{name}:order:{pool_id}", scores[pool_id])
            writes.hset(f"{name}:items:{pool_id}", mapping=items[pool_id])
        self._sizes.update(dict(zip(scores, writes.execute()[::2], strict=True)))

    def _evict(self, pool_ids):
        name, capacity = self._task.name, self._task.capacity
        calls = self._redis.pipeline(transaction=False)
        for pool_id in pool_ids:
            calls.zpopmin(f"{name}:order:{pool_id}", self._sizes[pool_id] - capacity)
            self._sizes[pool_id] = capacity
        for pool_id, popped in zip(pool_ids, calls.execute(), strict=True):
            calls.hdel(f"{name}:items:{pool_id}", *[item_id for item_id, _ in popped])
        calls.execute()


if __name__ == "__main__":
    task = Task.given()
    pools = Pools(task)
    for values in task.batches():
        pools.take(values)
