"""Shorthands for writing vector instructions with an LLVM builder."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
CACHE_LINE_BYTES = 64


def load(builder: Any, start: Any, offset: Any, count: int) -> Any:
    kind = ir.VectorType(start.type.pointee, count)
    return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)


def store(builder: Any, vector: Any, start: Any, offset: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(start, [offset]), vector.type.as_pointer()), align=1)


def pick(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """These lanes of two vectors, end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def halves(builder: Any, vector: Any) -> list[Any]:
    count = vector.type.count
    return [pick(builder, vector, vector, half) for half in (range(count // 2), range(count // 2, count))]


def broadcast(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return pick(builder, one, one, [0] * count)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def prefetch(builder: Any, start: Any, length: int = 1) -> None:
    """Only a hint, so an address past the end of an array does no harm."""
    start = builder.bitcast(start, cgutils.voidptr_t)
    for offset in range(0, length, CACHE_LINE_BYTES):
        line = builder.gep(start, [I32(offset)])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))
