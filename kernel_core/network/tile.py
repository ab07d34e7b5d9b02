"""The innermost loops, over channels, written with explicit vectors.

numba's own vectoriser does not keep a block of sums in registers, and gives up on loops as short as the channels of a
segmentation network. BLAS needs its input copied, and is slow on such narrow layers too. LLVM maps these vectors onto
whatever the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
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
def multiply_tile(
    _: Any, values: Any, table: Any, taps: Any, block: Any, depth: Any, first: Any, column: Any, lanes: Any, banded: Any
) -> Any:
    """Compute ``lanes`` output channels of a convolution, from ``column`` on, for `ROWS` rows.

    ``block`` is a vector of biases, then vectors of weights. For each ``tap < taps``, ``table[tap]`` says where in
    ``values`` each row reads, and last where in ``block`` the tap's weights are; ``table[taps]`` says where each row
    is written. A row reads ``depth`` channels, from ``first`` on. When ``banded``, the rows are `BANDS` centres, then
    as many slopes, which take no bias, and as many radii, which also take the weights' absolute values.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, taps, _, depth, first, column, lanes, banded = arguments
        values, table, block = (_data(context, builder, signature.args[i], arguments[i]) for i in (0, 1, 3))

        def entries(line: Any) -> list[Any]:
            start = builder.gep(table, [builder.mul(line, _INDEX(ROWS + 1))])
            return [builder.load(builder.gep(start, [_INDEX(row)])) for row in range(ROWS + 1)]

        sign_mask = _repeat(builder, builder.select(banded, _INDEX(2**63 - 1), _INDEX(-1)))
        bias = _load(builder, block, _INDEX(0))
        later = builder.select(banded, _VECTOR(None), bias)
        totals = [cgutils.alloca_once_value(builder, bias if row < BANDS else later) for row in range(ROWS)]
        source = builder.gep(values, [first])
        with cgutils.for_range(builder, taps) as tap:
            *starts, own = entries(tap.index)
            rows, weights = [builder.gep(source, [start]) for start in starts], builder.gep(block, [own])
            with cgutils.for_range(builder, depth) as channel:
                weight = _load(builder, weights, builder.mul(channel.index, _INDEX(LANES)))
                size = builder.bitcast(builder.and_(builder.bitcast(weight, _BITS), sign_mask), _VECTOR)
                for row, total in enumerate(totals):
                    number = _repeat(builder, builder.load(builder.gep(rows[row], [channel.index])))
                    factor = weight if row < 2 * BANDS else size
                    builder.store(_multiply_add(builder, number, factor, builder.load(total)), total)
        for total, start in zip(totals, entries(taps), strict=False):
            _store(builder, builder.load(total), builder.gep(values, [column]), start, lanes)
        return context.get_dummy_value()

    whole = types.int64
    return types.void(values, table, whole, block, whole, whole, whole, whole, types.boolean), generate
