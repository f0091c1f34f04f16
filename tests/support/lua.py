"""Writes the Lua scripts, as Redis gets them, into a folder for luacheck."""

import sys
from pathlib import Path

from pool_stream.store import scripts

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for script in scripts.ALL:
        (folder / f"{script.name}.lua").write_text(script.source)
