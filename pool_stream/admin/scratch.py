"""A temporary SQLite file for a command that reads whole topics, so that its memory does not grow with them."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pool_stream.domain.errors import PoolStreamError

_SETTINGS = """
PRAGMA temp_store = FILE;
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -32000;
"""


@contextmanager
def scratch_database(command: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect("")) as db:  # with no name, the file is gone however the process ends
            db.executescript(_SETTINGS)
            yield db
    except sqlite3.OperationalError as error:
        raise PoolStreamError(
            f"{command}'s scratch file in {tempfile.gettempdir()} failed: {error}. "
            "Set TMPDIR to a folder with more room, or read less with --from."
        ) from None
