"""Samples a running process with py-spy, which slows it far less than cProfile would."""

import shutil
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager

from benchmarks.harness.checks import require
from benchmarks.harness.processes import PEERS_BIN

SHOWN = 25


@contextmanager
def profiled(pid, path):
    """Leaves folded stacks in `path`, which speedscope opens, and prints the busiest lines and functions."""
    py_spy = shutil.which("py-spy", path=PEERS_BIN) or shutil.which("py-spy")
    require(py_spy, "--profile needs py-spy; `make bench` installs it")
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["--pid", str(pid), "--rate", "250", "--nonblocking", "--format", "raw", "--output", path]
    with subprocess.Popen([py_spy, "record", *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as spy:
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            said = spy.communicate()[0].decode()
    require(spy.returncode == 0, f"py-spy failed: {said}")
    _summarise(path.read_text().splitlines())


def _summarise(folded):
    own, inclusive = Counter(), Counter()
    for line in folded:
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        inclusive.update(dict.fromkeys({frame.rpartition(":")[0] + ")" for frame in frames}, int(count)))
    for title, counts, shown in (("Lines", own, SHOWN), ("Functions, with their callees", inclusive, 2 * SHOWN)):
        print(f"{title} ({own.total()} samples)")
        for frame, count in counts.most_common(shown):
            print(f"{count / own.total():7.1%}  {frame}")
