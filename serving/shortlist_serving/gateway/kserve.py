"""KServe's v2 protocol over HTTP, as calls of its gRPC form. Triton's own HTTP port can be crashed."""

import asyncio
import math
import struct
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from tritonclient.grpc import service_pb2 as calls
from tritonclient.utils import triton_to_np_dtype

from shortlist_client.codec import PARAMETER_FIELDS, read_strings
from shortlist_client.config import DEFAULT_TIMEOUT_S
from shortlist_core import wire
from shortlist_core.errors import InputError
from shortlist_serving.gateway.upstream import Headers, HttpError, Reply, Upstream, json_object, json_reply

HEADER_LENGTH = b"inference-header-content-length"
"""With it, the JSON is followed by the tensors' bytes."""
_EXAMPLE = '{"inputs": [{"name": "INPUT", "datatype": "BYTES", "shape": [1, 1], "data": ["chest pain"]}]}'
_OF_A_MODEL = {
    None: ("ModelMetadata", calls.ModelMetadataRequest),
    "ready": ("ModelReady", calls.ModelReadyRequest),
    "config": ("ModelConfig", calls.ModelConfigRequest),
    "stats": ("ModelStatistics", calls.ModelStatisticsRequest),
}
_OF_THE_SERVER = {
    None: ("ServerMetadata", calls.ServerMetadataRequest),
    "health/live": ("ServerLive", calls.ServerLiveRequest),
    "health/ready": ("ServerReady", calls.ServerReadyRequest),
}


async def facts(upstream: Upstream, model: str | None, version: str, what: str | None) -> Reply:
    if what not in (known := _OF_A_MODEL if model else _OF_THE_SERVER):
        raise HttpError(404, "there is no such path")
    method, request = known[what]
    answer = await upstream.ask(
        method, request(name=model, version=version) if model else request(), model or "model", version
    )
    if what and what.endswith(("ready", "live")):
        is_up = getattr(answer, what.rpartition("/")[2])
        return json_reply({what.rpartition("/")[2]: is_up}, 200 if is_up else 503)
    content = MessageToDict(
        answer.config if what == "config" else answer, True, preserving_proto_field_name=True
    )
    return json_reply(_with_numbers(content))


def _with_numbers(content: Any, key: str = "") -> Any:
    """Protobuf writes a 64-bit number as a string."""
    if isinstance(content, dict):
        return {name: _with_numbers(value, name) for name, value in content.items()}
    if isinstance(content, list):
        return [_with_numbers(value, key) for value in content]
    is_number = (
        key not in ("name", "version", "versions", "string_value") and str(content).lstrip("-").isdecimal()
    )
    return int(content) if is_number else content


async def infer(upstream: Upstream, model: str, version: str, headers: Headers, body: bytes) -> Reply:
    try:
        length = int(headers.get(HEADER_LENGTH, len(body)))
        request, binary = _request(json_object(body[:length], _EXAMPLE), body[length:])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"the request is not of the form {_EXAMPLE} ({error!r:.100})") from None
    request.model_name, request.model_version = model, version
    # To Triton a cancelled call is an expired deadline, and many at once can crash it.
    response = await asyncio.shield(upstream.ask("ModelInfer", request, model, version))
    outputs, tails = [], []
    for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
        outputs.append(
            told := {"name": output.name, "datatype": output.datatype, "shape": list(output.shape)}
        )
        if binary.get(output.name, binary[""]):
            told["parameters"] = {"binary_data_size": len(raw)}
            tails.append(raw)
        elif output.datatype == "BYTES":
            told["data"] = read_strings(raw)
        else:
            values = np.frombuffer(raw, triton_to_np_dtype(output.datatype)).tolist()
            told["data"] = [value if value == value else None for value in values]
    content = {"model_name": model, "model_version": response.model_version, "outputs": outputs}
    content |= {"id": response.id} if response.id else {}
    if not tails:
        return json_reply(content)
    head = wire.to_json(content).encode()
    return (
        200,
        b"".join([head, *tails]),
        [(b"content-type", b"application/octet-stream"), (HEADER_LENGTH, b"%d" % len(head))],
    )


def _request(content: dict[str, Any], tail: bytes) -> tuple[Any, dict[str, bool]]:
    """Also which outputs are wanted as bytes. The name "" stands for all others."""
    request, parameters = (
        calls.ModelInferRequest(id=content.get("id", "")),
        dict(content.get("parameters", {})),
    )
    binary = {"": bool(parameters.pop("binary_data_output", False))}
    parameters["timeout"] = min(parameters.get("timeout") or math.inf, int(1e6 * DEFAULT_TIMEOUT_S))
    for name, value in parameters.items():
        setattr(request.parameters[name], PARAMETER_FIELDS[type(value)], value)
    for output in content.get("outputs", ()):
        request.outputs.add(name=output["name"])
        binary[output["name"]] = bool(output.get("parameters", {}).get("binary_data", binary[""]))
    for tensor in content["inputs"]:
        request.inputs.add(name=tensor["name"], datatype=tensor["datatype"], shape=tensor["shape"])
        if "data" not in tensor:
            size = tensor["parameters"]["binary_data_size"]
            raw, tail = tail[:size], tail[size:]
        elif tensor["datatype"] == "BYTES":
            texts = map(str.encode, np.array(tensor["data"], object).ravel())
            raw = b"".join(struct.pack("<I", len(text)) + text for text in texts)
        else:
            raw = np.array(
                tensor["data"], triton_to_np_dtype(tensor["datatype"]) or "unknown datatype"
            ).tobytes()
        request.raw_input_contents.append(raw)
    return request, binary
