"""The slowest of a worker's calls to Redis. The slow log is in wall time, so other load on the machine shows in it."""

from pool_stream.store import scripts

LONGEST_MS = 50
_OF_THE_HARNESS = ("SLOWLOG", "EVAL")  # its reset of a long log, and its deletion of a pool


def show_slowest(program, node, phase):
    """Since the log was last reset, as this does too."""
    logged = [(entry["duration"] / 1000, _name_of(entry["command"])) for entry in node.slowlog_get(-1)]
    node.slowlog_reset()
    slow = [(ms, name) for ms, name in logged if name not in _OF_THE_HARNESS]
    slowest_ms, name = max(slow, default=(0, "none logged"))
    what = f"slowest Redis call: {phase} ({name}; {sum(ms > LONGEST_MS for ms, _ in slow)} over {LONGEST_MS} ms)"
    program.figure(what, slowest_ms, "ms", "at most", LONGEST_MS)


def _name_of(command):
    word, *arguments = command.split()
    return next((script.name for script in scripts.ALL if script.sha.encode() in arguments), word.decode())
