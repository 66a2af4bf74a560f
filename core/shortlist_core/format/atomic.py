"""Writes files and folders so that they appear whole or not at all, even across a loss of power."""

import ctypes
import errno
import glob
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shortlist_core.errors import ModelError, ShortlistError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def staged(destination: Path, exclusive: bool = False) -> Iterator[Path]:
    """Yield a free path. The file or folder that the block makes there takes the place of `destination`."""
    destination = Path(os.path.realpath(destination))
    with scratch_beside(destination, exclusive) as scratch:
        yield scratch / "new"
        move_into_place(scratch / "new", destination)


@contextmanager
def scratch_beside(destination: Path, exclusive: bool = False, any_name: bool = False) -> Iterator[Path]:
    """Yield a hidden, private, locked folder, and remove it afterwards with those that killed writers left.

    If it is `exclusive`, a second live writer of `destination` is refused. With `any_name`, it also clears
    up after the killed writers of the destination's siblings.
    """
    stem = f".{os.fsdecode(os.fsencode(destination.name)[:200])}."
    scratch = destination.with_name(f"{stem}{secrets.token_hex(4)}.partial")
    pattern = f"{'.*.' if any_name else glob.escape(stem)}{'[0-9a-f]' * 8}.partial"
    with ExitStack() as stack:
        scratch.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # without locks, no writer is known to be dead
            stack.enter_context(FileLock(scratch / "lock"))
            for other in scratch.parent.glob(pattern):
                try:
                    # A writer takes its lock before it writes anything else.
                    if any(path.name != "lock" for path in other.glob("*")):
                        with FileLock(other / "lock", timeout=0):
                            shutil.rmtree(other, ignore_errors=True)
                except Timeout:
                    if exclusive:
                        raise ModelError(
                            f"another run is writing {destination}; stop it, or choose another folder"
                        ) from None
        yield scratch


def move_into_place(source: Path, destination: Path, replace: bool = True) -> None:
    """Flush `source` to the disk, then rename it. Without `replace`, a folder with content is an OSError."""
    for path in (*source.rglob("*"), source):
        if not path.is_symlink():
            flush(path)
    if replace and source.is_dir() and destination.exists():
        _exchange(source, destination)
    else:
        if destination.is_file():
            copy_access(destination, source)
        source.replace(destination)
    flush(destination.parent)


def copy_access(source: Path, target: Path) -> None:
    """Give `target` the mode of `source`, and its group and owner as far as this user may."""
    wanted, found = source.stat(), target.stat()
    if all(getattr(wanted, key) == getattr(found, key) for key in ("st_mode", "st_uid", "st_gid")):
        return
    if found.st_nlink > 1 and target.is_file():  # its other names must keep their access
        Path(shutil.copy2(target, target.with_name(secrets.token_hex(8)))).replace(target)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(target, -1, wanted.st_gid)
            os.chown(target, wanted.st_uid, -1)
    shutil.copymode(source, target)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blame `path` if the block runs out of room. The libraries that write name no file."""
    try:
        yield
    except Exception as error:
        if cause := _lack_of_room(error):
            raise ModelError(f"cannot write {path}: {cause}") from error
        raise


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix="shortlist-") as folder:
        yield Path(folder)


def link_or_copy(source: Path, target: Path) -> None:
    """A hard link where the file system allows one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)


def _lack_of_room(error: Exception) -> str | None:
    if isinstance(error, ShortlistError):
        return None
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno in _NO_ROOM else None
    if isinstance(error, OSError) and re.search(
        r"\d+ requested and \d+ written", str(error)
    ):  # numpy's words
        return "the disk is full, or the file is larger than this process may write"
    # safetensors and shutil.copytree have the system's error only in their text.
    return next((cause for cause in map(os.strerror, _NO_ROOM) if cause in str(error)), None)


def flush(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EACCES):  # Windows and some mounts cannot flush a folder
            raise


def _exchange(first: Path, second: Path) -> None:
    """Swap two folders: in one step on Linux, elsewhere by renames that are undone on failure."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    if rename and rename(*paths, _RENAME_EXCHANGE) == 0:
        return
    aside = second.rename(first.with_suffix(".old"))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
