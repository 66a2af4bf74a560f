"""Writes a model's graphs over one file of weights."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass, RemoveUnusedNodesPass

from shortlist_core.format.atomic import temporary_folder
from shortlist_core.format.schema import GRAPH, GRAPH_WEIGHTS
from shortlist_core.runtime.onnx import Hardware, Session, open_session

MIN_EXTERNAL_BYTES = 1024


def session_of(model: ir.Model, hardware: Hardware) -> Session:
    with temporary_folder() as folder:
        save_graphs({GRAPH: model.clone()}, folder)
        return open_session(folder / GRAPH, hardware)


def load_graph(folder: Path, name: str) -> ir.Model:
    """onnx_ir refuses weights with a second hard link, which those of a served model have."""
    model, weights = ir.load(folder / name), np.memmap(folder / GRAPH_WEIGHTS, mode="r")
    for value in model.graph.initializers.values():
        if isinstance(stored := value.const_value, ir.ExternalTensor):
            array = np.frombuffer(weights, stored.dtype.numpy(), stored.size, stored.offset or 0)
            value.const_value = ir.tensor(array.reshape(stored.shape.numpy()), name=value.name)
    return model


def save_graphs(models: dict[str, ir.Model], folder: Path) -> None:
    for model in models.values():
        model.graph.sort()
        # The tracer's metadata holds stack traces, with paths of the machine that trained the model.
        for clean_up in (RemoveUnusedNodesPass(), NameFixPass(), ClearMetadataAndDocStringPass()):
            clean_up(model)
    _share_weights(list(models.values()), folder)
    for name, model in models.items():
        ir.save(model, folder / name)


def _share_weights(models: list[ir.Model], folder: Path) -> None:
    """Move large tensors to the weights file. Those that view the same memory are written once."""
    users: dict[object, list[ir.Value]] = {}
    tensors = []
    for value in (value for model in models for value in model.graph.initializers.values()):
        if value.const_value is not None and value.const_value.nbytes >= MIN_EXTERNAL_BYTES:
            array = value.const_value.numpy()
            key = (array.ctypes.data, array.shape, array.strides)
            if key not in users:
                tensors.append(ir.tensor(array, name=value.name))  # keeps the memory, so no address recurs
            users.setdefault(key, []).append(value)
    (folder / GRAPH_WEIGHTS).unlink(missing_ok=True)
    stored = ir.external_data.convert_tensors_to_external(tensors, folder, GRAPH_WEIGHTS)
    for values, tensor in zip(users.values(), stored, strict=True):
        for value in values:
            value.const_value = tensor
