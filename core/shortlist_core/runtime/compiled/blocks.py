"""Scores a block of 16 interleaved rows of 2 or 4 bits, in the form that suits the CPU.

Lane i of every vector belongs to row i, so nothing is summed across lanes. All forms give the same integers.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shortlist_core.format.compiled import BLOCK_ROWS, LABEL_BITS, LINE_BYTES, ROUTER_BITS
from shortlist_core.runtime.compiled import llvm
from shortlist_core.runtime.compiled.llvm import F32, I16, I32, I64
from shortlist_core.system.jit import compiled

INTS, SHORTS, FLOATS = (ir.VectorType(*shape) for shape in ((I32, 16), (I16, 32), (F32, 16)))
SUMS = 4
"""Separate running sums, so that an instruction seldom waits for the one before."""

Step = tuple[Any, int, Any]
"""A line of codes, where a field starts in each of its bytes, and the field's four inputs in every lane."""
Form = Callable[[Any, int, list[Step], list[Any]], None]
"""Adds the products of 32 inputs to the running sums. Sum j is 2^start times too large under VNNI."""


def _filled(kind: Any, value: int) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _by_halves(builder: Any, name: str, result: Any, *vectors: Any) -> Any:
    """A 256-bit instruction on vectors of 512."""
    half = ir.VectorType(result.element, result.count // 2)
    parts = zip(*(llvm.halves(builder, vector) for vector in vectors), strict=True)
    low, high = (llvm.call(builder, name, half, *part) for part in parts)
    return llvm.pick(builder, low, high, range(result.count))


def _vnni(builder: Any, bits: int, steps: list[Step], sums: list[Any], wide: bool) -> None:
    for at, (line, start, inputs) in enumerate(steps):
        codes = builder.and_(builder.bitcast(line, INTS), _filled(INTS, (2**bits - 1 << start) * 0x01010101))
        operands = builder.load(total := sums[at % SUMS]), codes, inputs
        if wide:
            builder.store(llvm.call(builder, "llvm.x86.avx512.vpdpbusd.512", INTS, *operands), total)
        else:
            builder.store(_by_halves(builder, "llvm.x86.avx512.vpdpbusd.256", INTS, *operands), total)


def _avx2(builder: Any, bits: int, steps: list[Step], sums: list[Any]) -> None:
    products = []
    for line, start, inputs in steps:
        shifted = builder.lshr(builder.bitcast(line, SHORTS), _filled(SHORTS, start))
        codes = builder.and_(shifted, _filled(SHORTS, (2**bits - 1) * 0x0101))
        pair = (builder.bitcast(part, line.type) for part in (codes, inputs))
        products.append(_by_halves(builder, "llvm.x86.avx2.pmadd.ub.sw", SHORTS, *pair))
    total = reduce(builder.add, products)  # at most 16 × 15 × 127, which 16 bits hold
    widened = _by_halves(builder, "llvm.x86.avx2.pmadd.wd", INTS, total, _filled(SHORTS, 1))
    builder.store(builder.add(builder.load(sums[0]), widened), sums[0])


def _portable(builder: Any, bits: int, steps: list[Step], sums: list[Any]) -> None:
    def signed_halves(vector: Any) -> list[Any]:
        half = _filled(vector.type, vector.type.element.width // 2)
        return [builder.ashr(builder.shl(vector, half), half), builder.ashr(vector, half)]

    products = []
    for line, start, inputs in steps:
        for byte, factors in enumerate(signed_halves(builder.bitcast(inputs, SHORTS))):
            shifted = builder.lshr(builder.bitcast(line, SHORTS), _filled(SHORTS, start + 8 * byte))
            products.append(builder.mul(builder.and_(shifted, _filled(SHORTS, 2**bits - 1)), factors))
    widened = builder.add(*signed_halves(builder.bitcast(reduce(builder.add, products), INTS)))
    builder.store(builder.add(builder.load(sums[0]), widened), sums[0])


FORMS: dict[str, Form] = {
    "avx512vnni": partial(_vnni, wide=True),
    "avxvnni": partial(_vnni, wide=False),
    "avx2": _avx2,
    "portable": _portable,
}
"""By the CPU feature that each needs, the fastest first."""


def form_for(features: str) -> str:
    """`features` is LLVM's list, such as "+avx2,-avx512f"."""
    return next((name for name in FORMS if f"+{name}" in features.split(",")), "portable")


def block_scorer(bits: int, form: str | None = None) -> Any:
    @intrinsic
    def score(
        typing: Any, codes: Any, block: Any, later: Any, operand: Any, shift: Any, out: Any, at: Any
    ) -> Any:
        """out[at : at + 16] = the outputs of codes[block], plus `shift`. It prefetches codes[later]."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            name = form or form_for(context.codegen().magic_tuple()[2])
            matrix = context.make_array(codes)(context, builder, arguments[0])
            inputs, middle, factor = cgutils.unpack_tuple(builder, arguments[3])
            inputs = context.make_array(operand[0])(context, builder, inputs).data
            size = builder.extract_value(matrix.shape, 1)
            start, ahead = (builder.gep(matrix.data, [builder.mul(row, size)]) for row in arguments[1:3])
            products = _products(
                builder, bits, name, start, ahead, size, builder.bitcast(inputs, I32.as_pointer())
            )
            header = builder.bitcast(llvm.load(builder, start, I64(0), LINE_BYTES), INTS)
            scales = builder.bitcast(builder.shl(header, _filled(INTS, 16)), FLOATS)
            biases = builder.bitcast(builder.and_(header, _filled(INTS, -1 << 16)), FLOATS)
            middle, factor, plus = (
                llvm.broadcast(builder, value, BLOCK_ROWS) for value in (middle, factor, arguments[4])
            )
            centred = builder.fsub(builder.sitofp(products, FLOATS), middle)
            outputs = builder.fmul(centred, builder.fmul(scales, factor))
            target = context.make_array(out)(context, builder, arguments[5]).data
            llvm.store(builder, builder.fadd(outputs, builder.fadd(biases, plus)), target, arguments[6])

        return types.void(codes, types.intp, types.intp, operand, types.float32, out, types.intp), generate

    return score


def _products(builder: Any, bits: int, form: str, block: Any, ahead: Any, size: Any, inputs: Any) -> Any:
    """codes · inputs for each row. `inputs` points to groups of four int8."""
    fields, sums = 8 // bits, [cgutils.alloca_once_value(builder, _filled(INTS, 0)) for _ in range(SUMS)]
    llvm.prefetch(builder, ahead)
    with cgutils.for_range_slice(builder, I64(LINE_BYTES), size, I64(bits * LINE_BYTES)) as (offset, turn):
        llvm.prefetch(builder, builder.gep(ahead, [offset]), bits * LINE_BYTES)
        lines, groups = builder.gep(block, [offset]), builder.gep(inputs, [builder.mul(turn, I64(8))])
        steps = [
            (
                llvm.load(builder, lines, I64(group // fields * LINE_BYTES), LINE_BYTES),
                group % fields * bits,
                llvm.broadcast(builder, builder.load(builder.gep(groups, [I64(group)])), BLOCK_ROWS),
            )
            for group in range(8)
        ]
        FORMS[form](builder, bits, steps, sums)
    totals = (builder.ashr(builder.load(sums[at]), _filled(INTS, at % fields * bits)) for at in range(SUMS))
    return reduce(builder.add, totals)


score_routers, score_labels = block_scorer(ROUTER_BITS), block_scorer(LABEL_BITS)


@compiled
def as_bytes(values: np.ndarray, spreads: np.ndarray, bits: int) -> tuple[np.ndarray, np.float32, np.float32]:
    """What a block takes: the inputs in int8, their product with the middle code, and one step's size."""
    peak = np.int32(1 << 23)  # magnitudes compare as their bits do, and integers vectorise
    for i in range(len(values)):
        peak = max(peak, np.float32(abs(values[i] * spreads[i])).view(np.int32))
    step = np.int32(peak).view(np.float32) / np.float32(127) + np.float32(1e-30)
    inputs, total = np.zeros(len(spreads), np.int8), np.float32(0)
    for i in range(len(values)):
        rounded = np.rint(values[i] * spreads[i] / step)
        inputs[i] = np.int8(rounded)
        total += rounded
    return inputs, total * np.float32((2**bits - 1) / 2), step
