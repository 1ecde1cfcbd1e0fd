"""Interpolation from regular nodes: doubling a grid's resolution, and sampling many channels."""

import math

import numpy as np

from oceangrid.numerics.jit import Array, jit_kernel

# Weights of the three nodes on each side of a midpoint: Keys' fourth-order cubic, and linear.
CUBIC_MIDPOINT_WEIGHTS = np.array([56, -9, 1], np.float32) / np.float32(96)
LINEAR_MIDPOINT_WEIGHTS = np.array([0.5, 0, 0], np.float32)


@jit_kernel
def double_resolution(coarse: Array, weights: Array, first: tuple[int, int], fine: Array) -> None:
    """Interpolate a grid to its nodes and their midpoints.

    Parameters
    ----------
    coarse : (row_count, column_count) float32 array
        The nodes, with two more before and three more after those that `fine` spans.
    weights : (3,) float32 array
        Weights of the nearest, second and third pair of nodes around a midpoint.
    first : tuple of int
        1 if the first row, or column, of `fine` is a midpoint, and 0 if it is a node.
    fine : float32 array
        Receives the values.
    """
    near, middle, far = weights[0], weights[1], weights[2]
    width = coarse.shape[1]
    line = np.empty(width, np.float32)
    doubled = np.empty(2 * (width - 5), np.float32)
    for row in range(len(fine)):
        top = (row + first[0]) >> 1
        if (row + first[0]) & 1:
            for j in range(width):
                line[j] = (
                    near * (coarse[top + 2, j] + coarse[top + 3, j])
                    + middle * (coarse[top + 1, j] + coarse[top + 4, j])
                    + far * (coarse[top, j] + coarse[top + 5, j])
                )
        else:
            for j in range(width):
                line[j] = coarse[top + 2, j]
        for j in range(width - 5):
            doubled[2 * j] = line[j + 2]
            doubled[2 * j + 1] = (
                near * (line[j + 2] + line[j + 3])
                + middle * (line[j + 1] + line[j + 4])
                + far * (line[j] + line[j + 5])
            )
        shifted = doubled[first[1] :]
        for j in range(fine.shape[1]):
            fine[row, j] = shifted[j]


@jit_kernel
def sample_channels(channels: Array, rows: Array, columns: Array) -> Array:
    """Interpolate every channel bilinearly.

    Parameters
    ----------
    channels : (channel_count, row_count, column_count) float32 array
        The grids.
    rows, columns : (point_count,) float array
        Fractional indices, from 0 to below the last index.

    Returns
    -------
    samples : (channel_count, point_count) float32 array
        The interpolated values.
    """
    samples = np.empty((len(channels), len(rows)), np.float32)
    for point in range(len(rows)):
        lower = np.uint64(math.floor(rows[point]))
        left = np.uint64(math.floor(columns[point]))
        upper = lower + np.uint64(1)
        right = left + np.uint64(1)
        y = np.float32(rows[point] - lower)
        x = np.float32(columns[point] - left)
        for k in range(len(channels)):
            south = channels[k, lower, left]
            south += x * (channels[k, lower, right] - south)
            north = channels[k, upper, left]
            north += x * (channels[k, upper, right] - north)
            samples[k, point] = south + y * (north - south)
    return samples
