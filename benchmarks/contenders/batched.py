"""A hand-written consumer: variadic MGET, ZADD, HSET, ZPOPMIN and HDEL, in at most four round trips a batch."""

from collections import Counter, defaultdict

import orjson
import redis

from benchmarks.contenders.common import SCORES, Task


class Pools:
    def __init__(self, task):
        self._task, self._score = task, SCORES[task.scoring]
        self._redis = redis.Redis.from_url(task.redis_url, protocol=2)
        self._sizes = Counter()  # it is the only writer, so it need not ask

    def admit(self, recalls, bodies):
        name, score = self._task.name, self._score
        seen = self._redis.mget([f"{name}:seen:{recall['pool_id']}:{recall['item_id']}" for recall in recalls])
        scores, items = defaultdict(dict), defaultdict(dict)
        for recall, body, was_sent in zip(recalls, bodies, seen, strict=True):
            if not was_sent:
                pool_id, item_id = recall["pool_id"], recall["item_id"]
                scores[pool_id][item_id] = score(recall["labels"])
                items[pool_id][item_id] = body
        writes = self._redis.pipeline(transaction=False)
        for pool_id in scores:
            writes.zadd(f"{name}:order:{pool_id}", scores[pool_id])
            writes.hset(f"{name}:items:{pool_id}", mapping=items[pool_id])
        self._sizes.update(dict(zip(scores, writes.execute()[::2], strict=True)))
        self._evict([pool_id for pool_id in scores if self._sizes[pool_id] > self._task.capacity])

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
        pools.admit(list(map(orjson.loads, values)), values)
