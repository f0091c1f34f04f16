"""`--help` is quick because it loads nothing heavy, and the manual has every command and option."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from pool_stream.cli.app import COMMANDS, app

HEAVY = {"confluent_kafka", "jinja2", "msgspec", "prometheus_client", "pydantic", "pygal", "redis", "rich", "ruamel"}
MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"
ELSEWHERE = {"send": "files.md", "score": "files.md", "simulate": "simulation.md", "verify": "verify.md"}
ELSEWHERE |= dict.fromkeys(("report", "tune"), "learning.md")


def test_help_lists_every_command_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pool_stream", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_covers(name):
    (row,) = (line for line in MANUAL.read_text().splitlines() if re.match(rf"\| \[`{name}\b", line))
    if name in ELSEWHERE:
        assert f"]({ELSEWHERE[name]}" in row
        return
    parameters = typer.main.get_command(app).commands[name].params
    options = {option for one in parameters for option in one.secondary_opts or one.opts if option.startswith("-")}
    assert all(option in row for option in options - {"-c", "--config", "--json"})
