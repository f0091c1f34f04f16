"""Runs the command as a user does."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "pool_stream"]


def run(folder, *arguments, stdin="", **environment):
    environment = os.environ | {"POOL_STREAM_CONFIG": "pool-stream.yaml"} | environment
    result = subprocess.run(
        [*COMMAND, *arguments], cwd=folder, input=stdin, capture_output=True, encoding="utf-8", env=environment
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result
