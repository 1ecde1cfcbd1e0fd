"""Distance from each cell to the nearest measurement."""

import math

import numpy as np

from oceangrid.grid import tid
from oceangrid.grid.cells import MeasuredCells
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.numerics.neighbours import Neighbours
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale, to_cartesian
from oceangrid.tracks.measurements.layer import MeasurementLayer
from oceangrid.tracks.points import PointColumns

MAX_DISTANCE_KM = 100.0
EXACT_RADIUS_CELLS = 8


def compute_distance_km(points: PointColumns, spec: GridSpec, window: Window, mask: Array) -> Array:
    """Compute the distance from the nodes in `mask` to the nearest point, up to the maximum."""
    distance_km = np.full(window.shape, MAX_DISTANCE_KM, np.float32)
    if len(points):
        lon, lat = spec.get_coordinates(window)
        nodes = to_cartesian(lon, lat[:, None])[mask]
        nearest = Neighbours.find(to_cartesian(points.lon, points.lat), nodes, MAX_DISTANCE_KM, 1)
        distance_km[mask] = np.minimum(nearest.distance_km[:, 0], MAX_DISTANCE_KM)
    return distance_km


def list_measured_positions(
    layer: MeasurementLayer, working: GridSpec, window: Window
) -> PointColumns:
    """List a measured position in each cell of the `working` grid that has one near `window`."""
    summaries = layer.select_summaries(working, window, MAX_DISTANCE_KM + 5)
    positions = [PointColumns(summaries.lon, summaries.lat)]
    if layer.reference:
        padded = working.pad_window_km(window, MAX_DISTANCE_KM)
        rows, columns = np.nonzero(tid.is_measured(layer.reference.read_codes(working, padded)))
        lon, lat = working.get_coordinates(padded)
        positions.append(PointColumns(lon[columns], lat[rows]))
    return PointColumns.concatenate(positions)


def refine_distance_km(
    distance_km: Array, cells: MeasuredCells, spec: GridSpec, window: Window
) -> None:
    """Make `distance_km` exact, in place, within `EXACT_RADIUS_CELLS` rows of the `cells`."""
    cell_km = spec.lat.step * KM_PER_DEGREE
    column_widths = 1 / compute_longitude_scale(spec.lat.to_degrees(window.rows))
    rows = cells.row - window.row_start
    columns = cells.column - window.column_start
    squares = np.full(window.shape, EXACT_RADIUS_CELLS**2, np.float32)
    _mark_nearest(rows, columns, cells.row_offset, cells.column_offset, column_widths, squares)
    distance_km *= squares == EXACT_RADIUS_CELLS**2
    np.maximum(distance_km, np.float32(cell_km) * np.sqrt(squares), out=distance_km)


@jit_kernel
def _seek_cell(rows: Array, columns: Array, start: int, row: int, column: int) -> int:
    """Return the first index from `start` of a sorted cell that is not before (row, column)."""
    while start < len(rows) - 1 and (rows[start], columns[start]) < (row, column):
        start += 1
    return start


@jit_kernel
def _mark_nearest(
    rows: Array,
    columns: Array,
    row_offsets: Array,
    column_offsets: Array,
    column_widths: Array,
    squares: Array,
) -> None:
    """Lower each element of `squares` to its squared distance, in rows, from the nearest cell.

    Parameters
    ----------
    rows, columns : (cell_count,) int array
        The measured cells, sorted, counted from the corner of `squares`.
    row_offsets, column_offsets : (cell_count,) array
        Their centroids, in cells.
    column_widths : (row_count,) array
        The width of a column in each row of `squares`, in rows.
    squares : (row_count, column_count) array
        Initially the squared search radius.
    """
    height, width = squares.shape
    below = above = 0
    for cell in range(len(rows)):
        row = rows[cell]
        column = columns[cell]
        # A cell with measured neighbours on one side is not the nearest for anything beyond them.
        is_in_run = 0 < cell < len(rows) - 1 and rows[cell - 1] == rows[cell + 1]
        is_in_run = is_in_run and columns[cell + 1] - columns[cell - 1] == 2
        below = _seek_cell(rows, columns, below, row - 1, column)
        above = _seek_cell(rows, columns, above, row + 1, column)
        south = 1 if rows[below] == row - 1 and columns[below] == column else EXACT_RADIUS_CELLS
        north = 1 if rows[above] == row + 1 and columns[above] == column else EXACT_RADIUS_CELLS
        for i in range(max(row - south, 0), min(row + north + 1, height)):
            column_width = np.float32(column_widths[i])
            radius = 1 if is_in_run else math.ceil(EXACT_RADIUS_CELLS / column_width)
            dy = np.float32(i - row) - row_offsets[cell]
            for j in range(max(column - radius, 0), min(column + radius + 1, width)):
                dx = (np.float32(j - column) - column_offsets[cell]) * column_width
                index = (np.uint64(i), np.uint64(j))
                squares[index] = min(squares[index], dy * dy + dx * dx)
