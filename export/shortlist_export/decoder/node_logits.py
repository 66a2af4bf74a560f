"""The logits of a tree's nodes in the graph, in fp32 or in int8."""

import numpy as np
import onnx_ir as ir

from shortlist_core.format.compiled import symmetric_int8
from shortlist_export.graph.builder import FLOAT, Builder
from shortlist_export.precision.int8 import MAX_WEIGHT, STEPS, ZERO, as_integers
from shortlist_trainer.heads import TreeHead
from shortlist_trainer.heads.losses import NOTHING

MAX_PADDING = 4
"""int8 blocks are padded to the widest node. Past this factor they would outgrow the fp32 weights."""
FINE = 1 / (2 * STEPS)


class NodeLogits:
    def __init__(self, build: Builder, head: TreeHead) -> None:
        self.build, self.head = build, head

    def of_level(self, level: int, inputs: ir.Value) -> ir.Value:
        """[rows, all nodes of the level]"""
        return self.build.linear(inputs, self.head.layer(level), self._name(level))

    def of_top(self, inputs: ir.Value) -> ir.Value:
        return self.of_level(0, inputs)

    def of_children(self, level: int, inputs: ir.Value, rows: ir.Value, parents: ir.Value) -> ir.Value:
        """[pairs, arity] for pairs of a row and a parent, with NOTHING in the padding."""
        return self._biased(self._products(level, inputs, rows, parents), level, parents)

    def of_beam(self, level: int, inputs: ir.Value, parents: ir.Value) -> ir.Value:
        """Likewise [rows, beam, arity], for parents [rows, beam]."""
        op = self.build.op
        products = op.MatMul(self._weights(level, parents), op.Unsqueeze(inputs, [1, 3]))
        return self._biased(op.Squeeze(products, [3]), level, parents)

    def _biased(self, products: ir.Value, level: int, parents: ir.Value) -> ir.Value:
        op, (children, real) = self.build.op, self.head.tree.children(level)
        biases = np.where(real, self.head.layer(level).bias.detach().numpy()[children], np.float32(NOTHING))
        return op.Add(products, op.Gather(self.build.constant(biases, f"biases{level}"), parents))

    def _weights(self, level: int, parents: ir.Value) -> ir.Value:
        table = self.build.constant(self.head.layer(level).weight, f"{self._name(level)}.weight")
        return self.build.op.Gather(table, self.build.op.Gather(self.children(level), parents))

    def children(self, level: int) -> ir.Value:
        return self.build.constant(self.head.tree.children(level)[0], f"children{level}")

    def _products(self, level: int, inputs: ir.Value, rows: ir.Value, parents: ir.Value) -> ir.Value:
        op, weights = self.build.op, self._weights(level, parents)  # [pairs, arity, width]
        return op.Squeeze(op.MatMul(weights, op.Unsqueeze(op.Gather(inputs, rows), [2])), [2])

    def _name(self, level: int) -> str:
        return "labels" if level == self.head.tree.depth - 1 else f"level{level}"


class Int8NodeLogits(NodeLogits):
    """Each parent's children are one block of int8, so a search copies a quarter as much, in one piece."""

    def of_top(self, inputs: ir.Value) -> ir.Value:
        op, build, layer = self.build.op, self.build, self.head.layer(0)
        weights, scales = symmetric_int8(layer.weight.detach().numpy().T, 0, MAX_WEIGHT)
        *digits, peaks = _two_digits(build, inputs)
        matrix, zero = build.constant(weights), build.constant(ZERO)
        sums = _joined(build, *(op.MatMulInteger(digit, matrix, zero) for digit in digits))
        scaled = op.Mul(op.Mul(sums, peaks), build.constant(scales / STEPS))
        return op.Add(scaled, build.constant(layer.bias, "level0.bias"))

    def _products(self, level: int, inputs: ir.Value, rows: ir.Value, parents: ir.Value) -> ir.Value:
        op, build, children = self.build.op, self.build, self.head.tree.children(level)[0]
        if children.size > MAX_PADDING * self.head.tree.sizes[level]:
            return super()._products(level, inputs, rows, parents)
        names = [f"{part}{level}" for part in ("blocks", "offsets", "scales")]
        if names[0] not in build.graph.initializers:
            weights, scales = symmetric_int8(self.head.layer(level).weight.detach().numpy(), 1, MAX_WEIGHT)
            build.constant(np.ascontiguousarray(weights[children].transpose(0, 2, 1)), names[0])
            # The zero point is taken off afterwards, because only then does the runtime use its fast kernel.
            build.constant(weights.sum(1, dtype=np.float32)[children] * (ZERO * (1 + FINE)), names[1])
            build.constant(scales[children, 0] / STEPS, names[2])
        blocks, offsets, scales = (op.Gather(build.graph.initializers[name], parents) for name in names)
        *digits, peaks = (op.Gather(part, rows) for part in _two_digits(build, inputs))
        sums = _joined(build, *(op.MatMulInteger(op.Unsqueeze(digit, [1]), blocks) for digit in digits))
        return op.Mul(op.Mul(op.Sub(op.Squeeze(sums, [1]), offsets), scales), peaks)


def _two_digits(build: Builder, inputs: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """uint8 coarse and fine, and peaks: inputs ≈ (coarse − ZERO + FINE × (fine − ZERO)) / STEPS × peaks.

    The last bits of the inputs vary with the batch. One digit would turn that into a whole step.
    """
    op, zero = build.op, build.constant(ZERO)
    (coarse, peaks), step = as_integers(build, inputs), build.constant(1 / STEPS)
    rest = op.Sub(op.Div(inputs, peaks), op.DequantizeLinear(coarse, step, zero))
    return coarse, op.QuantizeLinear(rest, build.constant(FINE / STEPS), zero), peaks


def _joined(build: Builder, coarse: ir.Value, fine: ir.Value) -> ir.Value:
    op = build.op
    return op.Add(op.Cast(coarse, to=FLOAT), op.Mul(op.Cast(fine, to=FLOAT), build.constant(FINE)))
