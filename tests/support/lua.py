"""The commands that the Lua scripts use. Run, it writes the scripts as Redis gets them into a folder for luacheck."""

import re
import sys
from pathlib import Path

from pool_stream.store import scripts

SCRIPT_COMMANDS = sorted(
    {name for script in scripts.ALL for name in re.findall(r"(?:redis\.call|call_over)\('([A-Z]+)'", script.source)}
)

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for script in scripts.ALL:
        (folder / f"{script.name}.lua").write_text(script.source)
