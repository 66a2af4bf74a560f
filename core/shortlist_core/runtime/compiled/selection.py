"""Finds the largest of many values without a heap, by comparing 64 at a time with a cut."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shortlist_core.runtime.compiled import llvm
from shortlist_core.system.jit import compiled, inlined

NOTHING = np.float32(-np.inf)
RUN = 64
"""Values to select from are padded with `NOTHING` to a multiple of this."""


@intrinsic
def _above(typing: Any, values: Any, at: Any, cut: Any) -> Any:
    """Bit i tells whether values[at + i] > cut."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = llvm.load(
            builder, context.make_array(values)(context, builder, arguments[0]).data, arguments[1], RUN
        )
        return builder.bitcast(
            builder.fcmp_ordered(">", run, llvm.broadcast(builder, arguments[2], RUN)), llvm.I64
        )

    return types.int64(values, types.intp, types.float32), generate


@intrinsic
def _raise(typing: Any, maxima: Any, lane: Any, values: Any, at: Any) -> Any:
    """maxima[lane + i] = max(maxima[lane + i], values[at + i]). numba's own loop is slower."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 2)
        )
        old, new = (
            llvm.load(builder, target, arguments[1], RUN),
            llvm.load(builder, source, arguments[3], RUN),
        )
        llvm.store(
            builder, builder.select(builder.fcmp_ordered(">", new, old), new, old), target, arguments[1]
        )

    return types.void(maxima, types.intp, values, types.intp), generate


@intrinsic
def _bit_count(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def _lowest_bit(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(
        values[0], ir.IntType(1)(1)
    )


@compiled
def padded(count: int) -> np.ndarray:
    """Room for so many values, with the padding filled in."""
    values = np.empty((count // RUN + 1) * RUN, np.float32)
    for i in range(len(values) - RUN, len(values)):
        values[np.uint64(i)] = NOTHING
    return values


@compiled
def largest(values: np.ndarray) -> np.float32:
    """Compares the floats' bits as integers, since a maximum of floats does not vectorise."""
    top = np.int32(-0x7F800001)  # −∞
    for i in range(len(values)):
        bits = np.float32(values[i]).view(np.int32)
        top = max(top, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32)


@compiled
def count_above(values: np.ndarray, cut: np.float32) -> int:
    count = 0
    for at in range(0, len(values), RUN):
        count += _bit_count(_above(values, at, cut))
    return count


@compiled
def positions_above(values: np.ndarray, cut: np.float32) -> np.ndarray:
    positions, found = np.empty(len(values), np.uint32), 0
    for at in range(0, len(values), RUN):
        bits = _above(values, at, cut)
        while bits:
            positions[np.uint64(found)] = at + _lowest_bit(bits)
            found, bits = found + 1, bits & (bits - 1)
    return positions[:found]


@compiled
def gathered(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """values[positions], padded."""
    taken = padded(len(positions))
    for i in range(len(positions)):
        taken[i] = values[positions[i]]
    return taken


@compiled
def _bracket(values: np.ndarray, low: np.float32, least: int, most: int) -> tuple[np.float32, np.float32]:
    """Bisects for a `low` with `least` to `most` values above it. If ties forbid that, they equal `high`."""
    high, found = largest(values), count_above(values, low)
    reach = np.float32(8) + abs(high) / np.float32(64)
    while found > most:
        middle = max(low / np.float32(2) + high / np.float32(2), high - reach)
        if not low < middle < high:
            break
        above, reach = count_above(values, middle), reach + reach
        low, high, found = (middle, high, above) if above >= least else (low, middle, found)
    return low, high


@inlined
def _lane_maxima(values: np.ndarray, lanes: int) -> np.ndarray:
    maxima = np.full(lanes, NOTHING, np.float32)
    for start in range(0, len(values), lanes):
        for lane in range(0, min(lanes, len(values) - start), RUN):
            _raise(maxima, lane, values, start + lane)
    return maxima


@compiled
def best_positions(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` largest values are, in order of position. Earlier ones win ties."""
    # Each lane's maximum is another value, so a cut under `count` of them leaves enough, and few more.
    maxima = _lane_maxima(values, min(len(values), (2 * count + RUN - 1) // RUN * RUN))
    low = _bracket(maxima, NOTHING, count, count + count // 8)[0]
    positions = positions_above(values, low)
    candidates = gathered(values, positions)
    low, high = _bracket(candidates, low, count, count)
    room, kept = count - count_above(candidates, high), 0
    for i in range(len(positions)):
        between = (low < candidates[i]) & (candidates[i] <= high) & (room > 0)
        positions[np.uint64(kept)] = positions[i]
        kept, room = kept + ((candidates[i] > high) | between), room - between
    return positions[:kept]


@compiled
def ranked_positions(values: np.ndarray, count: int) -> np.ndarray:
    """`best_positions`, the largest first."""
    positions = best_positions(values, count)
    best, ranked = gathered(values, positions), np.full(len(positions), -1, np.int64)
    for i in range(len(positions)):
        rank = count_above(best, best[i])
        while ranked[rank] >= 0:
            rank += 1
        ranked[rank] = positions[i]
    return ranked
