"""Scores rows of int8 or float32 weights, in portable LLVM code that each CPU lowers to its own."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from shortlist_core.format.compiled import LANES
from shortlist_core.runtime.compiled import llvm
from shortlist_core.runtime.compiled.llvm import CACHE_LINE_BYTES, F32, I32

# Lanes of two vectors of eight, end to end. Each pick is one instruction on x86.
_WITHIN_HALVES = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
_ACROSS_HALVES = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)


def _scorer(count: int) -> Any:
    @intrinsic
    def score(typing: Any, layer: Any, row: Any, operand: Any, later_row: Any, out: Any, at: Any) -> Any:
        """out[at:] = the layer's outputs for `count` rows from `row` on, for int8 with int16 or for float32.

        Meanwhile as many rows from `later_row` on are fetched into the cache.
        """

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            def array(kind: Any, value: Any, member: int | None = None) -> Any:
                if member is not None:
                    kind, value = kind[member], builder.extract_value(value, member)
                return context.make_array(kind)(context, builder, value)

            weights, scales, biases = (array(layer, arguments[0], member) for member in range(3))
            first, values = arguments[1], array(operand, arguments[2], 0)
            sums = _products(builder, weights, first, values.data, arguments[3], count)
            factor = llvm.broadcast(builder, builder.extract_value(arguments[2], 1), count)
            scale = builder.fmul(llvm.load(builder, scales.data, first, count), factor)
            results = builder.fadd(builder.fmul(sums, scale), llvm.load(builder, biases.data, first, count))
            llvm.store(builder, results, array(out, arguments[4]).data, arguments[5])

        return types.void(layer, types.intp, operand, types.intp, out, types.intp), generate

    return score


score_one, score_eight = _scorer(1), _scorer(8)


@intrinsic
def prefetch_row(typing: Any, matrix: Any, row: Any) -> Any:
    """Start to fetch matrix[row] into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(matrix)(context, builder, arguments[0])
        length = builder.extract_value(array.strides, 0)
        start = builder.gep(
            builder.bitcast(array.data, cgutils.voidptr_t), [builder.mul(arguments[1], length)]
        )
        with cgutils.for_range_slice(builder, length.type(0), length, length.type(CACHE_LINE_BYTES)) as (
            at,
            _,
        ):
            llvm.prefetch(builder, builder.gep(start, [at]), 1)

    return types.void(matrix, types.intp), generate


def _products(builder: Any, matrix: Any, first: Any, operand: Any, later: Any, count: int) -> Any:
    """numba widens integers to 64 bits, so its own loops miss the pairwise multiply-add (VNNI on x86)."""
    width = builder.extract_value(matrix.shape, 1)
    size, integer = width.type, matrix.data.type.pointee != F32
    starts = [
        builder.gep(matrix.data, [builder.mul(builder.add(first, size(i)), width)]) for i in range(count)
    ]
    add = builder.add if integer else builder.fadd
    zeros = ir.Constant(ir.VectorType(I32 if integer else F32, LANES // 4), None)
    totals = [cgutils.alloca_once_value(builder, zeros) for _ in starts]
    with cgutils.for_range_slice(builder, size(0), width, size(LANES)) as (offset, _):
        ahead = builder.add(builder.mul(later, width), builder.mul(offset, size(count)))
        llvm.prefetch(builder, builder.gep(matrix.data, [ahead]), count * LANES * (1 if integer else 4))
        values = llvm.load(builder, operand, offset, LANES)
        for start, total in zip(starts, totals, strict=True):
            pair = llvm.load(builder, start, offset, LANES), values
            if integer:
                products = builder.mul(*(builder.sext(part, ir.VectorType(I32, LANES)) for part in pair))
                products = add(*_neighbours(builder, products))
            else:
                products = add(*llvm.halves(builder, builder.fmul(*pair)))
            builder.store(add(builder.load(total), add(*llvm.halves(builder, products))), total)
    # Eight vectors of eight partial sums become one of eight sums. A lone row takes the same steps.
    folded = [builder.load(total) for total in totals] * (8 // count)
    for picks in (_WITHIN_HALVES, _WITHIN_HALVES, _ACROSS_HALVES):
        pairs = zip(folded[::2], folded[1::2], strict=True)
        folded = [add(*(llvm.pick(builder, *pair, lanes) for lanes in picks)) for pair in pairs]
    sums = llvm.pick(builder, folded[0], folded[0], range(count))
    return builder.sitofp(sums, ir.VectorType(F32, count)) if integer else sums


def _neighbours(builder: Any, vector: Any) -> list[Any]:
    """The even and the odd lanes."""
    return [llvm.pick(builder, vector, vector, range(first, vector.type.count, 2)) for first in (0, 1)]


def as_operand(values: Any, weights: Any) -> tuple[np.ndarray, np.float32]:
    """`values` in the form that a layer takes beside `weights`, and the factor that undoes its scaling."""
    return (_as_integers if weights.dtype == np.int8 else _as_floats)(values, weights)


@overload(as_operand, jit_options={"fastmath": True})
def _compiled_as_operand(values: Any, weights: Any) -> Any:
    return _as_integers if weights.dtype == types.int8 else _as_floats


def _as_floats(values: Any, weights: Any) -> tuple[np.ndarray, np.float32]:
    operand = np.zeros(weights.shape[1], np.float32)
    for i in range(len(values)):
        operand[i] = values[i]
    return operand, np.float32(1)


def _as_integers(values: Any, weights: Any) -> tuple[np.ndarray, np.float32]:
    bits = np.int32(0)  # magnitudes compare as their bits do, and integers vectorise
    for i in range(len(values)):
        bits = max(bits, np.float32(abs(values[i])).view(np.int32))
    peak = max(np.int32(bits).view(np.float32), np.float32(1e-30))
    # As many steps as int16 has, or fewer if a whole row's sum could leave int32.
    factor = np.float32(min(32767, 2**31 // (128 * weights.shape[1]))) / peak
    operand = np.zeros(weights.shape[1], np.int16)
    for i in range(len(values)):
        operand[i] = np.int16(np.rint(values[i] * factor))
    return operand, np.float32(1) / factor
