"""Make any prediction pass through the measurements, and leave it unchanged a few cells away."""

import math

import numpy as np

from oceangrid.errors import ParameterError
from oceangrid.grid.cells import GAUSSIAN_FACTOR, MeasuredCells
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.gaussian_process.cell_centre_correction import find_exact_cells
from oceangrid.methods.gaussian_process.observations import NO_SOURCE, sample_nodes
from oceangrid.numerics import batched_kriging, block_pyramid, pyramid_search
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import compute_longitude_scale

_RADIUS_LIMITS = (1.5, 8.0)  # in cells
_RANGE_RATIO = 0.375  # range of the residuals' covariance over the radius
_NEIGHBOUR_COUNT = 16
_CHUNK_TARGETS = 4032
CONDITIONING_HALO = 13  # cells that a window needs on each side for its interior to be exact


def condition_on_measurements(
    prediction: Array,
    half_width: Array,
    cells: MeasuredCells,
    spec: GridSpec,
    window: Window,
    radius: float = 4.0,
) -> tuple[Array, Array]:
    """Add the residuals of the measurements to a prediction, kriged with a short range.

    Parameters
    ----------
    prediction, half_width : float32 array
        Values and 95% half-widths on `window`, in m or mGal.
    cells : MeasuredCells
        The measurements. Those outside `window` are ignored.
    spec : GridSpec
        The output grid.
    window : Window
        Results within `CONDITIONING_HALO` cells of its edges depend on its extent, so pad a tile by
        that much.
    radius : float
        Distance within which a measurement changes the prediction, from 1.5 to 8 cells.

    Returns
    -------
    values, half_widths : float32 array
        On `window`. They equal the inputs beyond `radius` from every measurement.

    Raises
    ------
    ParameterError
        If `radius` is out of range.
    """
    if not _RADIUS_LIMITS[0] <= radius <= _RADIUS_LIMITS[1]:
        raise ParameterError(f"Invalid radius={radius!r}: expected a value in {_RADIUS_LIMITS}.")
    values = prediction.astype(np.float32)
    half_widths = np.broadcast_to(half_width, window.shape).astype(np.float32)
    cells = cells.select_in_window(window)
    rows = cells.row.astype(np.int64) - window.row_start
    columns = cells.column.astype(np.int64) - window.column_start
    padded = np.pad(values, 4, mode="edge")[None]
    bounds = Window(0, window.shape[0], 0, window.shape[1]).pad(4, 4)
    under = sample_nodes(padded, bounds, rows + cells.row_offset, columns + cells.column_offset)[0]
    under = np.where(np.isnan(under), values[rows, columns], under)

    table = np.zeros((len(cells), block_pyramid.FIRST_EXTRA), np.float32)
    table[:, block_pyramid.ROW] = cells.row_offset
    table[:, block_pyramid.COLUMN] = cells.column_offset
    table[:, block_pyramid.COUNT] = 1
    table[:, block_pyramid.ERROR] = np.sqrt(cells.variance)
    table[:, block_pyramid.VALUE] = np.nan_to_num(cells.value - under)
    # The search runs in cell units, which keeps the halo the same at every latitude.
    height, width = (size + size % 2 for size in window.shape)
    pyramid = block_pyramid.build_block_pyramid(
        rows * width + columns, table, np.ones(height, np.float32), width, 1
    )
    mask = np.ones(window.shape, bool)
    is_exact = find_exact_cells(cells)
    mask[rows[is_exact], columns[is_exact]] = False
    nodes, distances = block_pyramid.find_nearby_nodes(pyramid, 0, (0, 0), mask, radius)
    target_rows, target_columns = np.divmod(nodes, window.shape[1])
    tapers = np.minimum((radius - distances) / (0.75 * radius - 0.4), 1)
    aspects = 1 / compute_longitude_scale(spec.lat.to_degrees(window.rows))

    pattern = pyramid_search.SearchPattern(
        _NEIGHBOUR_COUNT, math.ceil(radius / 2) + 1, 1, radius + 0.5
    )
    for start in range(0, len(target_rows), _CHUNK_TARGETS):
        chunk = tuple(
            indices[start : start + _CHUNK_TARGETS] for indices in (target_rows, target_columns)
        )
        count = len(chunk[0])
        details = np.zeros((count, pyramid_search.HIDDEN_SOURCE + 1), np.float32)
        details[:, pyramid_search.HIDDEN_SOURCE] = NO_SOURCE
        targets = pyramid_search.SearchTargets(chunk[0], chunk[1], details)
        warp = np.zeros((2, count), np.float32)
        neighbours = pyramid_search.gather_neighbours(pyramid, targets, warp, pattern)
        estimates, unexplained = _krige_residuals(
            neighbours, half_widths[chunk], aspects[chunk[0]], _RANGE_RATIO * max(radius, 4)
        )
        taper = tapers[start : start + _CHUNK_TARGETS]
        values[chunk] += taper * estimates
        half_widths[chunk] *= np.sqrt(1 - taper * (1 - unexplained))

    half_widths[rows, columns] = np.hypot(cells.half_width, half_widths[rows, columns] * ~is_exact)
    is_set = is_exact | np.isnan(values[rows, columns])
    values[rows[is_set], columns[is_set]] = cells.value[is_set]
    return values, half_widths


def _krige_residuals(
    neighbours: Array, half_widths: Array, aspects: Array, range_rows: float
) -> tuple[Array, Array]:
    """Return the kriged residual, and its variance as a fraction of the sill."""
    residuals = neighbours[block_pyramid.VALUE]
    sill = np.fmax((half_widths / GAUSSIAN_FACTOR) ** 2, (residuals**2).max(axis=0)) + 1e-12
    noise = neighbours[block_pyramid.ERROR] ** 2 / sill + 1e-3
    points = np.ones((batched_kriging.FIRST_AMPLITUDE + 1, *residuals.shape), np.float32)
    points[batched_kriging.EAST] = neighbours[block_pyramid.COLUMN] * aspects
    points[batched_kriging.NORTH] = neighbours[block_pyramid.ROW]
    points[batched_kriging.NOISE] = np.where(neighbours[block_pyramid.COUNT] > 0, noise, 1e8)
    points[batched_kriging.NOISE, -1] = 0
    points[batched_kriging.RESIDUAL] = residuals
    parameters = np.zeros((batched_kriging.FIRST_METRIC + 3, len(sill)), np.float32)
    parameters[batched_kriging.FIRST_METRIC :: 2] = range_rows**-2
    (estimates, variances), _ = batched_kriging.solve_kriging_systems(points, parameters)
    return estimates, np.minimum(variances, 1)
