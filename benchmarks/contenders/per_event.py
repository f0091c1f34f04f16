"""The loop that is written first: Redis calls for each event."""

import orjson
import redis

from benchmarks.contenders.common import Task
from benchmarks.contenders.reading import video_score

if __name__ == "__main__":
    task = Task.given()
    client = redis.Redis.from_url(task.redis_url, protocol=2, single_connection_client=True)
    for values in task.batches():
        for value in values:
            recall = orjson.loads(value)
            pool_id, item_id = recall["pool_id"], recall["item_id"]
            order, items = f"{task.name}:order:{pool_id}", f"{task.name}:items:{pool_id}"
            if client.exists(f"{task.name}:seen:{pool_id}:{item_id}"):
                continue
            client.hset(items, item_id, value)
            if client.zadd(order, {item_id: video_score(recall["labels"])}) and client.zcard(order) > task.capacity:
                client.hdel(items, client.zpopmin(order)[0][0])
