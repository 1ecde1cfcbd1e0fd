"""Plots for notebooks. Each draws on the given or new matplotlib axes, and returns them."""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from oceangrid.analysis.result_source import open_result
from oceangrid.errors import InputError, ParameterError
from oceangrid.grid.region import Region
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.model.model import Model
from oceangrid.report import charts, maps
from oceangrid.report.colors import MAP_KINDS, downsample_for_display
from oceangrid.workflow.run import Result

_DEFAULT_KINDS = {"elevation": "relief", "gravity": "shaded"}


def _get_or_create_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plot_grid(
    grid: xr.DataArray | xr.Dataset, ax: Axes | None = None, kind: str | None = None, **kwargs: Any
) -> Axes:
    """Map a grid with a colour bar.

    Parameters
    ----------
    grid : xarray.DataArray or xarray.Dataset
        A longitude-latitude grid; of a Dataset, its elevation or gravity. It is averaged to at
        most 1000 cells a side.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.
    kind : {"relief", "shaded", "signed", "plain"}, optional
        "relief" is hill-shaded elevation in m, "shaded" is hill-shaded gravity, "signed" is a
        diverging scale centred on zero, and "plain" is a sequential scale. By default "relief"
        for a grid named "elevation", "shaded" for "gravity", and otherwise "plain".
    **kwargs
        Arguments of matplotlib's `imshow`, such as `vmin` and `vmax` (in the grid's units),
        `cmap`, `norm`, `alpha` and `interpolation`. They override the defaults of `kind`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the map.
    """
    if isinstance(grid, xr.Dataset):
        result = open_result(grid)
        grid = result.dataset[result.layer_names[0]]
    lazy_grid = to_lazy_grid(grid)
    kind = kind or _DEFAULT_KINDS.get(str(grid.name), "plain")
    if kind not in MAP_KINDS:
        raise ParameterError(f"Invalid kind={kind!r}: expected one of {', '.join(MAP_KINDS)}.")
    name = str(grid.name or "")
    title = f"{name} ({lazy_grid.units})" if lazy_grid.units else name
    uniform_spec = lazy_grid.spec.coarsen(2 if lazy_grid.spec.lat.nodes else 1)
    display_grid = downsample_for_display(lazy_grid, uniform_spec)
    return maps.plot_grid(display_grid, _get_or_create_axes(ax), title, kind, **kwargs)


def plot_tracks(tracks: pd.DataFrame, ax: Axes | None = None, by: str = "cruise") -> Axes:
    """Map ship points, coloured by the values of one column.

    Parameters
    ----------
    tracks : pandas.DataFrame
        Points with `lon` and `lat` in degrees, as from `read_tracks`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. If they contain a map, its extent is kept and no legend is drawn. By
        default, those of a new pyplot figure.
    by : str
        The column that selects the colour, such as "cruise" or "flag".

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the map.
    """
    if tracks.empty:
        raise ParameterError("Invalid tracks: the table is empty; expected at least one point.")
    if by not in tracks:
        raise ParameterError(f"Invalid by={by!r}: expected one of {list(tracks.columns)}.")
    ax = _get_or_create_axes(ax)
    has_map = bool(ax.images)
    region = (
        Region(*ax.get_xlim(), *ax.get_ylim()) if has_map else maps.compute_bounding_region(tracks)
    )
    maps.plot_points(tracks, tracks[by].replace("", "accepted"), ax, region)
    if has_map and (legend := ax.get_legend()):
        legend.remove()  # it would overlap the color bar
    return ax


def plot_errors(
    scored: Model | Result | xr.Dataset, ax: Axes | None = None, by: str = "distance"
) -> Axes:
    """Plot a bar chart of the model's and the reference's RMSE on the withheld points.

    Parameters
    ----------
    scored : Model, Result or xarray.Dataset
        A model or a run that withheld ship points, or a Dataset that it made.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.
    by : str
        The classes: "distance" from the training data, or "depth quartile" ("depth band" for
        gravity).

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the chart, in m or mGal.
    """
    if isinstance(scored, xr.Dataset):
        result = open_result(scored)
        validation = result.validation or (result.model.metrics if result.model else None)
    else:
        validation = scored.metrics if isinstance(scored, Model) else scored.validation
    if not validation:
        raise InputError("No ship data was withheld, so there are no errors to plot.")
    tables = {name.removeprefix("by "): rows for name, rows in validation["tables"].items()}
    if by not in tables:
        raise ParameterError(f"Invalid by={by!r}: expected one of {', '.join(tables)}.")
    table = pd.DataFrame(tables[by])
    return charts.draw_metric_bars(table, "rmse", validation["units"], _get_or_create_axes(ax))
