"""How evenly a pool of 8 shards loads a Redis Cluster of three nodes.

One worker takes in the intake benchmark's first workload, while it dispatches 1,000 items a second that are answered
at once. Each node's CPU and commands, those within scripts included, are set against a third of the total. Three
shards of eight are 1.125 times that.
"""

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment, sending
from benchmarks.harness.program import Program
from benchmarks.harness.servers import cpu_s
from benchmarks.workloads import WORKLOADS
from tests.support.servers import RedisClusterServers

METERS = {"CPU": cpu_s, "commands": lambda node: node.info("stats")["total_commands_processed"]}


def measure(program, servers):
    workload = WORKLOADS["full"].scaled(program.options.scale)
    pools, recalls = {"video": sending(1000, **workload.rules, shards=8)}, iter(workload.values)
    with RedisClusterServers(flavor=program.options.redis) as cluster:
        servers = servers.with_redis(cluster.url, *(node.url for node in cluster.nodes))
        with Deployment(servers, pools) as stage, stage.reviewers(answer=True):
            stage.start_warm(recalls)
            before = {name: list(map(meter, servers.nodes)) for name, meter in METERS.items()}
            usage = stage.take_in(recalls)
            for name, meter in METERS.items():
                work = [meter(node) - earlier for node, earlier in zip(servers.nodes, before[name], strict=True)]
                for number, done in enumerate(work, 1):
                    what = f"node {number}: {name} against a fair share"
                    program.figure(what, done * len(work) / sum(work), "x", "at most", 1.5)
            require(stage.counts()["recalled"] == workload.count, "the worker did not take every recall")
    program.figure("recalls a second", workload.count / usage.wall_s)
    program.figure("CPU a recall in all nodes", 1e6 * usage.redis_s / workload.count, "µs")


if __name__ == "__main__":
    Program("cluster", __doc__, own_redis=True).run(measure)
