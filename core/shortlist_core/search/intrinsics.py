"""The vector instructions of the search, as portable LLVM code that each CPU lowers to its own."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from shortlist_core.search.layout import LANES

_I32, _F32 = ir.IntType(32), ir.FloatType()
CACHE_LINE_BYTES = 64


@intrinsic
def dot(typing: Any, weights: Any, row: Any, operand: Any) -> Any:
    """weights[row] · operand, for int8 with int16 or float32 with float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_products(context, builder, signature, arguments, 1), _I32(0))

    return types.float32(weights, types.intp, operand), generate


@intrinsic
def four_dots(typing: Any, weights: Any, row: Any, operand: Any, later_row: Any) -> Any:
    """`dot` for four rows from `row` on, while four rows from `later_row` on are fetched into the cache.

    Past the end of the matrix, its last row is repeated.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _products(context, builder, signature, arguments, 4)
        parts = [builder.extract_element(sums, _I32(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.float32, 4)(weights, types.intp, operand, types.intp), generate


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
            _prefetch(builder, builder.gep(start, [at]), 1)

    return types.void(matrix, types.intp), generate


def _products(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """numba widens integers to 64 bits, so its own loops miss the pairwise multiply-add (VNNI on x86)."""
    weights, _, operand = signature.args[:3]
    matrix = context.make_array(weights)(context, builder, arguments[0])
    vector = context.make_array(operand)(context, builder, arguments[2])
    height, width = (builder.extract_value(matrix.shape, axis) for axis in range(2))
    size, last = width.type, builder.sub(height, height.type(1))
    rows = [builder.add(arguments[1], size(i)) for i in range(count)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    starts = [builder.gep(matrix.data, [builder.mul(row, width)]) for row in rows]
    integer = weights.dtype == types.int8
    add = builder.add if integer else builder.fadd
    zeros = ir.Constant(ir.VectorType(_I32 if integer else _F32, LANES // 4), None)
    totals = [cgutils.alloca_once_value(builder, zeros) for _ in starts]
    with cgutils.for_range_slice(builder, size(0), width, size(LANES)) as (offset, _):
        if count > 1:
            ahead = builder.add(builder.mul(arguments[3], width), builder.mul(offset, size(count)))
            _prefetch(builder, builder.gep(matrix.data, [ahead]), count * LANES * weights.dtype.bitwidth // 8)
        values = _load(context, builder, vector.data, operand, offset)
        for start, total in zip(starts, totals, strict=True):
            pair = _load(context, builder, start, weights, offset), values
            if integer:
                products = builder.mul(*(builder.sext(part, ir.VectorType(_I32, LANES)) for part in pair))
                products = add(*_neighbours(builder, products))
            else:
                products = add(*_halves(builder, builder.fmul(*pair)))
            builder.store(add(builder.load(total), add(*_halves(builder, products))), total)
    folded = [add(*_halves(builder, builder.load(total))) for total in totals]  # four lanes each
    while len(folded) > 1:
        folded = [add(*_neighbours(builder, *folded[i : i + 2])) for i in range(0, len(folded), 2)]
    sums = folded[0]
    while sums.type.count > count:
        sums = add(*_neighbours(builder, sums))
    return builder.sitofp(sums, ir.VectorType(_F32, count)) if integer else sums


def _prefetch(builder: Any, start: Any, length: int) -> None:
    """Only a hint, so an address past the end of an array does no harm."""
    start = builder.bitcast(start, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [start.type, _I32, _I32, _I32])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for offset in range(0, length, CACHE_LINE_BYTES):
        builder.call(prefetch, [builder.gep(start, [_I32(offset)]), _I32(0), _I32(2), _I32(1)])


def _load(context: Any, builder: Any, start: Any, array: Any, offset: Any) -> Any:
    lanes = ir.VectorType(context.get_data_type(array.dtype), LANES)
    return builder.load(builder.bitcast(builder.gep(start, [offset]), lanes.as_pointer()), align=1)


def _halves(builder: Any, vector: Any) -> list[Any]:
    count = vector.type.count
    return [_lanes(builder, vector, vector, half) for half in (range(count // 2), range(count // 2, count))]


def _neighbours(builder: Any, *vectors: Any) -> list[Any]:
    """The even and the odd lanes of one vector, or of two end to end."""
    count = sum(vector.type.count for vector in vectors)
    return [_lanes(builder, vectors[0], vectors[-1], range(first, count, 2)) for first in (0, 1)]


def _lanes(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


@intrinsic
def float_from_bits(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, _, values: builder.bitcast(values[0], _F32)


def as_operand(values: Any, weights: Any) -> tuple[np.ndarray, np.float32]:
    """`values` in the form that `dot` takes beside `weights`, and the factor that undoes its scaling."""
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
    peak = np.float32(1e-30)
    for i in range(len(values)):
        peak = max(peak, abs(values[i]))
    # As many steps as int16 has, or fewer if a whole row's sum could leave int32.
    factor = np.float32(min(32767, 2**31 // (128 * weights.shape[1]))) / peak
    operand = np.zeros(weights.shape[1], np.int16)
    for i in range(len(values)):
        operand[i] = np.int16(np.rint(values[i] * factor))
    return operand, np.float32(1) / factor
