"""The search for discrepancy targets, which are the bathymetry paper's rift candidates."""

import json
import math
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from oceangrid.analysis.context import open_executor
from oceangrid.analysis.result_source import DirectoryLike, ResultLike, ResultSource, open_result
from oceangrid.analysis.survey_target_detection import (
    DiscrepancyIndicators,
    Thresholds,
    WindowTargets,
    build_target_table,
)
from oceangrid.errors import InputError, ParameterError
from oceangrid.grid.run_length_encoding import RunLengthMask
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import build_coordinates, to_lazy_grid
from oceangrid.methods.densenet.features import add_derived_grids
from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.parallel.overviews import build_overview_spec
from oceangrid.progress import show_progress
from oceangrid.report import maps
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.tasks import BATHYMETRY

_LABELLED_TARGET_COUNT = 5
_BLOCK_SIDE = 2048
_MAX_MAP_SIDE = 800


def targets(
    source: ResultLike,
    out: DirectoryLike = None,
    *,
    difference: float = 50.0,
    percentile: float = 80.0,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> AnalysisResult:
    """Find and rank areas where a result differs from its reference and VGG is most variable.

    Parameters
    ----------
    source : str, path, dict or xarray.Dataset
        A bathymetry recipe that has been run, its output, a version directory, or a Dataset. It
        needs a `reference` grid, and a `gravity` or `vgg` (vertical gravity gradient) grid, which
        a Dataset may also contain as variables of those names.
    out : str or path, optional
        A new or empty output directory. By default, one under the output's `studies`. The results
        for a Dataset are by default not saved.
    difference : float
        Threshold on |result − reference|, in m.
    percentile : float
        Threshold on the local standard deviation of VGG, as a percentile over the region's ocean
        cells, in [0, 100).
    client : distributed.Client, optional
        An existing Dask client.
    workers : int, optional
        Worker count of a local cluster. By default one is started only for a large grid.
    scheduler : str, optional
        Address of a Dask scheduler.

    Returns
    -------
    AnalysisResult
        The tables "thresholds" and "targets", a map, and the outlines as GeoJSON.

    Raises
    ------
    ParameterError
        If a threshold is out of range, or `source` lacks a required grid.
    """
    if not difference >= 0:
        raise ParameterError(f"Invalid difference={difference!r}: expected difference >= 0 m.")
    if not 0 <= percentile < 100:
        raise ParameterError(f"Invalid percentile={percentile!r}: expected 0 <= percentile < 100.")
    with show_progress():
        published = open_result(source)
        output_directory = published.resolve_output_directory(out, "targets")
        spec = published.spec
        indicators = _build_indicators(published)
        map_factor = min(math.ceil(max(spec.shape) / _MAX_MAP_SIDE), max(min(spec.shape) // 2, 1))
        block_side = max(_BLOCK_SIDE // map_factor, 1) * map_factor
        tiles = list(spec.window.split(block_side, block_side))
        with open_executor(spec.window.size, client, scheduler, workers) as executor:
            sample = np.concatenate(executor.map_items(indicators.sample_variability, tiles, "VGG"))
            if not len(sample):
                raise InputError("The result has no ocean cell with VGG, so it has no targets.")
            thresholds = Thresholds(difference, float(np.percentile(sample, percentile)))
            tile_results = executor.map_items(
                partial(indicators.apply_thresholds, thresholds, map_factor),
                tiles,
                "Finding targets",
            )
        runs = RunLengthMask.concatenate(spec, [result.runs for result in tile_results])
        labels = runs.label_components()
        table = build_target_table(runs, labels, published.withheld)
        run_indices = group_by_key(labels)
        outlines = [runs[run_indices[label]].to_polygons() for label in table.index]
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="rank")).reset_index()

        different_km2, variable_km2, target_km2 = np.sum([r.areas_km2 for r in tile_results], 0)
        layers = _assemble_maps(spec, map_factor, dict(zip(tiles, tile_results, strict=True)))
        withheld_count = 0 if published.withheld is None else len(published.withheld)
        statistics = thresholds._asdict() | {
            "targets": len(table),
            "area_km2": target_km2,
            "overlap_percent": _compute_percent(target_km2, different_km2),
            "iou_percent": _compute_percent(target_km2, different_km2 + variable_km2 - target_km2),
            "points_percent": _compute_percent(table.points.sum(), withheld_count),
        }
        return AnalysisResult(
            "Targets mark disagreement with the reference, and are not confirmed rifts. Point "
            "counts and errors are those of withheld soundings.",
            tables={"thresholds": pd.DataFrame([statistics]), "targets": table},
            figures={"targets": _plot_targets(layers, thresholds, table, outlines)},
            files={"targets.geojson": _encode_geojson(table, outlines)},
            printed=("thresholds", "targets"),
        ).save(output_directory)


def _build_indicators(published: ResultSource) -> DiscrepancyIndicators:
    roles = set(published.grids)
    if published.task != BATHYMETRY or "reference" not in roles or not roles & {"gravity", "vgg"}:
        raise ParameterError(
            f"Invalid source: {published} is a {published.task.name} result with the grids "
            f"{sorted(roles)}; expected bathymetry with reference, and gravity or vgg."
        )
    grids = published.grids
    if "vgg" not in grids:
        grids = add_derived_grids(grids, published.spec.region)
    return DiscrepancyIndicators(published.result, grids["reference"], grids["vgg"])


def _compute_percent(numerator: float, denominator: float) -> float:
    return 100 * numerator / denominator if denominator else np.nan


def _encode_geojson(table: pd.DataFrame, outlines: list) -> bytes:
    records = json.loads(table.to_json(orient="records"))
    features = [
        {
            "type": "Feature",
            "properties": properties,
            "geometry": {"type": "MultiPolygon", "coordinates": outline},
        }
        for properties, outline in zip(records, outlines, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def _assemble_maps(
    spec: GridSpec, factor: int, results: dict[Window, WindowTargets]
) -> list[xr.DataArray]:
    """Join the windows' block means into a grid for each map."""
    rows = groupby(results, lambda window: window.row_start)
    stack = np.block([[results[window].maps for window in windows] for _, windows in rows])
    coordinates = build_coordinates(build_overview_spec(spec, factor))
    return [xr.DataArray(values, coordinates, ("lat", "lon")) for values in stack]


def _plot_targets(
    layers: list[xr.DataArray], thresholds: Thresholds, table: pd.DataFrame, outlines: list
) -> Figure:
    """Map each indicator with its threshold contour, and the targets over the relief."""
    *indicator_grids, relief = layers
    spec = to_lazy_grid(relief).spec
    figure = Figure((16.8, 4.6))  # fixed margins: a layout engine would draw the maps twice
    margins = {"left": 0.05, "right": 0.94, "bottom": 0.12, "top": 0.91, "wspace": 0.45}
    *indicator_axes, target_ax = figure.subplots(1, 3, gridspec_kw=margins)
    titles = (
        f"|ΔH| (m); outlined above {thresholds.difference_m:g}",
        f"σ of VGG (E); outlined above {thresholds.variability_eotvos:.3g}",
    )
    for ax, grid, level, title in zip(
        indicator_axes, indicator_grids, thresholds, titles, strict=True
    ):
        maps.plot_grid(grid, ax, title)
        ax.contour(grid.lon, grid.lat, grid, [level], colors="w", linewidths=0.3)
    maps.plot_grid(relief, target_ax, "Targets, by rank", "relief")
    rings = [np.array(polygon[0]) for outline in outlines for polygon in outline]
    for ring in rings:
        ring[:, 0] += wrap_longitude(ring[:, 0].mean(), spec.region.centre) - ring[:, 0].mean()
    target_ax.add_collection(PolyCollection(rings, facecolors="yellow", alpha=0.55), autolim=False)
    for target in table.head(_LABELLED_TARGET_COUNT).itertuples():
        lon = float(wrap_longitude(target.lon, spec.region.centre))
        target_ax.plot(lon, target.lat, "*", color="red", markersize=10)
        target_ax.annotate(str(target.rank), (lon, target.lat), (5, 5), textcoords="offset points")
    return figure
