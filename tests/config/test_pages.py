"""The pages about input are run, and held to the code."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from pool_stream.config import settings
from pool_stream.config.loader import parse
from pool_stream.domain import limits
from pool_stream.domain.errors import Refusal
from pool_stream.domain.formula.compiler import compile_scorer
from pool_stream.domain.formula.functions import FUNCTIONS
from pool_stream.domain.records.outputs import ErrorCode
from schemas.generate import RECORDS
from tests.files.commands import run

POOLS = "pools: {video: {score: 1, queues: {main: {}}}}\n"


def page(name):
    return (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text(encoding="utf-8")


def found(pattern, text):
    matches = re.findall(pattern, text, re.MULTILINE)
    assert matches, f"nothing on the page matches {pattern}"
    return matches


def blocks(name, language):
    return found(rf"^```{language}\n((?s:.*?))^```", page(name))


@pytest.mark.parametrize("text", blocks("configuration", "yaml") + blocks("formulas", "yaml"), ids=len)
def test_configuration_examples_load(text):
    has_pools = re.search("^pools:", text, re.MULTILINE)
    assert parse(text if has_pools else text + POOLS, environment={"KAFKA_PASSWORD": "x"}).warnings == ()


def test_every_setting_is_described():
    ours = re.sub(r"### (The topics that it creates|Timeouts)\n(?s:.*?)\n#", "#", page("configuration"))  # not Kafka's
    described = {part for key in found(r"^\| `([a-z_.]+)` \|", ours) for part in key.split(".")}
    sections = [section for section in settings.Section.__subclasses__() if section.__module__ == settings.__name__]
    assert described == {name for section in sections for name in section.model_fields}


@pytest.mark.parametrize(
    ("heading", "section"),
    [("A pool", settings.PoolSettings), ("Pacing", settings.PacingSettings), ("A queue", settings.QueueSettings)],
)
def test_the_stated_defaults_are_the_defaults(heading, section):
    table = page("configuration").split(f"# {heading}\n")[1].split("\n#")[0]
    required = {"score": "1", "queues": {"q": {}}} if section is settings.PoolSettings else {}
    stated = dict(found(r"^\| `(\w+)` \| `([^`<]+)` \|", table))
    assert section.model_validate(required | stated).model_dump() == section.model_validate(required).model_dump()


def test_formula_examples_give_their_results():
    text, declared = page("formulas"), parse(blocks("formulas", "yaml")[0]).pools["video"].labels
    labels = json.loads(found(r"and the labels `(.*)`", text)[0])
    for formula, result in found(r"\| `([^`]+)` \| ([\d.]+) \|$", text):
        assert compile_scorer(declared, formula)(labels)[0] == pytest.approx(float(result)), formula
    for formula, sent, code, mend in found(r"^\| `(.+)` \| `(\{.*\})` \| `(\w+)` \| (?:`(.+)`)?", text):
        with pytest.raises(Refusal) as caught:
            compile_scorer(declared, formula)(json.loads(sent))
        assert caught.value.code == code
        compile_scorer(declared, mend or "0")({} if not mend else json.loads(sent))
    assert all(f"`{name}" in text for name in FUNCTIONS)


def test_record_examples_fit_their_types():
    for record_type, example in zip(RECORDS.values(), blocks("records", "json"), strict=True):
        assert record_type.model_validate_json(example).model_fields_set == json.loads(example).keys()
    assert tuple(found(r"^\| `(\w+)` \|", page("records").split("| Code |")[1])) == get_args(ErrorCode)


def test_the_file_example_prints_what_the_page_shows(tmp_path):
    (tmp_path / "flagged.csv").write_text(blocks("files", "csv")[0])
    command, _, output = blocks("files", "console")[0].partition("\n")
    run(tmp_path, "init")
    assert run(tmp_path, *command.split()[2:]).stdout == output


def test_every_limit_is_stated():
    stated = {
        name: float(value.replace(",", "")) for value, name in found(r"\| ([\d,.]+) \| `(\w+)` \|", page("limits"))
    }
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper() and name != "KIB"}
