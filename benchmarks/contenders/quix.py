"""Quix Streams, with the batched consumer's Redis commands in a BatchingSink."""

from quixstreams import Application
from quixstreams.sinks import BatchingSink

from benchmarks.contenders.batched import Pools
from benchmarks.contenders.common import FETCH, WAIT_S, Task


class PoolSink(BatchingSink):
    def __init__(self, task):
        super().__init__()
        self._task, self._pools = task, Pools(task)

    def write(self, batch):
        for chunk in batch.iter_chunks(self._task.batch):
            self._pools.take([item.value for item in chunk])
        self._task.report(batch.size)


if __name__ == "__main__":
    task = Task.given()
    app = Application(
        broker_address=task.bootstrap,
        consumer_group=task.name,
        auto_offset_reset="earliest",
        commit_every=max(10_000, task.batch),  # a checkpoint waits for the broker, so it covers several batches
        commit_interval=0.25,
        consumer_poll_timeout=WAIT_S,
        consumer_extra_config=FETCH,
        loglevel="WARNING",
    )
    # As bytes, so that the sink stores each body without encoding it again.
    app.dataframe(app.topic(task.topic, value_deserializer="bytes")).sink(PoolSink(task))
    app.run()
