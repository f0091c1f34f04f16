"""Coverage-guided fuzzing of one parser: `python -m tests.fuzz TARGET SECONDS`. A failing input is saved in .fuzz/."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pool_stream"]):
    from tests.fuzz.targets import SEEDS, TARGETS, WORDS


def main(name, seconds, *more_flags):
    corpus = Path(".fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{index}").write_bytes(seed)
    words = corpus.with_name("words")
    words.write_text(
        "".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in WORDS.split())
    )
    flags = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=60", "-rss_limit_mb=512", "-print_final_stats=1"]
    atheris.Setup(
        [sys.argv[0], str(corpus), f"-dict={words}", f"-artifact_prefix={corpus}-", *flags, *more_flags], TARGETS[name]
    )
    atheris.Fuzz()


if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"usage: python -m tests.fuzz {'|'.join(TARGETS)} SECONDS [libFuzzer flags]")
main(*sys.argv[1:])
