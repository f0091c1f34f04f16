"""A short, seeded run of what `make fuzz` checks at length."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import SEEDS, TARGETS, WORDS

insertions = st.sampled_from(WORDS.split()).map(str.encode) | st.binary(max_size=3)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), insertions), max_size=4)


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_input_is_read_or_refused(name, data):
    sample = data.draw(st.sampled_from(SEEDS[name]))
    for place, length, insertion in data.draw(edits):
        start = int(place * len(sample))
        sample = sample[:start] + insertion + sample[start + length :]
    TARGETS[name](sample)


def test_every_limit_refuses_in_a_process_with_little_memory():
    command = [sys.executable, "-m", "tests.fuzz.limits", "refusals"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0 and "refused" in result.stdout, result.stderr
