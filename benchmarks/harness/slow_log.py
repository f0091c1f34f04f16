"""The slowest of a worker's calls to Redis. The slow log is in wall time, so other load on the machine shows in it."""

from pool_stream.store import scripts

LONGEST_MS = 50


def show_slowest(program, node, phase, without=()):
    """Since the log was last reset, as this does too. `without` names commands that only the benchmark sends."""
    logged = [(entry["duration"] / 1000, _name_of(entry["command"])) for entry in node.slowlog_get(-1)]
    node.slowlog_reset()
    slow = [(ms, name) for ms, name in logged if name not in ("SLOWLOG", *without)]  # the reset of a long log is slow
    slowest_ms, name = max(slow, default=(0, "none logged"))
    what = f"slowest Redis call: {phase} ({name}; {sum(ms > LONGEST_MS for ms, _ in slow)} over {LONGEST_MS} ms)"
    program.figure(what, slowest_ms, "ms", "at most", LONGEST_MS)


def _name_of(command):
    word, *arguments = command.split()
    return next((script.name for script in scripts.ALL if script.sha.encode() in arguments), word.decode())
