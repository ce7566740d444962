"""One register-sized block of a float32 matrix product, for Numba kernels that keep their data in cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

import featcache_stats.common  # noqa: F401  (gives Numba a writable cache in a read-only install)

Floats = NDArray[np.float32]

# The block that fills the vector registers of the CPU that Numba compiles, and caches, for.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
ROWS = 6
COLUMNS = 64 if "+avx512f" in _FEATURES else 16

kernel = njit(nogil=True, cache=True, fastmath={"contract"})


@kernel
def aligned(size: int) -> Floats:
    """Uninitialised floats that start on a cache line."""
    spare = np.empty(size + 16, np.float32)
    start = (16 - np.intp(spare.ctypes.data) // 4 % 16) % 16
    return spare[start : start + size]


@intrinsic
def multiply_block(typing_context: Any, left: Any, right: Any, out: Any, depth: Any) -> Any:
    """out = left @ right for one block, summed in vector registers, which Numba's own loops never manage.

    Each matrix is given as (array, index of its first float, floats from one row to the next).
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), COLUMNS)
        lane = ir.IntType(32)
        zeros = ir.Constant(vector, None)

        def address(matrix: int, row: Any, column: Any) -> Any:
            array, start, step = cgutils.unpack_tuple(builder, arguments[matrix])
            data = context.make_array(signature.args[matrix][0])(context, builder, array).data
            return builder.gep(data, [builder.add(builder.add(start, column), builder.mul(row, step))])

        rows = [cgutils.intp_t(row) for row in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
        with cgutils.for_range(builder, arguments[3]) as loop:
            weights = builder.load(builder.bitcast(address(1, loop.index, rows[0]), vector.as_pointer()), align=4)
            for row, total in zip(rows, sums, strict=True):
                value = builder.insert_element(zeros, builder.load(address(0, row, loop.index)), lane(0))
                repeated = builder.shuffle_vector(value, zeros, ir.Constant(ir.VectorType(lane, COLUMNS), None))
                product = builder.fmul(repeated, weights, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), builder.bitcast(address(2, row, rows[0]), vector.as_pointer()), align=4)

    return types.void(left, right, out, depth), generate
