"""Profiles of the grids and the ship data along a great circle."""

from typing import Any

import pandas as pd

from oceangrid.analysis.great_circle import GreatCircleLine, parse_endpoints
from oceangrid.analysis.result_source import DirectoryLike, ResultLike, ResultSource, open_result
from oceangrid.errors import ParameterError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.numerics.sphere import KM_PER_DEGREE
from oceangrid.progress import show_progress
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.report.charts import plot_profile
from oceangrid.tracks.preparation import select_accepted
from oceangrid.validation.breakdown import VALUE_PREFIX, build_score_table

_POINT_COLUMNS = ["lon", "lat", "cruise", "value", "withheld"]
_SCORE_COLUMNS = ["points", "grid", "n", "rmse", "mae", "bias", "min", "max"]


def profile(
    source: ResultLike, start: Any, end: Any, out: DirectoryLike = None, *, within_km: float = 2.0
) -> AnalysisResult:
    """Sample the result, the reference and the `[compare]` grids along a great circle.

    Parameters
    ----------
    source : str, path, dict or xarray.Dataset
        A recipe that has been run, its output, a version directory, or a Dataset.
    start, end : (float, float) or str
        `(lon, lat)` or "lon/lat", in degrees.
    out : str or path, optional
        A new or empty output directory. By default, one under the output's `studies`. The results
        for a Dataset are by default not saved.
    within_km : float
        Maximum distance of ship points from the line, in km. Errors are evaluated at the points'
        own positions.

    Returns
    -------
    AnalysisResult
        The tables "errors", "line" and "ship points", in m or mGal, and a figure.

    Raises
    ------
    ParameterError
        If an argument is out of range, or the line does not cross the result's region.
    """
    start_position, end_position = parse_endpoints(start, end)
    if not within_km > 0:
        raise ParameterError(f"Invalid within_km={within_km!r}: expected within_km > 0.")
    line = GreatCircleLine.from_endpoints(start_position, end_position)
    with show_progress():
        published = open_result(source)
        spec = published.spec
        directory_name = "profile_{:g}_{:g}_{:g}_{:g}".format(*start_position, *end_position)
        output_directory = published.resolve_output_directory(out, directory_name)
        samples = line.sample_points(spec.lat.step * KM_PER_DEGREE / 2)
        if not spec.contains_points(samples.lon, samples.lat).any():
            raise ParameterError(
                f"Invalid start={start!r} and end={end!r}: the line does not cross the result's "
                f"region, {spec.region}."
            )
        grids = {"model": published.result} | published.compared_grids
        if "reference" in published.grids:
            grids = {"reference": published.grids["reference"]} | grids
        samples = _add_grid_values(samples, grids)
        points = _add_grid_values(_read_nearby_points(published, line, within_km), grids)
        if published.withheld is not None:
            # The published model may be refitted to withheld points, so use the scored model.
            points.update(published.withheld[[f"{VALUE_PREFIX}model"]])
        subsets = points.withheld.map({True: "withheld", False: "trained on"}).rename("points")
        errors = build_score_table(points, published.task, subsets).reindex(columns=_SCORE_COLUMNS)
        return AnalysisResult(
            f"{len(points):,} ship points are within {within_km:g} km of the "
            f"{line.length_km:.0f} km line.",
            tables={"errors": errors, "line": samples, "ship points": points},
            figures={"profile": plot_profile(samples, points, published.task)},
            printed=("errors",),
        ).save(output_directory)


def _read_nearby_points(
    published: ResultSource, line: GreatCircleLine, within_km: float
) -> pd.DataFrame:
    tables = [
        line.select_nearby_points(select_accepted(partition)[_POINT_COLUMNS], within_km)
        for partition in published.iterate_track_partitions()
    ]
    points = pd.concat(tables) if tables else pd.DataFrame(0.0, [], _POINT_COLUMNS)
    return line.select_nearby_points(points, within_km)


def _add_grid_values(points: pd.DataFrame, grids: dict[str, LazyGrid]) -> pd.DataFrame:
    lon = points.lon.to_numpy(float)
    lat = points.lat.to_numpy(float)
    return points.assign(
        **{VALUE_PREFIX + name: grid.sample(lon, lat) for name, grid in grids.items()}
    )
