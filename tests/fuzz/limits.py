"""Hostile and large inputs in a process capped at 512 MB.

`python -m tests.fuzz.limits` prints the CPU time of each refusal, how time grows with size, and the cost of a recall.
With `refusals` it does only the first.
"""

import gzip
import json
import resource
import sys
import time

from pool_stream.config.loader import parse
from pool_stream.domain.errors import Refusal, UsageError
from pool_stream.domain.formula.compiler import FormulaError, compile_scorer
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.messages import LooseMessage
from pool_stream.domain.records.sources import Source
from pool_stream.files.reader import read_records
from tests.fuzz.targets import LABELS, NOW, POOLS, piped
from tests.support.decoding import recall_decoder

MEMORY_BYTES = 512 * 2**20
BATCH = 1000
IDS = b'{"pool_id":"v","item_id":"a",'
decode = recall_decoder(Source("recalls"))
# Gzip members may be joined, so this unpacks to 1 GB without a line break.
ENDLESS = gzip.compress(b"x" * 10**6, mtime=0) * 1000


def formula(text, **labels):
    return lambda: compile_scorer(LABELS, text)(labels)


def record(value):
    return lambda: POOLS["v"].scorer(decode(value, NOW).labels)


def configuration(text):
    return lambda: parse(text, environment={"BIG": "x" * 100_000})


def file(content):
    def read():
        with piped(content, 10**9):
            for row in read_records("-", "recalls", "v", POOLS):
                if row.problem:
                    raise row.problem
                decode(row.value, NOW)

    return read


def alias_bomb(level):
    return "x-0: &a0 {k: 1}\n" + "".join(f"x-{n + 1}: &a{n + 1} {level([f'*a{n}'] * 9)}\n" for n in range(15))


# What is tried, and words that its refusal must hold.
HOSTILE = {
    "formula: a tower of powers": (formula("9**9**9**9"), "too large"),
    "formula: repeated text": (formula("len('a' * views)", views=10**12), "number is needed"),
    "formula: a product of huge integers": (formula("*".join(["views"] * 190), views=10**4000), "too large"),
    "formula: rounding to a huge power": (formula("1 / round(views, -10**9)", views=5), "division by zero"),
    "formula: length": (formula("1+" * 10**6 + "1"), "limit"),
    "formula: depth": (formula("1+" * 4999 + "1"), "nested"),
    "formula: signs": (formula("-" * 9999 + "1"), "nested"),
    "record: size": (record(IDS + b'"payload":"' + b"x" * 10**7 + b'"}'), "limit"),
    "record: nesting": (record(IDS + b'"payload":' + b"[" * 250_000 + b"]" * 250_000 + b"}"), "nested"),
    "record: id": (record(b'{"pool_id":"v","item_id":' + b"9" * 500_000 + b"}"), "too large"),
    "record: labels": (
        record(IDS + b'"labels":' + json.dumps(dict.fromkeys(range(30_000), 0)).encode() + b"}"),
        "limit",
    ),
    "record: list": (record(IDS + b'"labels":{"tags":[' + b"{}," * 170_000 + b"0]}}"), "members"),
    "record: digits in a label": (record(IDS + b'"labels":{"risk":"' + b"1" * 500_000 + b'x"}}'), "must be a number"),
    "configuration: size": (configuration("#" * 10**7), "bytes"),
    "configuration: nesting": (configuration("[" * 200_000), "nested"),
    "configuration: values": (configuration("x-a:\n" + "- 1\n" * 60_000), "values"),
    "configuration: aliases": (configuration(alias_bomb(lambda names: f"[{','.join(names)}]")), "aliases"),
    "configuration: merges": (
        configuration(alias_bomb(lambda names: f"{{<<: [{','.join(names)}], j: [{','.join(names)}]}}")),
        "aliases",
    ),
    "configuration: a long text many times": (configuration(f"a: &a {'x' * 10**5}\nb: [{'*a,' * 9999}]"), "aliases"),
    "configuration: variables": (configuration("name: " + "${BIG}" * 20_000), "variables"),
    "file: an endless header": (file(ENDLESS), "longer than"),
    "file: an endless row": (file(gzip.compress(b"item_id\n") + ENDLESS), "longer than"),
    "file: an endless JSON line": (file(gzip.compress(b'{"a":"') + ENDLESS), "longer than"),
    "file: an endless string in an array": (file(gzip.compress(b'[{"a":"') + ENDLESS), "longer than"),
    "file: an unclosed quote": (file(b'item_id\n"' + b"a,b,c,d,e\n" * 10**6), "longer than"),
    "file: columns": (file(b"item_id" + b",a" * 500_000 + b"\n"), "columns"),
    "file: cells": (file(b"item_id\n" + b"," * 2_000_000 + b"x\n"), "cells"),
    "file: nesting": (file(b'[{"a":' + b"[" * 10**6), "nested"),
}

SIZED = {
    "record, payload members": lambda n: record(IDS + b'"payload":[' + b'{"a":[1]},' * 5 * n + b"0]}"),
    "formula, terms": lambda n: formula("max(0," + ",".join(["+".join(["risk*2"] * 10)] * (n // 100)) + ")"),
    "configuration, pools": lambda n: configuration(
        "pools:\n" + "".join(f"  p{i}:\n    score: 1\n    queues: {{q: }}\n" for i in range(n // 20))
    ),
    "CSV, rows": lambda n: file(b"item_id,risk,recalled_at\n" + b"7301,0.5,2026-12-25T10:00:00Z\n" * 3 * n),
    "JSON Lines, rows": lambda n: file((IDS + b'"labels":{"risk":0.5}}\n') * 10 * n),
    "JSON array, rows": lambda n: file(b"[" + (IDS + b'"labels":{"risk":0.5}},') * 5 * n + b"]"),
}


def cpu_seconds(work, times=1):
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def refusals():
    for name, (work, words) in HOSTILE.items():
        start = time.process_time()
        try:
            work()
        except (Refusal, UsageError, FormulaError) as error:
            assert words in str(error), f"{name}: {error}"
        else:
            raise AssertionError(f"{name}: accepted")
        print(f"{time.process_time() - start:6.3f} s  refused  {name}")


def growth():
    for name, make in SIZED.items():
        small, large = (min(cpu_seconds(work) for _ in range(3)) for work in (make(1000), make(10_000)))
        print(f"{large / small:6.1f} times the time for 10 times the {name} ({large:.3f} s)")


def hot_path():
    value = (
        b'{"pool_id":"video","item_id":"7301234567890123456","labels":{"risk":0.9,"views":1234,"reports":2},'
        b'"recalled_at":"2026-12-25T10:00:00.123Z","payload":{"url":"https://example.com/v/7301234567890123456"}}'
    )
    labels = decode(value, NOW).labels
    scorer = compile_scorer(dict.fromkeys(labels, 0), "risk * log10(10 + views) + 0.5 * reports", "reports > 5")
    decoder, batch = TopicDecoder("recalls", [Source("recalls")]), [LooseMessage(value, NOW)] * BATCH
    works = {"decode": lambda: decoder.decode(batch), "score": lambda: [scorer(labels) for _ in batch]}
    for name, work in works.items():
        seconds = min(cpu_seconds(work, 10) for _ in range(20)) / BATCH
        print(f"{seconds * 1e6:6.2f} microseconds to {name} a recall, in batches of {BATCH:,}")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    refusals()
    if sys.argv[1:] != ["refusals"]:
        growth()
        hot_path()
