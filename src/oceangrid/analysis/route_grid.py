"""Construction of the route planning grid from a published bathymetry result."""

import math

import numpy as np
from scipy import ndimage

from oceangrid.analysis.result_source import ResultSource
from oceangrid.analysis.route_scoring import RoutePlanningGrid
from oceangrid.errors import ParameterError
from oceangrid.grid.cells import GAUSSIAN_FACTOR
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import (
    KM_PER_DEGREE,
    compute_longitude_scale,
    to_cartesian,
    to_geographic,
)

_MAX_SIDE_CELLS = 600
_TARGET_CELL_KM = 2.0
_SNAP_RADIUS_KM = 20.0  # an endpoint moves by up to the larger of these two distances
_SNAP_RADIUS_CELLS = 4
_MIN_CORRELATION_LENGTH_KM = 1.0


def build_planning_spec(spec: GridSpec, endpoints: Array, length_km: float) -> GridSpec:
    """Crop and coarsen `spec` to cover every route of `length_km` between (lon, lat) endpoints."""
    centre_lon, centre_lat = to_geographic(to_cartesian(*endpoints.T).sum(0))
    lat_radius = (length_km / 2 + 2 * _SNAP_RADIUS_KM) / KM_PER_DEGREE
    lon_radius = lat_radius * float(compute_longitude_scale(abs(centre_lat) + lat_radius))
    row, column = (int(index) for index in spec.find_cells(centre_lon, centre_lat))
    max_column_radius = (spec.lon.size - 1) // 2 if spec.is_periodic else spec.lon.size
    column_radius = min(math.ceil(lon_radius / spec.lon.step), max_column_radius)
    row_radius = math.ceil(lat_radius / spec.lat.step)
    centre_cell = Window(row, row + 1, column, column + 1)
    window = spec.clip_window(centre_cell.pad(row_radius, column_radius))
    row_factor = max(
        math.ceil(window.shape[0] / _MAX_SIDE_CELLS),
        int(_TARGET_CELL_KM / KM_PER_DEGREE / spec.lat.step),
        1,
    )
    column_factor = max(
        math.ceil(window.shape[1] / _MAX_SIDE_CELLS),
        round(row_factor * float(compute_longitude_scale(centre_lat))),
    )
    cropped = spec.select_window(window)
    return GridSpec(cropped.lon.coarsen(column_factor), cropped.lat.coarsen(row_factor))


def _flag_shallow_cells(min_depth: float, elevation: Array) -> Array:
    """Return 1 where the elevation is NaN or not deeper than `min_depth`, and 0 elsewhere."""
    return (~(elevation < -min_depth)).astype(np.float32)


def build_planning_grid(
    published: ResultSource, spec: GridSpec, swath_depth_ratio: float, min_depth: float
) -> tuple[RoutePlanningGrid, Array]:
    """Return the planning grid on `spec`, and the RMS uncertainty in m (NaN where it is zero)."""
    window = spec.window
    squared_uncertainty = published.open_layer("uncertainty").map_values(
        lambda half_width: np.nan_to_num(half_width) ** 2
    )
    uncertainty = np.sqrt(squared_uncertainty.resample(spec, window, "linear"))
    shallow_flags = published.result.map_values(_flag_shallow_cells, min_depth)
    is_shallow = shallow_flags.resample(spec, window, "linear") > 0
    elevation = np.nan_to_num(published.result.resample(spec, window, "linear"))
    cell_area_km2 = (
        spec.lon.step * spec.lat.step * KM_PER_DEGREE**2 * np.cos(np.radians(spec.lat.values))
    )
    model = published.model
    correlation_length_km = model.state.parameters.get_correlation_length_km() if model else 0
    grid = RoutePlanningGrid(
        squared_error=(uncertainty / GAUSSIAN_FACTOR) ** 2 * cell_area_km2[:, None],
        half_swath_km=swath_depth_ratio / 2000 * np.maximum(-elevation, 0).astype(float),
        # A clearance of one cell prevents legs from cutting corners.
        is_navigable=~ndimage.maximum_filter(is_shallow, 3),
        first_lat=float(spec.lat.first),
        lon_step=float(spec.lon.step),
        lat_step=float(spec.lat.step),
        correlation_length_km=float(max(correlation_length_km, _MIN_CORRELATION_LENGTH_KM)),
    )
    return grid, np.where(uncertainty > 0, uncertainty, np.nan)


def snap_to_navigable_cell(
    grid: RoutePlanningGrid, spec: GridSpec, position: Array, parameter_name: str
) -> Array:
    """Convert (lon, lat) to (row, column), moving to the nearest navigable cell if necessary."""
    if grid.is_navigable[spec.find_cells(*position)]:
        return np.clip(spec.to_indices(*position), 0, np.subtract(spec.shape, 1))
    rows, columns = np.nonzero(grid.is_navigable)
    cell_vectors = to_cartesian(spec.lon.to_degrees(columns), spec.lat.to_degrees(rows))
    distances_km = np.linalg.norm(cell_vectors - to_cartesian(*position), axis=1)
    radius_km = max(_SNAP_RADIUS_KM, _SNAP_RADIUS_CELLS * spec.lat.step * KM_PER_DEGREE)
    if distances_km.min(initial=np.inf) > radius_km:
        raise ParameterError(
            f"Invalid {parameter_name}={position[0]:g}/{position[1]:g}: expected a position "
            f"within {radius_km:.0f} km of water deeper than min_depth."
        )
    nearest = distances_km.argmin()
    return np.array([rows[nearest], columns[nearest]], float)
