"""A frozen tower's features, kept between runs by the content of the rows."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shortlist_core.errors import InputError
from shortlist_core.system.cache import cache_folder
from shortlist_core.system.progress import note, warn

SIZE_VARIABLE = "SHORTLIST_EMBEDDING_CACHE_MB"
DEFAULT_MEGABYTES = 2_000


def cached(tower: bytes, contents: Sequence[bytes], embed: Callable[[list[int]], Tensor]) -> Tensor:
    """The features of all rows. `embed` gets the positions of those that are not known."""
    size = os.environ.get(SIZE_VARIABLE, "").strip() or str(DEFAULT_MEGABYTES)
    if not size.isdecimal():
        raise InputError(
            f"{SIZE_VARIABLE} is a whole number of megabytes, or 0 for no cache, not {size!r:.40}"
        )
    if not int(size) or not contents:
        return embed(list(range(len(contents))))
    keys = [hashlib.blake2b(content, digest_size=16, key=tower).digest() for content in contents]
    found = _with_database(lambda database: [_look_up(database, key) for key in keys]) or [None] * len(keys)
    missing = [row for row, features in enumerate(found) if features is None]
    if len(missing) < len(keys):
        note(f"{len(keys) - len(missing):,} of {len(keys):,} rows were embedded by an earlier run")
    if missing:
        for row, features in zip(missing, embed(missing).numpy(), strict=True):
            found[row] = features.tobytes()
        new = [(keys[row], found[row]) for row in missing]
        _with_database(lambda database: _store(database, new, int(size) * 10**6))
    return torch.from_numpy(np.frombuffer(bytearray().join(found), np.float32).reshape(len(keys), -1))


def _with_database(use: Callable[[sqlite3.Connection], Any]) -> Any:
    path = Path(cache_folder(), "embeddings.sqlite")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, value BLOB)")
            return use(database)
    except (OSError, sqlite3.Error) as error:
        warn(f"the cache of embeddings, {path}, is not used: {error}")
        return None


def _look_up(database: sqlite3.Connection, key: bytes) -> bytes | None:
    return next(database.execute("SELECT value FROM features WHERE key = ?", (key,)), (None,))[0]


def _store(database: sqlite3.Connection, rows: list[tuple[bytes, Any]], room: int) -> None:
    """The oldest rows make way."""
    most = room // len(rows[0][1])
    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows[:most])
    database.execute("DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?", (most,))
