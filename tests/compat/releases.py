"""The releases that today's code must get along with, each built from git history and cached outside git."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from tests.compat.scripts.kinds import MODELS

RELEASES = {
    "6939b158e5387ab1dd60129849e238c2e69313f9": 1,
    "b1f60e9e693fd9159bc67524eef5af2ea932b293": 2,
}
"""The commit of each release, and the model format that it writes."""

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(__file__).with_name("scripts")


@dataclass(frozen=True)
class Release:
    folder: Path
    format: int

    @property
    def code(self):
        return self.folder / "code"

    @property
    def kinds(self):
        return MODELS[self.format]

    def run(self, script, *arguments):
        """PYTHONPATH puts the release before the editable install, on the same dependencies."""
        environment = os.environ | {"PYTHONPATH": str(self.code)}
        _run(sys.executable, SCRIPTS / script, self.code, *arguments, env=environment)

    def copy(self, stored, parent):
        """Tests get stored folders only through this, so that none can change the cache."""
        return Path(shutil.copytree(self.folder / "stored" / stored, parent / Path(stored).name))

    def record(self, name):
        """What `scripts/write.py` noted, in built-in types."""
        return pickle.loads((self.folder / "stored" / f"{name}.record").read_bytes())

    def ask(self, questions):
        """`scripts/ask.py`'s answers to each question, from one process of the release."""
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "exchange")).write_bytes(pickle.dumps(questions))
            self.run("ask.py", file)
            return pickle.loads(file.read_bytes())


def for_each(names, cases):
    """Runs a test with each release, and each of `cases(format)` as the arguments `names`."""
    every = [(commit, *case) for commit, format in RELEASES.items() for case in cases(format)]
    ids = ["-".join([commit[:7], *case]) for commit, *case in every]
    return pytest.mark.parametrize(["release", *names], every, ids=ids, indirect=["release"], scope="session")


def built(commit):
    """The cached release. Its folder gets its name only once it is whole."""
    cache = _cache_folder()
    folder = cache / f"{commit[:12]}-{_recipe_hash()}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            _skip_without(commit)
            for abandoned in cache.glob(f"{folder.name}.partial-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=f"{folder.name}.partial-", dir=cache) as scratch:
                stage = Release(Path(scratch, "release"), RELEASES[commit])
                _install(commit, Path(scratch), stage.code)
                stage.run("write.py", stage.folder / "stored", str(stage.format))
                stage.folder.rename(folder)
    return Release(folder, RELEASES[commit])


def _cache_folder():
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shortlist")
    cache = Path(os.environ.get("SHORTLIST_CACHE") or default).expanduser().resolve()
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since code runs from it
    return cache / "compat"


def _recipe_hash():
    files = [Path(__file__), *sorted(SCRIPTS.glob("*.py")), ROOT / "requirements.lock"]
    parts = [sys.implementation.cache_tag.encode(), *map(Path.read_bytes, files)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def _skip_without(commit):
    look = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    if not shutil.which("git") or subprocess.run(look, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"git history lacks release {commit[:12]}; use a full clone, or `git fetch --unshallow`")


def _install(commit, scratch, target):
    pip = [sys.executable, "-m", "pip", "--quiet", "--no-input"]
    source = scratch / "source.tar.gz"
    _run("git", "archive", "--prefix=source/", f"--output={source}", commit, cwd=ROOT)
    _run(*pip, "wheel", "--no-deps", f"--wheel-dir={scratch}", source)
    (wheel,) = scratch.glob("*.whl")
    _run(*pip, "install", "--no-deps", "--no-index", "--no-user", f"--target={target}", wheel)


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}"
