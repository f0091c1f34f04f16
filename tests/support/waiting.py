"""Tests wait for conditions, never for a length of time."""

import time

POLL_S = 0.05


def wait_for(condition, what, timeout=60):
    """Return the first truthy value of `condition()`, or fail, naming `what` was awaited."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout} s of waiting for {what}; last seen: {value!r}")
        time.sleep(POLL_S)
    return value
