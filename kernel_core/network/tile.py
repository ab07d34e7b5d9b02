"""The innermost loop of a convolution, written with explicit vectors.

numba's own vectoriser does not keep a block of sums in registers, and BLAS needs its input copied and is slow on the
narrow layers of segmentation networks. LLVM maps these vectors onto whatever the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES else 4
"""Output channels summed at once: as many as let `ROWS` vectors stay in registers."""
ROWS = 12
RADIUS_ROWS = 4


@intrinsic
def multiply_tile(
    _: Any, values: Any, reads: Any, taps: Any, weights: Any, depth: Any, enclosing: Any, sums: Any, stride: Any
) -> Any:
    """``sums[row * stride + lane] = Σ values[reads[tap, row] + i] * weights[reads[tap, ROWS] + i * LANES + lane]``.

    The sum is over ``tap < taps`` and ``i < depth``. When ``enclosing``, the last `RADIUS_ROWS` rows use |weights|.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, taps, _, depth, enclosing, _, stride = arguments
        values, reads, weights, sums = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1, 3, 6)
        )
        index = ir.IntType(64)
        vector, bits = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(index, LANES)

        def vector_at(pointer: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())

        def repeat(number: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        sign_mask = repeat(builder.select(enclosing, index(2**63 - 1), index(-1)), bits)
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, taps) as tap:
            entry = builder.gep(reads, [builder.mul(tap.index, index(ROWS + 1))])
            starts = [builder.load(builder.gep(entry, [index(row)])) for row in range(ROWS + 1)]
            rows = [builder.gep(values, [start]) for start in starts[:ROWS]]
            block = builder.gep(weights, [starts[ROWS]])
            with cgutils.for_range(builder, depth) as channel:
                weight = builder.load(vector_at(block, builder.mul(channel.index, index(LANES))), align=8)
                size = builder.bitcast(builder.and_(builder.bitcast(weight, bits), sign_mask), vector)
                for row, total in enumerate(totals):
                    number = repeat(builder.load(builder.gep(rows[row], [channel.index])), vector)
                    term = builder.fmul(number, weight if row < ROWS - RADIUS_ROWS else size, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, total in enumerate(totals):
            builder.store(builder.load(total), vector_at(sums, builder.mul(index(row), stride)), align=8)
        return context.get_dummy_value()

    whole = types.int64
    return types.void(values, reads, whole, weights, whole, types.boolean, sums, whole), generate
