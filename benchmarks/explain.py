"""How long `pool-stream explain` takes over many recalls: `python -m benchmarks.explain [--recalls N]`.

A real worker takes them into a pool of 100,000, so the drops topic is searched too. Every record has JSON escapes and
a short id of digits, which is the hardest case for the search on bytes.
"""

import argparse
import json
import os

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment
from benchmarks.harness.processes import measure_command
from benchmarks.harness.servers import start_servers

RULES = {"labels": {"risk": 0}, "score": "risk", "paused": True}
RECALL = (
    rb'{"pool_id":"video","item_id":%d,"labels":{"risk":%d,"views":1234,"reports":2},'
    rb'"payload":{"url":"https:\/\/videos.example\/%d","title":"caf\u00e9"}}'
)


def measure(deployment, item_id, fate, recalls):
    answer, cost = measure_command("explain", "video", item_id, "-c", deployment.config.path)
    searched = {topic["topic"]: topic["records"] for topic in answer["searched"]}
    require((answer["fate"], searched[deployment.recalls]) == (fate, recalls), f"a wrong answer: {answer}")
    return {"fate": fate, **cost, "load": round(os.getloadavg()[0], 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recalls", type=int, default=1_000_000)
    parser.add_argument("--existing-servers", action="store_true", help="Use the servers that the tests are told of.")
    options = parser.parse_args()
    count = options.recalls
    rules = RULES | {"capacity": count // 10}
    with start_servers(existing=options.existing_servers) as servers, Deployment(servers, {"video": rules}) as deployed:
        deployed.send(RECALL % (number, count - number, number) for number in range(count))
        deployed.start()
        deployed.wait_until_running()
        deployed.finish()
        for item_id, fate in (("7", "waiting"), (str(count // 2), "evicted"), ("unheard-of", "never_seen")):
            print(json.dumps(measure(deployed, item_id, fate, count)), flush=True)


if __name__ == "__main__":
    main()
