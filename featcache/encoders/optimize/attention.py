"""Softmax attention on one CPU core, a few queries at a time, so that their scores never leave the first cache.

torch's own goes through MKL, which does not use AVX-512 on AMD's CPUs.
"""

import numpy as np
from numba import njit, uintp

from featcache.encoders.optimize.microkernel import COLUMNS, ROWS, Floats, aligned, kernel, multiply_block

_LOG2_E = 1.4426950408889634
# A score this many powers of two below the largest counts as that, which keeps denormals out of the products.
_LEAST_EXPONENT = np.float32(-64)
# Taylor's series of 2**x, highest power first. For |x| <= 0.5 it is within 2e-7.
_C6, _C5, _C4, _C3, _C2, _C1, _C0 = (np.log(2) ** np.arange(7) / [1, 1, 2, 6, 24, 120, 720])[::-1].astype(np.float32)


@kernel
def attend(qkv: Floats, scale: float, out: Floats) -> None:
    """From (n, tokens, 3, heads, depth) queries, keys and values to `out`, (n, tokens, heads, depth)."""
    count, tokens, _, heads, depth = qkv.shape
    key_blocks = -(-tokens // COLUMNS)
    value_blocks = -(-depth // COLUMNS)
    queries = aligned(ROWS * depth).reshape(ROWS, depth)
    keys = aligned(key_blocks * depth * COLUMNS).reshape(key_blocks, depth, COLUMNS)
    values = aligned(tokens * value_blocks * COLUMNS).reshape(tokens, value_blocks * COLUMNS)
    scores = aligned(ROWS * key_blocks * COLUMNS).reshape(ROWS, key_blocks * COLUMNS)
    mixed = aligned(ROWS * value_blocks * COLUMNS).reshape(ROWS, value_blocks * COLUMNS)
    totals = aligned(ROWS)
    queries[:] = 0
    keys[:] = 0
    values[:] = 0
    factor = np.float32(scale * _LOG2_E)
    for image in range(count):
        for head in range(heads):
            for token in range(tokens):
                for channel in range(depth):
                    keys[token // COLUMNS, channel, token % COLUMNS] = qkv[image, token, 1, head, channel]
                for channel in range(depth):
                    values[token, channel] = qkv[image, token, 2, head, channel]
            for first in range(0, tokens, ROWS):
                rows = min(ROWS, tokens - first)
                for row in range(rows):
                    for channel in range(depth):
                        queries[row, channel] = factor * qkv[image, first + row, 0, head, channel]
                _weigh_values(queries, keys, values, scores, totals, mixed)
                for row in range(rows):
                    share = np.float32(1) / totals[row]
                    for channel in range(depth):
                        out[image, first + row, head, channel] = share * mixed[row, channel]


@kernel
def _weigh_values(queries: Floats, keys: Floats, values: Floats, scores: Floats, totals: Floats, mixed: Floats) -> None:
    """Fill `mixed` with the values' weighted sums for a block of queries, and `totals` with the weights' sums."""
    key_blocks, depth, _ = keys.shape
    tokens, padded_depth = values.shape
    for block in range(key_blocks):
        multiply_block(  # type: ignore[call-arg]
            (queries, 0, depth),
            (keys, block * depth * COLUMNS, COLUMNS),
            (scores, block * COLUMNS, scores.shape[1]),
            depth,
        )
    for row in range(ROWS):
        totals[row] = _exponentiate(scores[row], tokens)
    for column in range(0, padded_depth, COLUMNS):
        multiply_block(  # type: ignore[call-arg]
            (scores, 0, scores.shape[1]), (values, column, padded_depth), (mixed, column, padded_depth), tokens
        )


@njit(nogil=True, cache=True, fastmath=True)
def _exponentiate(scores: Floats, count: int) -> np.float32:
    """Replace the first `count` scores by 2**(score - largest), and return their sum."""
    # The padding is worked on too, since a loop's remainder is not vectorised.
    scores[count:] = -1e30
    bits = scores.view(np.int32)
    # Floats are ordered as these integers are, whose maximum vectorises.
    highest = np.int32(-(2**31))
    for index in range(len(scores)):
        value = bits[uintp(index)]
        highest = max(highest, np.int32(value ^ ((value >> 31) & 0x7FFFFFFF)))
    largest = np.int32(highest ^ ((highest >> 31) & 0x7FFFFFFF)).view(np.float32)
    total = np.float32(0)
    for index in range(len(scores)):
        exponent = scores[uintp(index)] - largest
        exponent = exponent if exponent > _LEAST_EXPONENT else _LEAST_EXPONENT
        whole = np.rint(exponent)
        x = exponent - whole
        power = (((((_C6 * x + _C5) * x + _C4) * x + _C3) * x + _C2) * x + _C1) * x + _C0
        weight = power * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
        scores[uintp(index)] = weight
        total += weight
    return total
