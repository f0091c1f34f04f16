"""Runs a command in the test's own process, which spares each call a start of Python."""

import json
import sys
from typing import NamedTuple

import pytest

from pool_stream.cli.app import main


class Said(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(monkeypatch, capsys, arguments, status):
    """With a status of None, any will do."""
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["pool-stream", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        main()
    said = Said(ended.value.code, *capsys.readouterr())
    assert status in (None, said.status), said
    return said
