"""In a process of its own, as the collector's settings are the whole interpreter's."""

import subprocess
import sys

from tests.support.manual import ROOT

PROGRAM = """
import sys, weakref
import redis
from pool_stream.worker.garbage import collect_seldom
from tests.support.waiting import wait_for

collect_seldom(period_s=0.1)
with redis.Redis.from_url(sys.argv[1]) as client:
    client.ping()
    parser = weakref.ref(client.connection_pool.get_connection()._parser)
del client
wait_for(lambda: parser() is None, "the connection's buffer to be freed", timeout=20)
"""


def test_a_closed_redis_connection_is_freed_in_a_process_that_makes_few_objects(redis_url):
    done = subprocess.run([sys.executable, "-c", PROGRAM, redis_url], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
