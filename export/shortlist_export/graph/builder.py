"""A thin layer over onnxscript's graph builder, for the parts of the graph that are written by hand."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder
from torch import Tensor, nn

FLOAT, INT64, BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL
ROWS = "rows"
OPSET = 18
"""Later ones lose CUDA kernels."""
IR_VERSION = 10
"""The newest that the ONNX Runtime of older Triton images reads."""
Branch = Callable[[], Sequence[ir.Value]]


class Builder:
    """Appends to a graph. `op.Add(a, b)` adds a standard operator; Python numbers become constants."""

    def __init__(self, graph: ir.Graph, scope: str, branchless: bool = False) -> None:
        self.graph, self._scope, self._branchless = graph, scope, branchless
        for name, value in list(graph.initializers.items()):
            if name.startswith("const_"):  # an earlier builder's, and this one would use the same names
                value.name = f"before_{scope}.{name}"
        self._root = GraphBuilder(graph)
        self._root.push_module(scope)
        self._branches, self._constants = count(), count()
        self.op: Any = self._root.op

    def contrib(self) -> Any:
        """ONNX Runtime's own operators, which every build of it has."""
        self.graph.opset_imports["com.microsoft"] = 1
        return self._root.opset("com.microsoft", 1)

    def constant(self, value: np.ndarray | np.generic | Tensor, name: str | None = None) -> ir.Value:
        """A named constant is stored once, however many graphs of the model use that name."""
        name = name or f"{self._scope}.constant_{next(self._constants)}"
        if name not in self.graph.initializers:
            array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
            if array.dtype == np.float64:  # before numpy 2, arithmetic widens a float32 scalar
                array = array.astype(np.float32)
            self._root.initializer(ir.tensor(array), name, qualify=False)
        return self.graph.initializers[name]

    def linear(self, inputs: ir.Value, layer: nn.Linear, name: str) -> ir.Value:
        weight, bias = (self.constant(value, f"{name}.{part}") for part, value in layer.named_parameters())
        return self.op.Gemm(inputs, weight, bias, transB=1)

    def unit(self, rows: ir.Value) -> ir.Value:
        """Each at length 1."""
        return self.op.Div(rows, self.op.Max(self.op.ReduceL2(rows, [1]), 1e-12))

    def row_input(self, name: str, dtype: ir.DataType, width: int | str = 1) -> ir.Value:
        return self._root.input(name, dtype, [ROWS, width])

    def row_output(self, name: str, value: ir.Value, dtype: ir.DataType, width: int | str) -> None:
        value.dtype, value.shape = dtype, ir.Shape([ROWS, width])
        self._root.add_output(value, name)

    def choose(
        self, flags: ir.Value, if_any: Branch, if_none: Branch, types: list[ir.DataType]
    ) -> list[ir.Value]:
        """Runs one of two branches, by whether any of the flags is true. The first suits all rows."""
        if self._branchless:
            return list(if_any())
        op = self.op
        condition = op.Cast(op.ReduceMax(op.Cast(flags, to=FLOAT), keepdims=0), to=BOOL)
        branches = {"then_branch": self._branch(if_any, types), "else_branch": self._branch(if_none, types)}
        results = op.If(condition, **branches, _outputs=len(types))
        results = list(results) if len(types) > 1 else [results]
        for result, dtype in zip(results, types, strict=True):
            result.dtype = dtype
        return results

    def _branch(self, make: Branch, types: list[ir.DataType]) -> ir.Graph:
        outer = self.op

        def trace(op: Any) -> list[ir.Value]:
            self.op = op
            op.builder.push_module(f"branch_{next(self._branches)}")
            return [op.Identity(value) for value in make()]

        try:
            return outer.builder.subgraph(trace, [], [ir.Value(type=ir.TensorType(dtype)) for dtype in types])
        finally:
            self.op = outer


def empty_model() -> ir.Model:
    return ir.Model(
        ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="shortlist"), ir_version=IR_VERSION
    )


def typed(value: ir.Value, like: ir.Value, width: int | None = None) -> ir.Value:
    """Give a type to a contributed operator's result, whose type and shape nothing infers."""
    shape = list(like.shape or ())
    value.type, value.shape = ir.TensorType(FLOAT), ir.Shape([*shape[:-1], width or shape[-1]])
    return value
