"""The private cache of what serving fetches or builds."""

import logging
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from shortlist_core.errors import SetupError
from shortlist_core.format.atomic import staged
from shortlist_core.system.cache import cache_folder

logger = logging.getLogger(__name__)


class Wheel(NamedTuple):
    project: str
    version: str
    sha256: str


def cached(name: str, title: str, make: Callable[[Path], None]) -> Path:
    """The folder that `make` writes. Once it is there, this needs no network and no write access."""
    folder = (cache := cache_folder()) / name
    try:
        if not folder.is_dir():
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(cache / f"{name}.lock"):
                if not folder.is_dir():
                    logger.warning("Setting up %s in %s (once)", title, cache)
                    make(folder)
    except OSError as error:
        raise SetupError(
            f"cannot set up {title} in {cache}: {error.strerror}; set SHORTLIST_CACHE elsewhere"
        ) from error
    return folder


def installed(wheel: Wheel) -> Path:
    """The folder that holds `wheel`."""
    name = f"{wheel.project}-{wheel.version}-{wheel.sha256[:8]}"
    return cached(name, f"{wheel.project} {wheel.version}", partial(_install, wheel))


def _install(wheel: Wheel, folder: Path) -> None:
    with staged(folder) as target:
        requirements = target.with_name("requirements.txt")
        requirements.write_text(f"{wheel.project}=={wheel.version} --hash=sha256:{wheel.sha256}\n")
        command = [*_pip(), "install", "--quiet", "--no-input", "--no-user", "--no-deps", "--require-hashes"]
        command += ["--only-binary=:all:", f"--target={target}", f"--requirement={requirements}"]
        pip = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if pip.returncode:
            lines = pip.stderr.strip().splitlines() or [f"exit code {pip.returncode}"]
            cause = next((line for line in reversed(lines) if line.startswith("ERROR")), lines[-1])
            raise SetupError(
                f"pip could not fetch {wheel.project} {wheel.version} ({cause}); "
                "on an offline host, run `shortlist serve --setup-only` while it has a network"
            )


def _pip() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    # Environments made by uv have no pip, but the copy that Python bundles runs from its wheel.
    for folder in (sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{sysconfig.get_path('stdlib')}/ensurepip"):
        if folder and (bundled := next(Path(folder).rglob("pip-*.whl"), None)):
            return [sys.executable, str(bundled / "pip")]
    raise SetupError("setting up Triton needs pip; install it into this environment")
