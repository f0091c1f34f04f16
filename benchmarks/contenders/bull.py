"""BullMQ: `addBulk` with priorities, one queue a pool. It has no capacity, and ignores an id that it holds."""

import asyncio
from collections import defaultdict

import orjson
from bullmq import Queue
from redis.asyncio import Redis

from benchmarks.contenders.common import Task
from benchmarks.contenders.reading import video_score

LAST_PRIORITY = 2**21 - 1  # 1 is first


async def main(task):
    options = {"connection": Redis.from_url(task.redis_url, decode_responses=True), "prefix": task.name}
    queues = {pool_id: Queue(pool_id, options) for pool_id in task.pools}
    for values in task.batches():
        jobs = defaultdict(list)
        for recall in map(orjson.loads, values):
            priority = max(1, LAST_PRIORITY - int(1000 * video_score(recall["labels"])))
            job_options = {"jobId": f"item-{recall['item_id']}", "priority": priority}
            jobs[recall["pool_id"]].append({"name": "review", "data": recall, "opts": job_options})
        for pool_id, of_pool in jobs.items():
            await queues[pool_id].addBulk(of_pool)


if __name__ == "__main__":
    asyncio.run(main(Task.given()))
