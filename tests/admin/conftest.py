"""The commands run in the test's own process here, which spares each call a start of Python."""

import json
import socket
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


@pytest.fixture
def cli(deployment, capsys, monkeypatch):
    def run(*arguments, status=0, path=None):
        capsys.readouterr()
        command, *rest = map(str, arguments)
        monkeypatch.setattr(sys, "argv", ["pool-stream", command, "-c", str(path or deployment.path), *rest])
        with pytest.raises(SystemExit) as ended:
            main()
        said = Said(ended.value.code, *capsys.readouterr())
        assert status in (None, said.status), said
        return said

    return run


@pytest.fixture
def nowhere():
    """A loopback address that is held, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
