"""Points on land, as opposed to soundings in an inlet that the elevation grid does not resolve."""

import numpy as np

from oceangrid.grid.lazy import LazyGrid
from oceangrid.ingestion.screening.context import ScreeningContext
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import to_cartesian
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.geometry import TrackGeometry
from oceangrid.tracks.neighbours import assign_cell_ids
from oceangrid.tracks.sampling import build_circles, get_cell_km, sample_circle

SHORE_KM = 2.0  # within this distance of the sea, or one grid cell, a point is never on land
MAX_INLET_KM = 25.0
MAX_LOWLAND_METRES = 50.0
_MAX_LOWLAND_DEPTH_METRES = 200.0
_MAX_INLET_DEPTH_METRES = 1500.0  # the deepest fjords
_MIN_INLET_POINT_COUNT = 10
_SITE_KM = 0.25  # the grid is tested once in each cell of this size


def find_points_on_land(context: ScreeningContext, tracks: list[TrackGeometry]) -> Array:
    """Mask the points that the elevation grid puts inland and that no inlet accounts for.

    An inlet is within `MAX_INLET_KM` of the sea. Its points either form a survey, or are a line
    with varying, shallow values over low land.
    """
    is_on_land = np.zeros(len(context.lon), bool)
    grid = context.grids.get(context.task.elevation_role)
    if grid is None:
        return is_on_land
    elevation = context.reference_height
    if context.task != BATHYMETRY:
        elevation = grid.sample(context.lon, context.lat, "linear", filled=True)
    rows = np.flatnonzero(elevation > 0)
    if context.task == BATHYMETRY:  # a survey of the coast may include the land
        rows = rows[(context.value[rows] < 0) | ~context.points.expand("is_swath")[rows]]
    if not len(rows):
        return is_on_land
    lon, lat = context.lon[rows], context.lat[rows]
    site_ids = assign_cell_ids(to_cartesian(lon, lat), _SITE_KM)
    sites = np.unique(site_ids, return_index=True)[1]
    shore_km = max(SHORE_KM, get_cell_km(grid))
    lowest = sample_circle(grid, lon[sites], lat[sites], shore_km).min(1)
    is_near_sea, is_near_edge = _search_for_sea(grid, lon[sites], lat[sites], shore_km)
    is_on_land[rows] = (lowest > 0)[site_ids]
    site_index = np.zeros(len(is_on_land), int)
    site_index[rows] = site_ids
    for track in tracks:
        is_inland = is_on_land[track.rows]
        inland = track.rows[is_inland]
        if len(inland) < _MIN_INLET_POINT_COUNT or np.ptp(context.value[inland]) == 0:
            continue
        site = site_index[inland]
        depth = -context.value[inland] * (context.task == BATHYMETRY)
        is_lowland = (lowest[site] < MAX_LOWLAND_METRES) & (depth < _MAX_LOWLAND_DEPTH_METRES)
        is_inlet = is_near_sea[site] & is_lowland
        if _is_survey(track.select_points(is_inland)):
            is_inlet = is_near_sea[site] | (is_near_edge[site] & is_lowland)
        is_on_land[inland] = ~is_inlet | (depth > _MAX_INLET_DEPTH_METRES)
    return is_on_land


def _search_for_sea(grid: LazyGrid, lon: Array, lat: Array, shore_km: float) -> tuple[Array, Array]:
    """Mask the positions within an inlet's length of the sea, and of the edge of `grid`."""
    max_radius_km = max(MAX_INLET_KM, 2 * shore_km)
    is_near_sea = np.zeros(len(lon), bool)
    for radius_km in np.geomspace(2 * shore_km, max_radius_km, 5):
        pending = np.flatnonzero(~is_near_sea)
        elevation = sample_circle(grid, lon[pending], lat[pending], radius_km, 16)
        is_near_sea[pending] = (elevation <= 0).any(1)
    is_inside = grid.spec.contains_points(*build_circles(lon, lat, max_radius_km, 4))
    return is_near_sea, ~is_inside.all(1)


def _is_survey(track: TrackGeometry) -> bool:
    """Whether `track` is a swath, or a path of short steps, much longer than its extent."""
    is_compact = track.step_km.sum() > 3 * track.extent_km
    return track.is_swath or bool(is_compact and np.median(track.step_km) < MAX_INLET_KM / 5)
