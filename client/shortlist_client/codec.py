"""Rows to inference requests, and responses to rankings."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse

from shortlist_client.errors import ForeignModelError
from shortlist_client.transport import Operation
from shortlist_core import wire
from shortlist_core.errors import InputError
from shortlist_core.format.schema import Description
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.base import InputKind
from shortlist_core.request.columns import Names, named
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Result

_LENGTH = struct.Struct("<I")
PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}


class InputFormat(NamedTuple):
    kind: InputKind
    width: int

    @property
    def dimension(self) -> int | None:
        return None if self.kind.datatype == "BYTES" else self.width

    def encode(self, value: object) -> bytes:
        """One input as its part of the raw tensor, or the `InputError` that `Ranker` would raise."""
        data = self.kind.encode(value, self.dimension)
        return data if self.dimension else _LENGTH.pack(len(data)) + data

    def encode_named(self, value: object) -> tuple[bytes, Names | None]:
        """Also a vector's columns. If there are too many or too few, they go with a blank row: only the model
        can say which are wrong.
        """
        columns, values = named(value)
        if not (columns and self.dimension):
            return self.encode(value if self.kind.has_names else values), None
        return self.encode(values) if len(columns) == self.width else self.blank(), columns

    def blank(self) -> bytes:
        """A row of zeros, or an empty string."""
        return bytes(4 * self.width)


def infer_request(
    tensor: str, form: InputFormat, rows: Sequence[bytes], parameters: wire.Parameters
) -> ModelInferRequest:
    request = ModelInferRequest()
    request.inputs.add(name=tensor, datatype=form.kind.datatype, shape=(len(rows), form.width))
    request.raw_input_contents.append(b"".join(rows))
    for name, value in parameters.items():
        setattr(request.parameters[name], PARAMETER_FIELDS[type(value)], value)
    return request


def raw_outputs(response: ModelInferResponse, needed: Iterable[str]) -> dict[str, bytes]:
    raw = dict(zip([output.name for output in response.outputs], response.raw_output_contents, strict=False))
    if not all(name in raw for name in needed):
        raise ForeignModelError
    return raw


def read_strings(raw: bytes) -> list[str]:
    strings, end = [], 0
    while end < len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        strings.append(raw[start:end].decode())
    return strings


BYTES_PER_REQUEST = 4 << 20


class Chunk(NamedTuple):
    """Rows that travel in one request."""

    positions: list[int]
    rows: list[bytes]
    options: Options
    columns: Names | None


def chunks(
    inputs: Sequence[Any], options: Sequence[Options], form: InputFormat, max_rows: int, results: list[Any]
) -> Iterator[Chunk]:
    """Inputs are encoded only as they are needed. One that cannot be gets its error in `results` instead."""
    chunk, size = None, 0
    for position, (value, row_options) in enumerate(zip(inputs, options, strict=True)):
        try:
            row, columns = form.encode_named(value)
        except InputError as error:
            results[position] = error
            continue
        size += len(row)
        if (
            not chunk
            or len(chunk.rows) == max_rows
            or size > BYTES_PER_REQUEST
            or (row_options is not chunk.options and row_options != chunk.options)
            or columns != chunk.columns
        ):
            if chunk:
                yield chunk
            chunk, size = Chunk([], [], row_options, columns), len(row)
        chunk.positions.append(position)
        chunk.rows.append(row)
    if chunk:
        yield chunk


Infer = Callable[[ModelInferRequest], Operation[ModelInferResponse]]


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: int
    """The version that answers this client."""
    versions: tuple[int, ...]
    """All that are loaded, and so can be pinned."""
    input: str
    """What it ranks: "text", "image", "vector", "record" or "history"."""
    dimension: int | None
    """The number of values in a vector."""
    max_batch_size: int
    backend: str
    labels: tuple[str, ...] = field(repr=False)


class PythonModel:
    """The server preprocesses, applies the options and names the labels."""

    mixes_options = True
    """Whether the rows of one request may each have other options."""

    def __init__(self, config: ModelConfig) -> None:
        self.backend, self.max_rows = config.backend, max(1, config.max_batch_size)
        kind = parameter(config, wire.INPUT_KIND)
        if kind not in KINDS or not config.input or not config.input[0].dims:
            raise ForeignModelError
        self.input = InputFormat(KINDS[kind], config.input[0].dims[0])

    def rank(
        self,
        infer: Infer,
        rows: list[bytes],
        options: Options | Sequence[Options],
        row_errors: bool,
        columns: Names | None,
    ) -> Operation[list[Result]]:
        results = yield from self._rank(infer, rows, options, row_errors, columns)
        if columns and len(columns) != self.input.width:  # a model without names has ranked blank rows
            try:
                self.input.encode(np.zeros(len(columns)))
            except InputError as error:
                return [result if isinstance(result, InputError) else error for result in results]
        return results

    def _rank(
        self,
        infer: Infer,
        rows: list[bytes],
        options: Options | Sequence[Options],
        row_errors: bool,
        columns: Names | None,
    ) -> Operation[list[Result]]:
        parameters = wire.to_parameters(options, row_errors, columns) | {wire.AS_JSON: True}
        version, (text,) = yield from self._ask(infer, rows, parameters)
        return wire.results_from_json(text, version)

    def labels(self, infer: Infer) -> Operation[tuple[int, tuple[str, ...]]]:
        """The version that answers, and its labels."""
        return self._ask(infer, [self.input.blank()], {wire.LIST_LABELS: True})

    def description(self, infer: Infer) -> Operation[Description]:
        _, (text,) = yield from self._ask(infer, [self.input.blank()], {wire.DESCRIBE: True})
        return self._described(text)

    def _ask(
        self, infer: Infer, rows: list[bytes], parameters: wire.Parameters
    ) -> Operation[tuple[int, tuple[str, ...]]]:
        """The version that answers one request, and the strings in its `LABELS`."""
        response = yield from infer(infer_request(wire.INPUT, self.input, rows, parameters))
        strings = read_strings(raw_outputs(response, [wire.LABELS])[wire.LABELS])
        return int(response.model_version), tuple(strings)

    def _described(self, stored: str) -> Description:
        told = json.loads(stored or "{}")
        known = {key.name: told[key.name] for key in fields(Description) if key.name in told}
        return Description(**known) if known else Description(self.input.kind.name)


def parameter(config: ModelConfig, name: str) -> str:
    return config.parameters[name].string_value if name in config.parameters else ""
