"""`pool-stream demo`, as a new user runs it."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from pool_stream.demo.tally import FATES, count_topics
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from tests.support.deployment import now_ms, pool, recall
from tests.support.waiting import wait_for

DEMO = [sys.executable, "-m", "pool_stream", "demo"]


def test_it_dispatches_and_after_ctrl_c_sums_up_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    log = tmp_path / "demo.log"
    with log.open("wb") as output:
        options = {"stdout": output, "stderr": output, "cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}}
        demo = subprocess.Popen([*DEMO, "--duration", "10m"], **options)
    try:
        flowing = r"evicted [1-9].* dispatched [1-9].* spam let through [1-9]"
        wait_for(lambda: re.search(flowing, log.read_text()) or demo.poll() is not None, "dispatches", 180)
        assert demo.poll() is None, log.read_text()
        address = "127.0.0.1", int(re.search(r"Status page: http://127.0.0.1:(\d+)/", log.read_text())[1])
        with closing(HTTPConnection(*address)) as page:
            page.request("GET", "/")
            assert page.getresponse().status == 200
        demo.send_signal(signal.SIGINT)
        assert demo.wait(120) == 0, log.read_text()
    finally:
        demo.kill()

    summary = log.read_text().partition("Counted from the topics")[2].replace(",", "")
    fates = {fate: int(count) for fate, count in re.findall(rf"^({'|'.join(FATES)}) +(\d+)", summary, re.MULTILINE)}
    assert sum(fates.values()) == int(re.search(r"of (\d+) items", summary)[1])
    assert fates["dispatched"] and fates["evicted"]
    posted, let_through = map(int, re.search(r"spammer +posted (\d+) videos of which (\d+) ", summary).groups())
    assert let_through <= 40 < posted
    totals, unflagged = map(int, re.search(r"view counter +sent (\d+) totals (\d+) of them", summary).groups())
    assert totals > unflagged > totals / 2
    assert " 0 of those videos entered the pool" in summary
    assert all(
        re.search(rf"^{source} +\w+ [1-9]", summary, re.M) for source in ("classifier", "user reports", "deletions")
    )
    assert "Dispatched twice: 0. Unaccounted for: 0." in summary
    reviews, found = map(int, re.search(r"(\d+)\s+reviews\s+found\s+(\d+)\s+violations", summary).groups())
    assert 0 < found < reviews <= fates["dispatched"]
    assert 0 < int(re.search(r"violations were missed: (\d+)", summary)[1]) < fates["evicted"]
    assert list(scratch.iterdir()) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_the_summary_notices_broken_promises(deployment):
    deployment.configure({"video": pool()}).send(map(recall, ["twice", "vanished"]))
    run(upkeep.position(deployment.stored(), Positioning(create=True), now_ms()))
    deployment.send([{"item_id": "twice", "queue_id": "q", "score": 1}] * 2, f"{deployment.name}.video.q")
    tally = count_topics(deployment.cluster, deployment.stored(), violating=set())
    assert (tally.items, tally.dispatched_twice, tally.vanished) == (2, 1, 1)


@pytest.mark.parametrize("duration", ["soon", "0", "2h"])
def test_a_bad_duration_is_a_usage_error(duration):
    done = subprocess.run([*DEMO, "--duration", duration], capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("error: --duration")) == (2, True)
