"""Extrapolation into NaN cells from neighbouring cells."""

import numpy as np

from oceangrid.numerics.jit import Array, jit_kernel


@jit_kernel
def fill_outwards(values: Array, ring_count: int) -> None:
    """Fill NaN cells in place, ring by ring, with the mean of their valid eight neighbours.

    Parameters
    ----------
    values : (row_count, column_count) float array
        Values in any unit; modified in place.
    ring_count : int
        Maximum Chebyshev distance from a valid cell, in cells. More distant cells stay NaN.

    Notes
    -----
    A cell depends only on cells within `ring_count`, so a window that is read with that halo
    gets the same values as the whole grid.
    """
    row_count, column_count = values.shape
    is_visited = ~np.isnan(values)
    queue = np.empty(values.size - is_visited.sum(), np.int64)
    queue_length = 0
    for row in range(row_count):
        for column in range(column_count):
            if is_visited[row, column] or np.isnan(_average_neighbours(values, row, column)):
                continue
            is_visited[row, column] = True
            queue[queue_length] = row * column_count + column
            queue_length += 1
    ring_start = 0
    for _ in range(ring_count):
        ring = queue[ring_start:queue_length]
        ring_start = queue_length
        means = [
            _average_neighbours(values, cell // column_count, cell % column_count) for cell in ring
        ]
        for index in range(len(ring)):
            row = ring[index] // column_count
            column = ring[index] % column_count
            values[row, column] = means[index]
            for j in range(max(row - 1, 0), min(row + 2, row_count)):
                for k in range(max(column - 1, 0), min(column + 2, column_count)):
                    if not is_visited[j, k]:
                        is_visited[j, k] = True
                        queue[queue_length] = j * column_count + k
                        queue_length += 1


@jit_kernel
def _average_neighbours(values: Array, row: int, column: int) -> float:
    """Average the valid cells in the 3×3 neighbourhood of a cell.

    Parameters
    ----------
    values : (row_count, column_count) float array
        Values in any unit; NaN marks missing cells.
    row, column : int
        Index of the central cell.

    Returns
    -------
    float
        The mean, in the unit of `values`; NaN if no cell is valid.
    """
    total = 0.0
    valid_count = 0
    for j in range(max(row - 1, 0), min(row + 2, values.shape[0])):
        for k in range(max(column - 1, 0), min(column + 2, values.shape[1])):
            if not np.isnan(values[j, k]):
                total += values[j, k]
                valid_count += 1
    return total / valid_count if valid_count else np.nan
