"""Reads and parses JSON, and nothing else: the ceiling for a Python consumer."""

import orjson

from benchmarks.contenders.common import Task

if __name__ == "__main__":
    for values in Task.given().batches():
        for value in values:
            orjson.loads(value)
