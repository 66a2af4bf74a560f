"""The model that a plain `tritonserver` runs in its Python backend. It can be imported only there."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from shortlist_core import wire
from shortlist_core.errors import InputError, SetupError
from shortlist_serving.backend.batches import Answer, Failure, Request, ServedModel, Setup, wanted


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        if not np.__version__.startswith("1."):  # it would read [1, 2, 3] as [1, 1, 1], without an error
            raise SetupError(
                f"Triton corrupts tensors under numpy {np.__version__}; its Python needs numpy 1.26"
            )
        gpu = int(args["model_instance_device_id"]) if args["model_instance_kind"] == "GPU" else None
        folder, config = Path(args["model_repository"]), json.loads(args["model_config"])
        self._model = ServedModel(Setup(folder, args["model_version"], config, gpu))

    def execute(self, requests: list[Any]) -> list[Any]:
        return list(map(_response, self._model.answer(list(map(_request, requests)))))


def _request(request: Any) -> Request:
    array = triton.get_input_tensor_by_name(request, wire.INPUT).as_numpy()
    tensor = triton.serialize_byte_tensor(array) if array.dtype.hasobject else array.tobytes()
    try:
        parameters = json.loads(request.parameters())
    except ValueError:  # Triton cuts its JSON short at a NaN or an infinity
        return len(array), InputError("the request parameters are unreadable; numbers must be finite"), tensor
    return len(array), wanted(parameters, request.requested_output_names()), tensor


def _response(answer: Answer) -> Any:
    if isinstance(answer, Failure):
        return triton.InferenceResponse(
            error=triton.TritonError(answer.message, getattr(triton.TritonError, answer.code))
        )
    tensors = []
    for name, dtype, rows, columns, data in answer:
        array = triton.deserialize_bytes_tensor(data) if dtype == "bytes" else np.frombuffer(data, dtype)
        tensors.append(triton.Tensor(name, array.reshape(rows, columns)))
    return triton.InferenceResponse(tensors)
