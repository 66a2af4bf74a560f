"""The frames that pass between the bridge and a worker. Numbers are in the machine's order: little-endian.

A *part* is its length in 8 bytes and then its content. A *text* ends with a zero byte. A frame is one part:

    setup     version (8), kind of instance (4), GPU or -1 (4), the model's folder as a text,
              and its configuration as JSON
    ready     an answer without outputs, then four limits of 8 bytes: see `Limits` in bridge.c
    requests  for each: rows (8), a part of parameters and outputs' names, and a part with the input tensor
    answers   for each: an error code (4) and a count of outputs (4); then the error's text, or for each
              output: its type (4), rows (4), columns (8), bytes (8), its name as a text, and those bytes
"""

import json
import os
import struct
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from shortlist_core.errors import InputError
from shortlist_serving.backend.batches import Answer, Failure, Request, Setup, Wanted, wanted

MAX_CACHED_BYTES = 10_000
_LENGTH, _SETUP, _REQUEST = struct.Struct("<Q"), struct.Struct("<Qii"), struct.Struct("<QQ")
_ANSWER, _OUTPUT, _LIMITS = struct.Struct("<II"), struct.Struct("<IIQQ"), struct.Struct("<4Q")
_CODES = {"INTERNAL": 1, "INVALID_ARG": 3}
_TYPES = {"?": 1, "<i8": 9, "<f4": 11, "bytes": 13}


def read_frame(source: BinaryIO) -> bytes | None:
    """None once Triton has gone."""
    head = source.read(_LENGTH.size)
    return source.read(*_LENGTH.unpack(head)) if len(head) == _LENGTH.size else None


def read_setup(frame: bytes) -> Setup:
    version, _, gpu = _SETUP.unpack_from(frame)
    folder, _, config = frame[_SETUP.size :].partition(b"\0")
    return Setup(Path(os.fsdecode(folder)), str(version), json.loads(config), None if gpu < 0 else gpu)


def read_requests(frame: bytes) -> list[Request]:
    requests, at = [], 0
    while at < len(frame):
        rows, size = _REQUEST.unpack_from(frame, at)
        head, start = frame[at + _REQUEST.size : (end := at + _REQUEST.size + size)], end + _LENGTH.size
        at = start + _LENGTH.unpack_from(frame, end)[0]
        requests.append((rows, (_cached_head if size <= MAX_CACHED_BYTES else _head)(head), frame[start:at]))
    return requests


def _head(head: bytes) -> Wanted | InputError:
    """An entry is a letter and a name: `o` for an output, `s` for a text, or a number's `struct` format."""
    parameters, outputs, at = dict[str, Any](), [], 0

    def text() -> str:
        nonlocal at
        return head[at : (at := head.index(0, at) + 1) - 1].decode(errors="replace")

    while at < len(head):
        kind, at = chr(head[at]), at + 1
        name = text()
        if kind == "o":
            outputs.append(name)
        elif kind == "s":
            parameters[name] = text()
        else:
            (parameters[name],), at = struct.unpack_from(f"<{kind}", head, at), at + struct.calcsize(kind)
    return wanted(parameters, outputs)


_cached_head = lru_cache(maxsize=64)(_head)


def answers_frame(answers: Iterable[Answer], limits: Iterable[int] = ()) -> bytes:
    parts: list[Any] = []
    for answer in answers:
        if isinstance(answer, Failure):
            message = answer.message.replace("\0", " ").encode(errors="backslashreplace")
            parts += _ANSWER.pack(_CODES[answer.code], 0), message, b"\0"
            continue
        parts.append(_ANSWER.pack(0, len(answer)))
        for name, dtype, rows, columns, data in answer:
            parts += _OUTPUT.pack(_TYPES[dtype], rows, columns, len(data)), name.encode(), b"\0", data
    if limits:
        parts.append(_LIMITS.pack(*limits))
    return b"".join([_LENGTH.pack(sum(map(len, parts))), *parts])
