"""A script for a process that has py-rattler on its path: `rattler_install.py PREFIX SPEC...`."""

import asyncio
import importlib
import sys


async def install(prefix: str, *specs: str) -> None:
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
