"""The innermost loops, over channels, written with explicit vectors.

numba's own vectoriser does not keep a block of sums in registers, and gives up on loops as short as the channels of a
segmentation network. BLAS needs its input copied, and is slow on such narrow layers too. LLVM maps these vectors onto
whatever the processor has.
"""

import functools
import os
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen

intrinsic: Any = extending.intrinsic

_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", codegen.get_host_cpu_features())
LANES = 8 if "+avx512f" in _FEATURES else 4
"""Channels handled at once: as many as let `ROWS` vectors stay in registers."""
ROWS = 12
BANDS = ROWS // 3

_INDEX, _SMALL = ir.IntType(64), ir.IntType(32)
_VECTOR, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(_INDEX, LANES)


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer())


def _load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(_at(builder, pointer, offset), align=8)


def _repeat(builder: Any, number: Any) -> Any:
    head = builder.insert_element(ir.VectorType(number.type, LANES)(ir.Undefined), number, _SMALL(0))
    return builder.shuffle_vector(head, head, ir.VectorType(_SMALL, LANES)(None))


def _multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _store(builder: Any, vector: Any, pointer: Any, offset: Any, lanes: Any) -> None:
    """Store the first ``lanes`` lanes."""
    live = builder.icmp_signed("<", _BITS([_INDEX(lane) for lane in range(LANES)]), _repeat(builder, lanes))
    kind = ir.FunctionType(ir.VoidType(), [_VECTOR, _VECTOR.as_pointer(), _SMALL, live.type])
    store = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.store.v{LANES}f64.p0")
    builder.call(store, [vector, _at(builder, pointer, offset), _SMALL(8), live])


@intrinsic
def add_scaled(_: Any, values: Any, target: Any, source: Any, scale: Any, count: Any, keep: Any) -> Any:
    """Add ``scale`` times ``count`` values to as many others, or unless ``keep``, overwrite them.

    It may read up to `LANES` values past either.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, target, source, scale, count, keep = arguments
        values = _data(context, builder, signature.args[0], array)
        with cgutils.for_range_slice(builder, _INDEX(0), count, _INDEX(LANES)) as (done, _):
            place = builder.add(target, done)
            total = cgutils.alloca_once_value(builder, _VECTOR(None))
            with builder.if_then(keep):
                builder.store(_load(builder, values, place), total)
            term = _load(builder, values, builder.add(source, done))
            result = _multiply_add(builder, _repeat(builder, scale), term, builder.load(total))
            _store(builder, result, values, place, builder.sub(count, done))
        return context.get_dummy_value()

    return types.void(values, types.int64, types.int64, types.float64, types.int64, types.boolean), generate


@intrinsic
def multiply_tile(_: Any, values: Any, taps: Any, members: Any, block: Any, layer: Any, banded: Any) -> Any:
    """Compute `LANES` output channels of a convolution at the positions in ``members``.

    ``block`` is a vector of biases, then one of weights for each tap and input channel. There are `ROWS` members; or
    when ``banded``, `BANDS` of them, each with a centre, a slope, which takes no bias, and a radius, which also takes
    the weights' absolute values. ``layer`` holds the numbers that `_tile` names.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = [_data(context, builder, signature.args[i], arguments[i]) for i in range(4)]
        numbers = cgutils.unpack_tuple(builder, arguments[4])
        with builder.if_else(arguments[5]) as branches:
            for branch, planes in zip(branches, (3, 1), strict=True):
                with branch:
                    _tile(builder, planes, *arrays, *numbers)
        return context.get_dummy_value()

    return types.void(values, taps, members, block, layer, types.boolean), generate


def _tile(builder: Any, planes: int, values: Any, taps: Any, members: Any, block: Any, *layer: Any) -> None:
    plane_size, width, depth, source, source_stride, target, target_stride, lanes = layer
    positions = [builder.load(builder.gep(members, [_INDEX(row)])) for row in range(ROWS // planes)]
    tables = [builder.gep(taps, [builder.mul(position, width)]) for position in positions]
    starts = [builder.gep(values, [builder.mul(plane_size, _INDEX(plane))]) for plane in range(planes)]
    bias = _load(builder, block, _INDEX(0))
    totals = [
        [cgutils.alloca_once_value(builder, _VECTOR(None) if p else bias) for _ in positions] for p in range(planes)
    ]
    with cgutils.for_range(builder, width) as tap:
        reads = [builder.sext(builder.load(builder.gep(table, [tap.index])), _INDEX) for table in tables]
        with builder.if_then(builder.icmp_signed(">=", functools.reduce(builder.and_, reads), _INDEX(0)), likely=True):
            offsets = [builder.add(source, builder.mul(read, source_stride)) for read in reads]
            first = builder.add(builder.mul(tap.index, depth), _INDEX(1))
            with cgutils.for_range(builder, depth) as channel:
                weight = _load(builder, block, builder.mul(builder.add(first, channel.index), _INDEX(LANES)))
                size = builder.and_(builder.bitcast(weight, _BITS), _BITS([_INDEX(2**63 - 1)] * LANES))
                factors = weight, weight, builder.bitcast(size, _VECTOR)
                for start, row, factor in zip(starts, totals, factors, strict=False):
                    inputs = builder.gep(start, [channel.index])
                    for offset, total in zip(offsets, row, strict=True):
                        number = _repeat(builder, builder.load(builder.gep(inputs, [offset])))
                        builder.store(_multiply_add(builder, number, factor, builder.load(total)), total)
    for start, row in zip(starts, totals, strict=True):
        for position, total in zip(positions, row, strict=True):
            _store(
                builder, builder.load(total), start, builder.add(target, builder.mul(position, target_stride)), lanes
            )
