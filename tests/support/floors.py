"""Prints constraints that hold each dependency, and the extras for users, to its lowest declared version."""

import re
import sys
import tomllib
from pathlib import Path

REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)(\[[\w,-]+\])?>=(?P<floor>[\w.]+)")


def main():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [one for extra in ("avro", "msk", "protobuf", "tune") for one in project["optional-dependencies"][extra]]
    for requirement in project["dependencies"] + extras:
        found = REQUIREMENT.match(requirement)
        if not found:
            sys.exit(f"error: {requirement} in pyproject.toml has no lowest version; write it as NAME>=VERSION")
        print(f"{found['name']}=={found['floor']}")


if __name__ == "__main__":
    main()
