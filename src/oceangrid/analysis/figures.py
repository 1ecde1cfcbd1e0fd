"""The tables and figures of one result."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from oceangrid.analysis.result_source import DirectoryLike, ResultLike, ResultSource, open_result
from oceangrid.ingestion.grids import GridInputs
from oceangrid.model.model import Model
from oceangrid.numerics.jit import Array
from oceangrid.progress import show_progress
from oceangrid.report import charts, maps
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.report.colors import downsample_for_display
from oceangrid.report.layout import create_panels
from oceangrid.report.text import describe_scores
from oceangrid.report.verdict import rename_masked_baseline
from oceangrid.schema import QualityFlag
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.preparation import select_accepted

_POINT_COLUMNS = ["lon", "lat", "cruise", "value", "flag", "withheld", "edited", "zone"]
_SIGNED_ROLES = ("gravity", "vgg", "xi", "eta", "screen")


def figures(source: ResultLike, out: DirectoryLike = None) -> AnalysisResult:
    """Write the tables of a result as CSV and its figures as PNG.

    Parameters
    ----------
    source : str, path, dict or xarray.Dataset
        A recipe that has been run, its output, a version directory, or a Dataset.
    out : str or path, optional
        A new or empty output directory. By default, one under the output's `studies`. The results
        for a Dataset are by default not saved.

    Returns
    -------
    AnalysisResult
        Maps of the inputs and the result, and, where the version has them, scores, ship data
        statistics and training curves.
    """
    with show_progress():
        published = open_result(source)
        output_directory = published.resolve_output_directory(out, "figures")
        model = published.model
        result = AnalysisResult(describe_scores(published.validation), {}, _plot_maps(published))
        _add_scores(result, published)
        tables = [table.filter(_POINT_COLUMNS) for table in published.iterate_track_partitions()]
        if model and any(len(select_accepted(table)) for table in tables):
            points = pd.concat(tables)
            _add_point_summary(result, published, points)
            _add_input_patch(result, published, select_accepted(points), model)
        if model:
            _add_model_summary(result, model)
        return result.save(output_directory)


def _plot_maps(published: ResultSource) -> dict[str, Figure]:
    task = published.task
    spec = published.spec
    result_kind = "relief" if task == BATHYMETRY else "signed"
    kinds = dict.fromkeys(_SIGNED_ROLES, "signed")
    kinds |= {"reference": result_kind, "bathymetry": "relief"}
    grids = {role: downsample_for_display(grid, spec) for role, grid in published.grids.items()}
    plots = {}
    if grids:
        plots["inputs"], axes = create_panels(len(grids))
        for ax, (role, grid) in zip(axes, grids.items(), strict=True):
            units = published.grids[role].units
            title = f"{role} ({units})" if units else role
            maps.plot_grid(grid, ax, title, kinds.get(role, "plain"))

    result = downsample_for_display(published.result, spec)
    panels = {"result": (result, result_kind)}
    if "reference" in grids:
        panels["reference"] = grids["reference"], result_kind
        panels["result − reference"] = result - grids["reference"], "signed"
    if "uncertainty" in published.layer_names:
        uncertainty = downsample_for_display(published.open_layer("uncertainty"), spec)
        panels["uncertainty"] = uncertainty, "plain"
    result_figure, axes = create_panels(len(panels), 2, (5.6, 4.6))
    for ax, (title, (grid, kind)) in zip(axes, panels.items(), strict=True):
        maps.plot_grid(grid, ax, f"{title} ({task.units})", kind)
    perspective = maps.plot_perspective(result, f"{task.quantity} ({task.units})")
    return plots | {"result": result_figure, "3-D view": perspective}


def _add_scores(result: AnalysisResult, published: ResultSource) -> None:
    if not published.validation or published.withheld is None:
        return
    task = published.task
    validation = rename_masked_baseline(published.validation)
    scores = pd.DataFrame.from_dict(validation["scores"], orient="index")
    result.tables["scores"] = scores.rename_axis("grid").reset_index()
    result.figures["histograms"] = charts.plot_error_histograms(published.withheld, task)
    for name, rows in validation["tables"].items():
        result.tables[f"scores {name}"] = table = pd.DataFrame(rows)
        result.figures[f"errors {name}"] = charts.plot_errors_by_class(table, task.units)


def _add_point_summary(
    result: AnalysisResult, published: ResultSource, points: pd.DataFrame
) -> None:
    """Add statistics and maps of the ship points by use, and by zone if they have one."""
    usage = pd.Series(np.where(points.withheld, "withheld", "training"), points.index, name="use")
    if "edited" in points:
        usage = usage.mask(points.edited.eq(True), "failed 3σ")
    usage = usage.mask(points.flag != QualityFlag.ACCEPTED, "flagged")
    groupings = [points.zone.fillna("flagged"), usage] if "zone" in points else [usage]
    aggregations = {name: ("value", name) for name in ("count", "min", "max", "mean", "std")}
    table = points.groupby(groupings).agg(cruises=("cruise", "nunique"), **aggregations)
    result.tables["ship data"] = table.reset_index()
    result.figures["tracks"], axes = create_panels(len(groupings), size=(7, 5))
    for ax, classes in zip(axes, groupings, strict=True):
        maps.plot_points(points, classes, ax, published.spec.region)


def _add_input_patch(
    result: AnalysisResult, published: ResultSource, accepted: pd.DataFrame, model: Model
) -> None:
    """Add the network's input channels at one accepted point, if the method has any."""
    point = accepted.iloc[[len(accepted) // 2]]
    lon = point.lon.to_numpy()
    lat = point.lat.to_numpy()
    inputs = GridInputs(model.task, published.spec, published.grids, 0)
    context = inputs.build_context(lon, lat)
    if channels := model.method.extract_network_inputs(context, lon, lat):
        title = f"The network's inputs at {lon.item():.3f}°E, {lat.item():.3f}°N"
        result.figures["patch"] = charts.plot_input_patch(channels, title)


def _add_model_summary(result: AnalysisResult, model: Model) -> None:
    for name, rows in model.state.parameters.get_tables().items():
        result.tables[name] = pd.DataFrame(rows)
    if histories := model.state.parameters.get_histories():
        result.figures["training"] = charts.plot_training_curves(histories)
        if not (layers := _build_layer_table(model.state.arrays)).empty:
            result.tables["layers"] = layers
            result.figures["layers"] = charts.plot_network_layers(layers)


def _get_layer_sort_key(weight_name: str) -> tuple[str, bool, bool, list[int]]:
    """Order by network, then stem first and head last, then by the indices in the name."""
    network, _, path = weight_name.rpartition(" ")
    module, *components = path.split(".")
    indices = [int(component) for component in components if component.isdigit()]
    return network, module != "stem", module == "head", indices


def _build_layer_table(arrays: dict[str, Array]) -> pd.DataFrame:
    """Tabulate the linear and convolutional layers, from input to output."""
    names = [name for name, array in arrays.items() if name.endswith(".weight") and array.ndim > 1]
    return pd.DataFrame(
        {
            "layer": name.removesuffix(".weight"),
            "inputs": arrays[name].shape[1],
            "outputs": len(arrays[name]),
            "parameters": arrays[name].size + len(arrays.get(name.replace("weight", "bias"), ())),
        }
        for name in sorted(names, key=_get_layer_sort_key)
    )
