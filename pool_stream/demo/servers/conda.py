"""Programs from conda-forge, installed without root or a conda set-up."""

import shutil
import sys
from pathlib import Path

from pool_stream.demo.servers.cache import Fetch, Progress, cache_folder, cached

RATTLER = "py-rattler~=0.30.0"


def conda_prefix(name: str, specs: list[str], *, what: str, mend: str, progress: Progress) -> Path:
    def fill(fetch: Fetch) -> None:
        if micromamba := shutil.which("micromamba"):
            options = ["--yes", "--override-channels", "--channel", "conda-forge"]
            env = {"MAMBA_ROOT_PREFIX": str(cache_folder() / "micromamba")}
            fetch.run(micromamba, "create", "--prefix", fetch.folder, *options, *specs, env=env)
        else:
            env = {"PYTHONPATH": str(_rattler(mend, progress)), "RATTLER_CACHE_DIR": str(cache_folder() / "rattler")}
            script = Path(__file__).with_name("rattler_install.py")
            fetch.run(sys.executable, "-P", script, fetch.folder, *specs, env=env)

    return cached(name, fill, what=what, mend=mend, progress=progress)


def _rattler(mend: str, progress: Progress) -> Path:
    """py-rattler is too large for every install to carry, so it lives in the cache, apart from the user's packages."""

    def fill(fetch: Fetch) -> None:
        uv = shutil.which("uv")  # The environments that uv makes have no pip.
        install = [uv, "pip", "install", "--python", sys.executable] if uv else [sys.executable, "-m", "pip", "install"]
        fetch.run(*install, "--only-binary", ":all:", "--target", fetch.folder, RATTLER)

    name = f"py-rattler-{sys.implementation.cache_tag}"
    return cached(name, fill, what="the installer py-rattler", mend=mend, progress=progress)
