"""Grouping of points by key or block, and connected-component labelling of cells."""

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from oceangrid.numerics.jit import Array, jit_kernel

_BANDS_PER_BLOCK = 256  # row bands by which the points of one block are ordered


def group_by_key(keys: Array) -> list[Array]:
    """Return the ascending indices of each distinct integer key, in ascending key order."""
    if len(keys) == 0:
        return []
    if (low := keys.min()) == keys.max():
        return [np.arange(len(keys))]
    keys = keys - low
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def group_by_block(rows: Array, columns: Array, block_size: int) -> list[Array]:
    """Return the point indices of each non-empty square block of `block_size` cells a side."""
    if len(rows) == 0:
        return []
    block_rows = rows // block_size
    block_columns = columns // block_size
    return group_by_key(block_rows * (np.ptp(block_columns) + 1) + block_columns)


def sort_points_by_block(
    rows: Array, columns: Array, is_selected: Array, block_size: int
) -> list[tuple[Array, list[int]]]:
    """Return the selected point indices and their nearest-node bounds for each non-empty block.

    Within a block, indices are ordered by row band, for cache locality during interpolation.
    See `_sort_by_block` for the parameters and the bounds.
    """
    order, offsets, bounds = _sort_by_block(rows, columns, is_selected, block_size)
    return [
        (order[offsets[block] : offsets[block + 1]], bounds[block].tolist())
        for block in np.flatnonzero(np.diff(offsets))
    ]


@jit_kernel
def _sort_by_block(
    rows: Array, columns: Array, is_selected: Array, block_size: int
) -> tuple[Array, Array, Array]:
    """Sort points by the block and row band of their nearest node, with a counting sort.

    Parameters
    ----------
    rows, columns : (point_count,) float array
        Fractional indices, at least -0.5 where `is_selected`.
    is_selected : (point_count,) bool array
        The points to include.
    block_size : int
        Side of a block, in cells.

    Returns
    -------
    order : (selected_count,) int array
        Sorted point indices.
    offsets : (block_count + 1,) int array
        Start of each block in `order`.
    bounds : (block_count, 4) int array
        Row start, row stop, column start and column stop of each block's nearest nodes.
    """
    row_stop = 0
    column_stop = 0
    for point in range(len(rows)):
        if is_selected[point]:
            row_stop = max(row_stop, int(rows[point] + 1))
            column_stop = max(column_stop, int(columns[point] + 1))
    blocks_per_row = column_stop // block_size + 1
    bounds = np.zeros(((row_stop // block_size + 1) * blocks_per_row, 4), np.int64)
    bounds[:, 0] = row_stop
    bounds[:, 2] = column_stop
    keys = np.empty(len(rows), np.int64)
    counts = np.zeros(len(bounds) * _BANDS_PER_BLOCK + 1, np.int64)
    for point in range(len(rows)):
        if is_selected[point]:
            row = int(rows[point] + 0.500001)
            column = int(columns[point] + 0.500001)
            band = int(row * (_BANDS_PER_BLOCK / block_size))
            block = band // _BANDS_PER_BLOCK * blocks_per_row + int(column * (1 / block_size))
            bounds[block, 0] = min(bounds[block, 0], row)
            bounds[block, 1] = max(bounds[block, 1], row + 1)
            bounds[block, 2] = min(bounds[block, 2], column)
            bounds[block, 3] = max(bounds[block, 3], column + 1)
            keys[point] = block * _BANDS_PER_BLOCK + band % _BANDS_PER_BLOCK
            counts[keys[point] + 1] += 1
    cursors = counts.cumsum()
    offsets = cursors[::_BANDS_PER_BLOCK].copy()
    order = np.empty(cursors[-1], np.int64)
    for point in range(len(rows)):
        if is_selected[point]:
            order[cursors[keys[point]]] = point
            cursors[keys[point]] += 1
    return order, offsets, bounds


def label_components(mask: Array, is_periodic: bool) -> Array:
    """Label the eight-connected components of `mask` from 1; columns wrap if `is_periodic`."""
    labels, label_count = ndimage.label(mask, np.ones((3, 3)))
    if not is_periodic:
        return labels
    west = np.tile(labels[:, 0], 3)
    east = np.lib.stride_tricks.sliding_window_view(np.pad(labels[:, -1], 1), len(labels)).ravel()
    is_edge = (west > 0) & (east > 0)
    graph = coo_array(
        (np.ones(is_edge.sum()), (west[is_edge], east[is_edge])), (label_count + 1, label_count + 1)
    )
    return connected_components(graph, directed=False)[1][labels]


def expand_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the range index and the value of every integer in the half-open ranges."""
    lengths = np.maximum(stops - starts, 0)
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    offsets = lengths.cumsum() - lengths - starts
    return range_indices, np.arange(len(range_indices)) - offsets[range_indices]


def sum_by_cell(rows: Array, columns: Array, *values: Array) -> list[Array]:
    """Return the point count and the sum of each of `values`, for each distinct (row, column)."""
    cells = pd.factorize((rows << 32) + columns, sort=True, size_hint=1024)[0]
    return [np.bincount(cells), *(np.bincount(cells, weights) for weights in values)]
