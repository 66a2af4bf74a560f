"""The configuration for Triton's onnxruntime backend, which runs the graph with no Python in the path."""

import json
from pathlib import Path
from typing import Any, cast

import numpy as np
from tritonclient.grpc import model_config_pb2 as schema

from shortlist_core import wire
from shortlist_core.data.catalog import Catalog
from shortlist_core.errors import ModelError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import GRAPH, VersionFacts
from shortlist_core.request.planner import Coverage
from shortlist_core.runtime.onnx import CpuSession, Hardware, load_session
from shortlist_serving.repository.model_config import config_for, version_parameters

_WARMUP_FOLDER = "warmup"
_WARMUP_SIZE = 8
"""The size, in the warm-up, of a dimension that the graph leaves free."""
_FILTERS = ("allow", "deny")
_TYPES = {
    "tensor(bool)": schema.TYPE_BOOL,
    "tensor(uint8)": schema.TYPE_UINT8,
    "tensor(int32)": schema.TYPE_INT32,
    "tensor(int64)": schema.TYPE_INT64,
    "tensor(float16)": schema.TYPE_FP16,
    "tensor(float)": schema.TYPE_FP32,
}


def native_config(files: ModelFiles, name: str) -> schema.ModelConfig:
    """The template's batching, with the graph's own tensors, and the facts of version 1."""
    config = config_for(files.manifest, name)
    config.backend = wire.NATIVE_BACKEND
    del config.parameters["threads"], config.input[:], config.output[:]
    # A queue policy lets requests stall for 500 ms, and only the bridge can keep one without that.
    config.dynamic_batching.ClearField("default_queue_policy")
    session = cast(CpuSession, load_session(files, GRAPH, Hardware(threads=1))).session
    config.input.extend(schema.ModelInput(**_tensor(node)) for node in session.get_inputs())
    config.output.extend(schema.ModelOutput(**_tensor(node)) for node in session.get_outputs())
    for key, value in version_facts(files, 1).items():
        config.parameters[key].string_value = value
    return config


def version_facts(files: ModelFiles, version: int) -> dict[str, str]:
    """The parameters by which the SDK turns inputs and options into tensors, and ids into labels."""
    coverage, manifest = Coverage.load(files), files.manifest
    catalog = Catalog.load(files)
    facts = VersionFacts(
        list(catalog.names), manifest.head.epsilon, coverage.true_scores.tolist(), coverage.longest
    )
    parameters = {wire.version_parameter(version): json.dumps(facts._asdict())}
    parameters[wire.description_parameter(version)] = json.dumps(vars(files.description()))
    if stored := catalog.stored():
        parameters[wire.catalog_parameter(version)] = json.dumps(stored)
    if columns := manifest.training.feature_names:
        parameters[wire.columns_parameter(version)] = json.dumps(columns)
    return parameters


def describes(config: schema.ModelConfig, files: ModelFiles, version: int) -> bool:
    """Whether `config` has this model's facts. With another's, the SDK would misname every id."""
    keys = [key for key in version_parameters([version]) if key in config.parameters]
    stored = {key: config.parameters[key].string_value for key in keys}
    facts = version_facts(files, version)
    needed = facts.keys() & {wire.version_parameter(version), wire.catalog_parameter(version)}
    return needed <= stored.keys() and stored.items() <= facts.items()


def add_facts(config: schema.ModelConfig, new: schema.ModelConfig, version: int, kept: list[int]) -> None:
    """Store the facts of `new`'s only version as those of `version`, and drop all others but `kept`'s."""
    stored = {key for key in config.parameters if key.startswith(wire.version_parameter(""))}
    for key in stored - set(version_parameters(kept)):
        del config.parameters[key]
    for key, source in zip(version_parameters([version]), version_parameters([1]), strict=True):
        if source in new.parameters:
            config.parameters[key].CopyFrom(new.parameters[source])


def add_warmup(config: schema.ModelConfig, folder: Path) -> None:
    """Have Triton warm up on ones, which suit every version as token ids would not, and on empty filters."""
    del config.model_warmup[:]
    sample = config.model_warmup.add(name="ones", batch_size=1)
    (folder / _WARMUP_FOLDER).mkdir(exist_ok=True)
    for number, tensor in enumerate(config.input):
        dims = [_WARMUP_SIZE if size < 0 else size for size in tensor.dims]
        dtype = schema.DataType.Name(tensor.data_type).removeprefix("TYPE_").lower().replace("fp", "float")
        values = np.full(dims, -1 if tensor.name in _FILTERS else 1, dtype)
        values.tofile(folder / _WARMUP_FOLDER / str(number))
        sample.inputs[tensor.name].CopyFrom(
            schema.ModelWarmup.Input(data_type=tensor.data_type, dims=dims, input_data_file=str(number))
        )


def _tensor(node: Any) -> dict[str, Any]:
    batch, *sizes = node.shape or [0]
    if isinstance(batch, int) or not sizes or node.type not in _TYPES:
        raise ModelError(
            f"Triton's onnxruntime backend cannot batch '{node.name}', a {node.type} of shape {node.shape}"
        )
    dims = [size if isinstance(size, int) else -1 for size in sizes]
    return {"name": node.name, "data_type": _TYPES[node.type], "dims": dims}
