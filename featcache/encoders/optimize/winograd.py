"""A 3×3 convolution of stride 1 by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

Images are float32 (n, h, w, c). A 6×6 tile of input gives a 4×4 tile of output, and a strip is one row of tiles.
Channels are innermost everywhere. Indices are unsigned, since Numba's handling of negative ones stops vectorisation.
"""

import numpy as np
from numba import uintp

from featcache.encoders.optimize.microkernel import COLUMNS, ROWS, Floats, aligned, kernel, multiply_block

Six = tuple[np.float32, ...]

# Transformed tiles are made this many floats at a time, so that they stay in cache. Larger weights would not, and
# are then used on as many tiles as they hold floats.
_CACHED_FLOATS = 2**16

_FILTER_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TWO = np.float32(2)
_FOUR = np.float32(4)
_FIVE = np.float32(5)
_EIGHT = np.float32(8)


def transform_filters(weight: Floats) -> Floats:
    """Turn (out, in, 3, 3) filters into (36, blocks of columns, in, columns), padded with zeros."""
    outputs, inputs = weight.shape[:2]
    padded = np.pad(weight, [(0, -outputs % COLUMNS), (0, 0), (0, 0), (0, 0)])
    blocks = padded.reshape(-1, COLUMNS, inputs, 9).transpose(0, 2, 1, 3).reshape(-1, 9)
    filters = aligned(36 * len(blocks)).reshape(36, -1)
    np.matmul(np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(np.float32), blocks.T, out=filters)
    return filters.reshape(36, -1, inputs, COLUMNS)


@kernel
def convolve(
    images: Floats, filters: Floats, padding: int, bias: Floats, residual: Floats, floor: np.float32, out: Floats
) -> None:
    """Write max(convolution + bias + residual, floor) to `out`. An empty `residual` counts as zeros."""
    inputs = images.shape[3]
    outputs = filters.shape[1] * COLUMNS
    down = (out.shape[1] + 3) // 4
    across = (out.shape[2] + 3) // 4
    strips = len(images) * down
    floats = _CACHED_FLOATS if filters.size <= 4 * _CACHED_FLOATS else filters.size
    step = min(strips, max(1, floats // (across * 36 * inputs)))
    room = -(-step * across // ROWS) * ROWS
    tiles = aligned(room * 36 * inputs).reshape(room, 36, inputs)
    products = aligned(room * 36 * outputs).reshape(room, 36, outputs)
    for first in range(0, strips, step):
        last = min(first + step, strips)
        _transform_input(images, padding, down, across, first, last, tiles)
        _multiply(tiles, (last - first) * across, filters, products)
        _transform_output(products, bias, residual, floor, first, last, out)


@kernel
def _six(row: Floats, at: int, step: int) -> Six:
    return (
        row[uintp(at)], row[uintp(at + step)], row[uintp(at + 2 * step)],
        row[uintp(at + 3 * step)], row[uintp(at + 4 * step)], row[uintp(at + 5 * step)],
    )  # fmt: skip


@kernel
def _spread(values: Six) -> Six:
    a, b, c, d, e, f = values
    even = e - _FOUR * c
    odd = d - _FOUR * b
    near = e - c
    far = _TWO * (d - b)
    return _FOUR * a - _FIVE * c + e, even + odd, even - odd, near + far, near - far, _FOUR * b - _FIVE * d + f


@kernel
def _gather(values: Six) -> tuple[np.float32, ...]:
    a, b, c, d, e, f = values
    return a + (b + c) + (d + e), (b - c) + _TWO * (d - e), (b + c) + _FOUR * (d + e), (b - c) + _EIGHT * (d - e) + f


@kernel
def _transform_input(
    images: Floats, padding: int, down: int, across: int, first: int, last: int, tiles: Floats
) -> None:
    count, height, width, channels = images.shape
    line = width * channels
    span = (4 * across + 2) * channels
    rows = images.reshape(count, height, line)
    flat = tiles.reshape(-1)
    start = 0
    blank = aligned(line)
    strip = aligned(6 * span)
    blank[:] = 0
    strip[:] = 0
    for index in range(first, last):
        image = rows[index // down]
        top = index % down * 4 - padding
        a = image[top] if top >= 0 else blank
        b = image[top + 1] if top + 1 < height else blank
        c = image[top + 2] if top + 2 < height else blank
        d = image[top + 3] if top + 3 < height else blank
        e = image[top + 4] if top + 4 < height else blank
        f = image[top + 5] if top + 5 < height else blank
        for x in range(line):
            spread = _spread((a[x], b[x], c[x], d[x], e[x], f[x]))
            for k in range(6):
                strip[uintp(k * span + padding * channels + x)] = spread[k]
        for tile in range(across):
            for row in range(6):
                for channel in range(channels):
                    spread = _spread(_six(strip, row * span + 4 * tile * channels + channel, channels))
                    for k in range(6):
                        flat[uintp(start + k * channels + channel)] = spread[k]
                start += 6 * channels
    # The tiles that only fill up the last block of rows must hold no denormals, which are slow to multiply.
    flat[start : start + (ROWS - 1) * 36 * channels] = 0


@kernel
def _transform_output(
    products: Floats, bias: Floats, residual: Floats, floor: np.float32, first: int, last: int, out: Floats
) -> None:
    count, height, width, channels = out.shape
    down = (height + 3) // 4
    across = (width + 3) // 4
    padded = products.shape[2]
    line = width * channels
    span = 4 * across * channels
    rows = out.reshape(count, height, line)
    added = residual.reshape(-1)
    flat = products.reshape(-1)
    start = 0
    strip = aligned(6 * span)
    four = aligned(4 * line)
    for index in range(first, last):
        image = index // down
        top = index % down * 4
        for tile in range(across):
            # A tile's element (1, 1) is added once to each of its pixels, so it can carry the bias.
            for channel in range(channels):
                flat[uintp(start + 7 * padded + channel)] += bias[channel]
            for row in range(6):
                for channel in range(channels):
                    gathered = _gather(_six(flat, start + channel, padded))
                    for k in range(4):
                        strip[uintp(row * span + (4 * tile + k) * channels + channel)] = gathered[k]
                start += 6 * padded
        for x in range(line):
            gathered = _gather(_six(strip, x, span))
            for k in range(4):
                four[uintp(k * line + x)] = gathered[k]
        for k in range(min(4, height - top)):
            target = rows[image, top + k]
            at = (image * height + top + k) * line
            for x in range(line):
                value = four[uintp(k * line + x)] + (added[uintp(at + x)] if added.size else np.float32(0))
                target[x] = floor if value < floor else value


@kernel
def _multiply(tiles: Floats, count: int, filters: Floats, products: Floats) -> None:
    """The 36 matrix products. On AMD's CPUs torch's `bmm` runs them at under half this speed."""
    _, blocks, inputs, _ = filters.shape
    outputs = blocks * COLUMNS
    for element in range(36):
        for block in range(blocks):
            for row in range(0, count, ROWS):
                multiply_block(  # type: ignore[call-arg]
                    (tiles, (row * 36 + element) * inputs, 36 * inputs),
                    (filters, (element * blocks + block) * inputs * COLUMNS, COLUMNS),
                    (products, (row * 36 + element) * outputs + block * COLUMNS, 36 * outputs),
                    inputs,
                )
