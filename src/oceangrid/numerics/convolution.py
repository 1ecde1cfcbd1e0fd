"""The layers of a convolutional network on (channel, row, column) float32 arrays.

Importing torch takes longer than these take for ten million output cells, and no result here
depends on the shape of the array.
"""

import numpy as np

from oceangrid.numerics.jit import Array
from oceangrid.numerics.matrix_product import multiply_strided
from oceangrid.numerics.simd import LANE_COUNT


def convolve_channels(values: Array, weight: Array, bias: Array) -> Array:
    """Cross-correlate with an (output, input, side, side) `weight`, with zeros beyond the edges."""
    channel_count, row_count, column_count = values.shape
    side = weight.shape[-1]
    radius = side // 2
    width = column_count + 2 * radius
    length = max(row_count * width, LANE_COUNT)
    # An odd number of cache lines per channel keeps the channels in different cache sets.
    pitch = ((length + side * width) // LANE_COUNT + 1 | 1) * LANE_COUNT
    padded = np.zeros((channel_count, pitch), np.float32)
    image = padded[:, radius * width : (radius + row_count) * width].reshape(-1, row_count, width)
    image[:, :, radius : radius + column_count] = values
    channels, rows, columns = np.indices((channel_count, side, side)).reshape(3, -1)
    offsets = channels * pitch + rows * width + columns
    product = multiply_strided(weight.reshape(len(weight), -1), padded.ravel(), offsets, length)
    product = product[:, : row_count * width].reshape(-1, row_count, width)
    return product[:, :, :column_count] + bias[:, None, None]


def average_blocks(values: Array) -> Array:
    """Average blocks of 2×2 cells on the last two axes, which have even lengths."""
    rows = values[..., ::2, :] + values[..., 1::2, :]
    return np.float32(0.25) * (rows[..., ::2] + rows[..., 1::2])


def upsample_bilinearly(values: Array) -> Array:
    """Split each cell of the last two axes into 2×2, by linear interpolation between centres."""
    for axis in (-1, -2):
        shape = list(values.shape)
        shape[axis] *= 2
        doubled = np.empty(shape, np.float32)
        source = np.moveaxis(values, axis, 0)
        target = np.moveaxis(doubled, axis, 0)
        steps = np.float32(0.25) * (source[1:] - source[:-1])
        np.add(source[:-1], steps, out=target[1:-1:2])
        np.subtract(source[1:], steps, out=target[2:-1:2])
        target[0] = source[0]
        target[-1] = source[-1]
        values = doubled
    return values
