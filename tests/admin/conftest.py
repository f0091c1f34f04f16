import socket

import pytest

from tests.support.commands import run_command


@pytest.fixture
def cli(deployment, capsys, monkeypatch):
    def run(command, *rest, status=0, path=None):
        return run_command(monkeypatch, capsys, [command, "-c", path or deployment.path, *rest], status)

    return run


@pytest.fixture
def nowhere():
    """A loopback address that is held, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
