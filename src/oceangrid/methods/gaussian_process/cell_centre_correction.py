"""Move measurements to their cells' centres where the surrounding cells give the slope.

Inside a survey this replaces a kriging system per cell, which would add nothing to the soundings.
"""

from dataclasses import replace

import numpy as np

from oceangrid.grid.cells import MeasuredCells
from oceangrid.numerics.jit import Array, jit_kernel

_MAX_EXACT_OFFSET = 0.02  # cells


def find_exact_cells(cells: MeasuredCells) -> Array:
    """Return a mask of the cells whose measurements are centred, and so need no interpolation."""
    return np.maximum(abs(cells.row_offset), abs(cells.column_offset)) < _MAX_EXACT_OFFSET


def centre_enclosed_cells(cells: MeasuredCells) -> MeasuredCells:
    """Centre each cell whose eight neighbours are all among `cells`, and lie near a plane.

    Their misfit to the plane stands for the relief within the cell, if its scatter is smaller.
    """
    is_moved = ~find_exact_cells(cells)
    if not is_moved.any():
        return cells
    keys = (cells.row.astype(np.int64) << 32) + cells.column
    shifts, misfits = _fit_planes(
        keys, cells.row_offset, cells.column_offset, cells.value, is_moved
    )
    return replace(
        cells,
        row_offset=cells.row_offset * ~is_moved,
        column_offset=cells.column_offset * ~is_moved,
        value=cells.value + shifts,
        scatter=np.maximum(cells.scatter, misfits),
    )


@jit_kernel
def _fit_planes(
    keys: Array, row_offsets: Array, column_offsets: Array, values: Array, is_moved: Array
) -> Array:
    """Fit a plane through each cell's centroid to its neighbours, weighted by inverse distance.

    Parameters
    ----------
    keys : (cell_count,) int64 array
        Ascending ``row * 2**32 + column``.
    row_offsets, column_offsets, values : (cell_count,) float32 array
        The centroids, in cells, and the values there.
    is_moved : (cell_count,) bool array
        The cells to fit. It is cleared where a neighbour is missing, or where the plane explains
        less than half of their squared differences from the cell.

    Returns
    -------
    fits : (2, cell_count) float32 array
        The rise from the centroid to the centre, and the neighbours' mean squared misfit.
    """
    fits = np.zeros((2, len(keys)), np.float32)
    last = len(keys) - 2
    below = above = 1
    for cell in range(1, last + 1):
        key = keys[cell]
        while keys[below] < key - 2**32:
            below += 1
        while above < last and keys[above] < key + 2**32:
            above += 1
        centres = (below, cell, above)
        for row in range(3):
            expected = key + (row - 1) * 2**32
            is_moved[cell] &= keys[centres[row] - 1] == expected - 1
            is_moved[cell] &= keys[centres[row] + 1] == expected + 1
        if not is_moved[cell]:
            continue
        total = xx = xy = yy = xz = yz = zz = 0.0
        for row in range(3):
            for column in range(3):
                if row == 1 and column == 1:
                    continue
                other = np.uint64(centres[row] + column - 1)
                x = column - 1 + column_offsets[other] - column_offsets[cell]
                y = row - 1 + row_offsets[other] - row_offsets[cell]
                z = values[other] - values[cell]
                weight = 1 / (x * x + y * y + 0.25) ** 2
                total += weight
                xx += weight * x * x
                xy += weight * x * y
                yy += weight * y * y
                xz += weight * x * z
                yz += weight * y * z
                zz += weight * z * z
        determinant = xx * yy - xy * xy
        east = (xz * yy - yz * xy) / determinant
        north = (yz * xx - xz * xy) / determinant
        explained = east * xz + north * yz
        misfit = max(zz - explained, 0)
        is_moved[cell] = explained >= misfit  # otherwise the slope may be noise
        if is_moved[cell]:
            fits[0, cell] = -east * column_offsets[cell] - north * row_offsets[cell]
            fits[1, cell] = misfit / total
    is_moved[0] = is_moved[-1] = False
    return fits
