"""Survey planning: the route that removes the most of a result's expected squared error."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceangrid.analysis.great_circle import parse_endpoints
from oceangrid.analysis.result_source import DirectoryLike, ResultLike, ResultSource, open_result
from oceangrid.analysis.route_grid import (
    build_planning_grid,
    build_planning_spec,
    snap_to_navigable_cell,
)
from oceangrid.analysis.route_scoring import (
    RoutePlanningGrid,
    densify_route,
    list_leg_lengths,
    score_route,
)
from oceangrid.analysis.route_search import find_direct_route, optimize_route
from oceangrid.errors import ParameterError
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.xarray_adapter import build_coordinates
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import EARTH_RADIUS_KM, to_cartesian, wrap_longitude
from oceangrid.progress import log, show_progress
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.report.maps import plot_routes
from oceangrid.report.route import encode_geojson, encode_gpx
from oceangrid.storage.digests import compute_digest
from oceangrid.tasks import BATHYMETRY

KM_PER_NAUTICAL_MILE = 1.852
MAX_ROUTE_KM = 18_000.0
MAX_SPEED_KNOTS = 100
MAX_SWATH_DEPTH_RATIO = 20
_DETOUR_FACTORS = (1.1, 2, 5)  # multiples of the great-circle distance, tried in order
_LINE_STEP_KM = 10.0


def plan_survey(
    source: ResultLike,
    start: Any,
    end: Any,
    spare_hours: float,
    out: DirectoryLike = None,
    *,
    speed: float = 10.0,
    swath: float = 3.5,
    min_depth: float = 20.0,
) -> AnalysisResult:
    """Find the navigable route that removes the most expected squared error of a result.

    Parameters
    ----------
    source : str, path, dict or xarray.Dataset
        A bathymetry recipe that has been run, its output, a version directory, or a Dataset
        with `elevation` and `uncertainty`.
    start, end : (float, float) or str
        `(lon, lat)` or "lon/lat", in degrees, inside the result's region. They may be equal.
    spare_hours : float
        Time available in addition to that of the shortest navigable route, in hours.
    out : str or path, optional
        A new or empty output directory. By default, one under the output's `studies`. The results
        for a Dataset are by default not saved.
    speed : float
        Ship speed in knots, above 0 and at most 100.
    swath : float
        Swath width as a multiple of water depth, from 0 (single beam) to 20.
    min_depth : float
        The route stays in cells deeper than this, in m, positive down.

    Returns
    -------
    AnalysisResult
        The tables "routes" and "waypoints", a map, and the route as GeoJSON and GPX.

    Raises
    ------
    ParameterError
        If an argument is out of range, or no navigable route joins `start` and `end`.
    """
    endpoints = np.array(parse_endpoints(start, end))
    _validate_ship_parameters(spare_hours, speed, swath, min_depth)
    speed_km_per_hour = speed * KM_PER_NAUTICAL_MILE
    extra_km = speed_km_per_hour * spare_hours
    chord_km = math.dist(*to_cartesian(*endpoints.T))
    distance_km = 2 * EARTH_RADIUS_KM * math.asin(min(chord_km / 2 / EARTH_RADIUS_KM, 1))
    if distance_km + extra_km > MAX_ROUTE_KM:
        raise ParameterError(
            f"Invalid spare_hours={spare_hours!r} at speed={speed!r}: the route would be "
            f"{distance_km + extra_km:,.0f} km long; expected at most {MAX_ROUTE_KM:,.0f} km. "
            "Plan it in shorter legs."
        )
    with show_progress():
        published = open_result(source)
        _validate_result(published, endpoints)
        digest = compute_digest([endpoints.tolist(), spare_hours, speed, swath, min_depth])[:8]
        output_directory = published.resolve_output_directory(out, f"survey-{digest}")
        # A route around land can be much longer than the great circle, and need a larger grid.
        for detour_factor in _DETOUR_FACTORS:
            max_length_km = detour_factor * distance_km + extra_km
            spec = build_planning_spec(published.spec, endpoints, max_length_km)
            grid, uncertainty = build_planning_grid(published, spec, swath, min_depth)
            start_cell = snap_to_navigable_cell(grid, spec, endpoints[0], "start")
            end_cell = snap_to_navigable_cell(grid, spec, endpoints[1], "end")
            if (direct_route := find_direct_route(grid, start_cell, end_cell)) is not None:
                break
        else:
            raise ParameterError(
                f"No route deeper than min_depth={min_depth:g} m was found between "
                f"start={start!r} and end={end!r}."
            )
        budget_km = score_route(grid, direct_route)[1] + extra_km
        routes = {"direct": direct_route, "planned": optimize_route(grid, direct_route, budget_km)}
        result = _build_result(grid, spec, uncertainty, routes, speed_km_per_hour)
        if not grid.is_navigable[spec.find_cells(*endpoints.T)].all():
            log.warning("An endpoint is in or next to shallow water, and was moved offshore.")
        return result.save(output_directory)


def _validate_ship_parameters(
    spare_hours: float, speed: float, swath: float, min_depth: float
) -> None:
    if not spare_hours >= 0:
        raise ParameterError(f"Invalid spare_hours={spare_hours!r}: expected spare_hours >= 0.")
    if not 0 < speed <= MAX_SPEED_KNOTS:
        raise ParameterError(
            f"Invalid speed={speed!r}: expected 0 < speed <= {MAX_SPEED_KNOTS} knots."
        )
    if not 0 <= swath <= MAX_SWATH_DEPTH_RATIO:
        raise ParameterError(
            f"Invalid swath={swath!r}: expected 0 <= swath <= {MAX_SWATH_DEPTH_RATIO} water depths."
        )
    if not min_depth >= 0:
        raise ParameterError(f"Invalid min_depth={min_depth!r}: expected min_depth >= 0 m.")


def _validate_result(published: ResultSource, endpoints: Array) -> None:
    """Require a bathymetry result whose region contains both endpoints."""
    if published.task != BATHYMETRY:
        raise ParameterError(
            f"Invalid source: {published} is a {published.task.name} result; expected bathymetry."
        )
    is_inside = published.spec.contains_points(*endpoints.T)
    for name, (lon, lat), inside in zip(("start", "end"), endpoints, is_inside, strict=True):
        if not inside:
            raise ParameterError(
                f"Invalid {name}={lon:g}/{lat:g}: expected a position in the result's region, "
                f"{published.spec.region}."
            )


def _convert_to_degrees(spec: GridSpec, route: Array) -> pd.DataFrame:
    return pd.DataFrame(
        {"lon": spec.lon.to_degrees(route[:, 1]), "lat": spec.lat.to_degrees(route[:, 0])}
    )


def _build_result(
    grid: RoutePlanningGrid,
    spec: GridSpec,
    uncertainty: Array,
    routes: dict[str, Array],
    speed_km_per_hour: float,
) -> AnalysisResult:
    """Build the tables, map and files of the "direct" and "planned" routes, in that order."""
    removed_errors, lengths_km = np.transpose(
        [score_route(grid, route) for route in routes.values()]
    )
    table = pd.DataFrame(
        {
            "route": list(routes),
            "km": lengths_km,
            "hours": lengths_km / speed_km_per_hour,
            "removed_m2_km2": removed_errors,
        }
    )
    leg_lengths_km = list_leg_lengths(grid, routes["planned"])
    waypoints = _convert_to_degrees(spec, routes["planned"])
    waypoints["lon"] = wrap_longitude(waypoints.lon)
    waypoints["km"] = np.cumsum([0, *leg_lengths_km])
    waypoints["hours"] = waypoints.km / speed_km_per_hour
    lines = {
        name: _convert_to_degrees(spec, densify_route(grid, route, _LINE_STEP_KM))
        for name, route in routes.items()
    }
    summary = f"The route is {table.km[1]:,.0f} km long and takes {table.hours[1]:.1f} hours."
    direct_error, planned_error = removed_errors
    if direct_error > 1e-3 * planned_error:
        summary += (
            f" It should remove {planned_error / direct_error:.1f} times the squared error that "
            "the direct one does."
        )
    uncertainty_grid = xr.DataArray(uncertainty, build_coordinates(spec), ("lat", "lon"))
    return AnalysisResult(
        f"{summary} Not for navigation.",
        tables={"routes": table, "waypoints": waypoints},
        figures={"route": plot_routes(uncertainty_grid, spec.region, lines)},
        files={
            "route.geojson": encode_geojson(lines["planned"], table.iloc[1].to_dict()),
            "route.gpx": encode_gpx(waypoints),
        },
        printed=("routes", "waypoints"),
    )
