"""A figure counts only if the work behind it was done."""

import time


class Failed(Exception):
    pass


def require(condition, problem):
    if not condition:
        raise Failed(problem)


def wait_for(condition, what, timeout_s=120, poll_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        require(time.monotonic() < deadline, f"gave up after {timeout_s:.0f} s of waiting for {what}")
        time.sleep(poll_s)
    return value
