"""Rows to an inference request, and its response to rankings.

The protobufs are built and read directly; tritonclient's helpers would go through numpy for each tensor.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse

from shortlist_core import wire
from shortlist_core.errors import InputError
from shortlist_core.images import encoded_image
from shortlist_core.inputs import checked_text, checked_vector
from shortlist_core.ranking import Ranking, Result

_LENGTH = struct.Struct("<I")
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}


class InputFormat(NamedTuple):
    kind: str
    """Text, image or vector."""
    width: int

    @property
    def datatype(self) -> str:
        return "FP32" if self.kind == "vector" else "BYTES"

    def encode(self, value: object) -> bytes:
        """One input as its part of the raw tensor, or the `InputError` that `Ranker` would raise."""
        if self.kind == "vector":
            return checked_vector(value, self.width).astype("<f4", copy=False).tobytes()
        data = encoded_image(value) if self.kind == "image" else checked_text(value).encode()
        return _LENGTH.pack(len(data)) + data

    def blank(self) -> bytes:
        """A row of zeros, or an empty string."""
        return bytes(4 * self.width)


def infer_request(
    tensor: str, form: InputFormat, rows: Sequence[bytes], parameters: wire.Parameters
) -> ModelInferRequest:
    request = ModelInferRequest()
    request.inputs.add(name=tensor, datatype=form.datatype, shape=(len(rows), form.width))
    request.raw_input_contents.append(b"".join(rows))
    for name, value in parameters.items():
        setattr(request.parameters[name], _PARAMETER_FIELDS[type(value)], value)
    return request


def raw_outputs(response: ModelInferResponse) -> dict[str, bytes]:
    return dict(zip([output.name for output in response.outputs], response.raw_output_contents, strict=True))


def read_results(response: ModelInferResponse, rows: int) -> list[Result]:
    raw, version = raw_outputs(response), int(response.model_version)
    labels = read_strings(raw[wire.LABELS])
    scores = list(struct.unpack(f"<{len(labels)}f", raw[wire.SCORES]))
    ids = list(struct.unpack(f"<{len(labels)}q", raw[wire.IDS]))
    errors = read_strings(raw[wire.ERRORS]) if wire.ERRORS in raw else [""] * rows
    width = len(labels) // rows
    results: list[Result] = []
    for row, (error, exact, cut) in enumerate(zip(errors, raw[wire.EXACT], raw[wire.TRUNCATED], strict=True)):
        start, end = row * width, (row + 1) * width
        kept = slice(start, end - ids[start:end].count(wire.PADDING_ID))
        results.append(
            InputError(error)
            if error
            else Ranking(labels[kept], scores[kept], ids[kept], bool(exact), None, bool(cut), version)
        )
    return results


def read_strings(raw: bytes) -> list[str]:
    strings, end = [], 0
    while end < len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        strings.append(raw[start:end].decode())
    return strings
