"""The length of a survey route, and the expected squared error that it removes.

A route is a (waypoint_count, 2) array of fractional (row, column) indices into a
`RoutePlanningGrid`. Its legs are great circles.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.numerics.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE

_TAPER_CORRELATION_LENGTHS = 3.0  # width of the taper beyond the swath

type Footprint = tuple[Array, Array]


class RoutePlanningGrid(NamedTuple):
    """The regular grid on which routes are scored.

    Attributes
    ----------
    squared_error : (row_count, column_count) array
        Expected squared error times cell area, in m² km².
    half_swath_km : (row_count, column_count) array
        Half the swath width of a ship in the cell, in km.
    is_navigable : (row_count, column_count) bool array
        Whether a route may enter the cell.
    first_lat : float
        Latitude of row 0, in degrees.
    lon_step, lat_step : float
        Cell size, in degrees.
    correlation_length_km : float
        Distance beyond the swath over which the removed fraction falls by about a factor of e.
    """

    squared_error: Array
    half_swath_km: Array
    is_navigable: Array
    first_lat: float
    lon_step: float
    lat_step: float
    correlation_length_km: float


@jit_kernel
def _compute_unit_vector(
    grid: RoutePlanningGrid, row: float, column: float
) -> tuple[float, float, float]:
    """Convert a grid position to a Cartesian unit vector.

    Parameters
    ----------
    grid : RoutePlanningGrid
    row, column : float
        Fractional indices.

    Returns
    -------
    x, y, z : float
        The unit vector, with longitude measured from column 0.
    """
    lon = math.radians(column * grid.lon_step)
    lat = math.radians(grid.first_lat + row * grid.lat_step)
    return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)


@jit_kernel
def sample_leg(
    grid: RoutePlanningGrid, start: Array, end: Array, step_km: float
) -> tuple[Array, float]:
    """Sample the great circle between two waypoints.

    Parameters
    ----------
    grid : RoutePlanningGrid
    start, end : (2,) array
        Fractional (row, column) indices.
    step_km : float
        Approximate sample spacing, in km.

    Returns
    -------
    samples : (sample_count, 2) array
        Fractional (row, column) indices, excluding `start` and including `end`.
    length_km : float
        Length of the leg, in km.
    """
    x0, y0, z0 = _compute_unit_vector(grid, start[0], start[1])
    x1, y1, z1 = _compute_unit_vector(grid, end[0], end[1])
    chord = math.sqrt((x0 - x1) ** 2 + (y0 - y1) ** 2 + (z0 - z1) ** 2)
    angle = 2 * math.asin(min(chord / 2, 1.0))
    # Samples are uniform along the chord, so nearly uniform along an arc of under 90 degrees.
    sample_count = max(math.ceil(angle * EARTH_RADIUS_KM / step_km / math.cos(angle / 2.01)), 1)
    samples = np.empty((sample_count, 2))
    centre_lon = grid.squared_error.shape[1] * grid.lon_step / 2
    for index in range(sample_count):
        fraction = (index + 1) / sample_count
        x = x0 + fraction * (x1 - x0)
        y = y0 + fraction * (y1 - y0)
        z = z0 + fraction * (z1 - z0)
        lat = math.degrees(math.atan2(z, math.hypot(x, y)))
        lon = (math.degrees(math.atan2(y, x)) - centre_lon + 180) % 360 + centre_lon - 180
        samples[index, 0] = (lat - grid.first_lat) / grid.lat_step
        samples[index, 1] = lon / grid.lon_step
    return samples, angle * EARTH_RADIUS_KM


@jit_kernel
def is_leg_navigable(grid: RoutePlanningGrid, start: Array, end: Array) -> bool:
    """Check a leg at intervals of half a cell.

    Parameters
    ----------
    grid : RoutePlanningGrid
    start, end : (2,) array
        Fractional (row, column) indices.

    Returns
    -------
    bool
        Whether every sample lies inside the grid, in a navigable cell.
    """
    row_count, column_count = grid.is_navigable.shape
    for row, column in sample_leg(grid, start, end, grid.lat_step * KM_PER_DEGREE / 2)[0]:
        if not (-0.5 < row < row_count - 0.5 and -0.5 < column < column_count - 0.5):
            return False
        if not grid.is_navigable[int(row + 0.5), int(column + 0.5)]:
            return False
    return True


@jit_kernel
def _stamp_footprint(
    grid: RoutePlanningGrid, position: Array, coverage: Array, column_ranges: Array
) -> None:
    """Raise `coverage` to the fraction of the error that a ship at one position removes.

    Parameters
    ----------
    grid : RoutePlanningGrid
    position : (2,) array
        Fractional (row, column) indices of the ship.
    coverage : (row_count, column_count) float32 array
        Fractions in [0, 1]. Modified in place.
    column_ranges : (row_count, 2) int array
        For each row, a half-open range that contains every column written. Modified in place.
    """
    ship_row = position[0]
    ship_column = position[1]
    row_count, column_count = grid.squared_error.shape
    half_swath_km = grid.half_swath_km[
        min(max(round(ship_row), 0), row_count - 1),
        min(max(round(ship_column), 0), column_count - 1),
    ]
    ship_lat = math.radians(grid.first_lat + ship_row * grid.lat_step)
    cell_height_km = grid.lat_step * KM_PER_DEGREE
    cell_width_km = max(grid.lon_step * KM_PER_DEGREE * math.cos(ship_lat), 1e-3)
    # A footprint narrower than a cell is widened, and its peak lowered to preserve its integral.
    length_km = max(grid.correlation_length_km, cell_height_km / 2)
    peak = (half_swath_km + grid.correlation_length_km) / (half_swath_km + length_km)
    taper_km = _TAPER_CORRELATION_LENGTHS * length_km
    radius_km = half_swath_km + taper_km
    row_radius = radius_km / cell_height_km
    column_radius = radius_km / cell_width_km
    row_start = max(math.ceil(ship_row - row_radius), 0)
    row_stop = min(int(ship_row + row_radius) + 1, row_count)
    column_start = max(math.ceil(ship_column - column_radius), 0)
    column_stop = min(int(ship_column + column_radius) + 1, column_count)
    # Distances are float32 multiples of the taper's width, so that the inner loop vectorizes.
    radius = np.float32(radius_km / taper_km)
    width = np.float32(cell_width_km / taper_km)
    first_x = np.float32((column_start - ship_column) * cell_width_km / taper_km)
    half_peak = np.float32(peak / 2)
    for row in range(row_start, row_stop):
        y = np.float32((row - ship_row) * cell_height_km / taper_km)
        fractions = coverage[row, column_start : max(column_stop, column_start)]
        for index in range(len(fractions)):
            x = first_x + np.float32(index) * width
            ramp = min(max(radius - np.sqrt(x * x + y * y), np.float32(0)), np.float32(1))
            # This cubic approximates an exponential, and has compact support.
            fraction = half_peak * ramp * ramp * (np.float32(1) + ramp)
            fractions[index] = max(fractions[index], fraction)
        column_ranges[row, 0] = min(column_ranges[row, 0], column_start)
        column_ranges[row, 1] = max(column_ranges[row, 1], column_stop)


@jit_kernel
def _compute_leg_footprint(
    grid: RoutePlanningGrid, start: Array, end: Array, step_km: float, buffer: Array
) -> Footprint:
    """Find the squared error that one leg alone removes from each cell.

    Parameters
    ----------
    grid : RoutePlanningGrid
    start, end : (2,) array
        Fractional (row, column) indices.
    step_km : float
        Approximate spacing of the ship's positions, in km.
    buffer : (row_count, column_count) float32 array
        Zeros, which are restored.

    Returns
    -------
    cells : (cell_count,) uint32 array
        Flat indices into the grid.
    errors : (cell_count,) float32 array
        Removed error, in m² km².
    """
    row_count, column_count = buffer.shape
    column_ranges = np.zeros((row_count, 2), np.int64)
    column_ranges[:, 0] = column_count
    samples = sample_leg(grid, start, end, step_km)[0]
    for index in range(len(samples)):
        _stamp_footprint(grid, samples[index], buffer, column_ranges)
    max_count = 0
    for row in range(row_count):
        max_count += max(column_ranges[row, 1] - column_ranges[row, 0], 0)
    cells = np.empty(max_count, np.uint32)
    errors = np.empty(max_count, np.float32)
    count = 0
    for row in range(row_count):
        for column in range(column_ranges[row, 0], column_ranges[row, 1]):
            cells[count] = row * column_count + column
            errors[count] = buffer[row, column] * grid.squared_error[row, column]
            buffer[row, column] = 0
            count += int(errors[count] > 0)
    return cells[:count], errors[:count]


@jit_kernel
def list_footprints(
    grid: RoutePlanningGrid, route: Array, step_km: float, buffer: Array
) -> list[Footprint]:
    """Compute the footprint of each leg.

    Parameters
    ----------
    grid, step_km, buffer
        As for `_compute_leg_footprint`.
    route : (waypoint_count, 2) array
        Fractional (row, column) indices.

    Returns
    -------
    list of tuple
        A result of `_compute_leg_footprint` for each leg.
    """
    legs = range(len(route) - 1)
    return [_compute_leg_footprint(grid, route[i], route[i + 1], step_km, buffer) for i in legs]


@jit_kernel
def list_leg_lengths(grid: RoutePlanningGrid, route: Array) -> list[float]:
    """Measure each leg.

    Parameters
    ----------
    grid : RoutePlanningGrid
    route : (waypoint_count, 2) array
        Fractional (row, column) indices.

    Returns
    -------
    list of float
        Great-circle lengths, in km.
    """
    return [sample_leg(grid, route[i], route[i + 1], np.inf)[1] for i in range(len(route) - 1)]


@jit_kernel
def sum_footprints(footprints: list[Footprint], buffer: Array) -> float:
    """Add up the error that several legs remove. A cell that is covered twice counts once.

    Parameters
    ----------
    footprints : list of tuple
        Results of `_compute_leg_footprint`.
    buffer : (row_count, column_count) float32 array
        Zeros, which are restored.

    Returns
    -------
    float
        Expected squared error removed, in m² km².
    """
    maxima = buffer.reshape(-1)
    for cells, errors in footprints:
        for index in range(len(cells)):
            maxima[cells[index]] = max(maxima[cells[index]], errors[index])
    total = 0.0
    for cells, _ in footprints:
        for index in range(len(cells)):
            total += maxima[cells[index]]
            maxima[cells[index]] = 0
    return total


@jit_kernel
def score_route(grid: RoutePlanningGrid, route: Array) -> tuple[float, float]:
    """Score a route at the full resolution of the grid.

    Parameters
    ----------
    grid : RoutePlanningGrid
    route : (waypoint_count, 2) array
        Fractional (row, column) indices.

    Returns
    -------
    removed_error : float
        Expected squared error removed, in m² km².
    length_km : float
        Length of the route, in km.
    """
    buffer = np.zeros(grid.squared_error.shape, np.float32)
    step_km = max(grid.lat_step * KM_PER_DEGREE, grid.correlation_length_km)
    footprints = list_footprints(grid, route, step_km, buffer)
    return sum_footprints(footprints, buffer), sum(list_leg_lengths(grid, route))


def measure_footprint_radius_km(grid: RoutePlanningGrid) -> float:
    """Return the radius within which a ship at the median navigable depth removes error."""
    half_swath_km = float(np.median(grid.half_swath_km[grid.is_navigable]))
    return half_swath_km + _TAPER_CORRELATION_LENGTHS * grid.correlation_length_km


def coarsen_planning_grid(grid: RoutePlanningGrid, factor: int) -> RoutePlanningGrid:
    """Merge blocks of `factor` cells a side, from the south-west corner. Errors are summed."""

    def sum_blocks(values: Array) -> Array:
        rows, columns = (np.arange(0, size, factor) for size in values.shape)
        return np.add.reduceat(np.add.reduceat(values, rows, 0), columns, 1)

    cell_counts = sum_blocks(np.ones(grid.half_swath_km.shape))
    return grid._replace(
        squared_error=sum_blocks(grid.squared_error),
        half_swath_km=sum_blocks(grid.half_swath_km) / cell_counts,
        is_navigable=sum_blocks(1.0 * grid.is_navigable) == cell_counts,
        first_lat=grid.first_lat + (factor - 1) / 2 * grid.lat_step,
        lon_step=factor * grid.lon_step,
        lat_step=factor * grid.lat_step,
    )


def densify_route(grid: RoutePlanningGrid, route: Array, step_km: float) -> Array:
    """Insert positions about `step_km` apart along each leg."""
    legs = [sample_leg(grid, start, end, step_km)[0] for start, end in pairwise(route)]
    return np.concatenate([route[:1], *legs])
