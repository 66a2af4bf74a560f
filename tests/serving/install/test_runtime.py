import platform
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from shortlist_core.errors import SetupError
from shortlist_serving.install import runtime
from shortlist_serving.install.cache import Wheel, cache_folder, installed


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (sys, "platform", "darwin", "needs Linux"),
        (platform, "machine", lambda: "aarch64", "this is aarch64"),
        (platform, "libc_ver", lambda: ("glibc", "2.31"), "has glibc 2.31"),
        (platform, "libc_ver", lambda: ("", ""), "another C library"),
    ],
)
def test_an_unfit_machine_gets_one_line(triton_runtime, monkeypatch, owner, name, value, cause):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(owner, name, value)

    with pytest.raises(SetupError, match=f"^Triton cannot run here: .*{cause}.*Ranker.*container$"):
        runtime.set_up_runtime()


def test_the_triton_on_path_comes_first(triton_runtime, monkeypatch):
    monkeypatch.setenv("PATH", str(triton_runtime.executable.parent))

    found = runtime.set_up_runtime()

    assert (found.executable, found.is_wheel) == (triton_runtime.executable, False)


@pytest.fixture
def local_wheel(tmp_path, monkeypatch):
    """A wheel that pip finds on disk, and an empty cache."""
    path = tmp_path / "sample-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sample.py", "")
        archive.writestr("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0")
        archive.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("sample-1.0.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    monkeypatch.setenv("SHORTLIST_CACHE", str(tmp_path / "caché privé"))
    return Wheel("sample", "1.0", sha256(path.read_bytes()).hexdigest())


def test_a_wheel_is_set_up_once_in_a_private_folder(local_wheel, caplog):
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(installed, [local_wheel] * 3))

    assert (folder / "sample.py").is_file()
    assert cache_folder().stat().st_mode & 0o077 == 0
    assert caplog.text.count("Setting up") == 1


def test_a_wheel_with_another_hash_is_refused(local_wheel):
    with pytest.raises(SetupError, match="DO NOT MATCH THE HASHES"):
        installed(local_wheel._replace(sha256="0" * 64))
    assert not any(path.is_dir() for path in cache_folder().iterdir())
