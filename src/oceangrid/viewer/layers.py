"""The map's raster layers, rendered for one viewport."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_hex, to_rgba_array

from oceangrid.errors import OceangridError, ResourceError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region, format_spacing
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import build_coordinates
from oceangrid.model.metadata import Source
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.parallel.overviews import compute_block_means
from oceangrid.report.colors import build_color_scale, render_grid
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.measurements.records import NO_SOURCE_ID, REFERENCE_SOURCE_ID
from oceangrid.viewer.sources import MapSource
from oceangrid.viewer.viewport import Viewport

MAX_READ_CELL_COUNT = 2**25  # per variable and frame
SOURCE_LABELS = {
    Source.REFERENCE: "reference kept",
    Source.PREDICTED: "predicted",
    Source.MEASURED: "measured",
    Source.NO_DATA: "no data",
}
_SOURCE_COLORS = {
    Source.REFERENCE: "#d9d2c0",
    Source.PREDICTED: "#dcecf7",
    Source.MEASURED: "#1f77b4",
    Source.NO_DATA: "#000000",
}
_REFERENCE_SURVEY_COLOR = "#8795a1"
_SURVEY_COLORS = [to_hex(colormaps["tab10"](index)) for index in range(10) if index != 7]  # no grey
_MAX_LEGEND_ENTRY_COUNT = 12
_ANGLE_SYMBOLS = {"d": "°", "m": "′", "s": "″"}
_SURVEY_CLASS_OFFSET = len(Source)  # a cell's class is its `Source`, or its source_id plus this


class LayerName(StrEnum):
    """The layers that the user can choose."""

    RELIEF = "Relief"
    CHANGE = "Change"
    UNCERTAINTY = "Uncertainty"
    SOURCE = "Source"


@dataclass(frozen=True, eq=False)
class LayerRequest:
    """What to render. `baseline` is what a change is measured from; None is the reference.

    `scale`, if given, replaces the color scale that is fitted to the visible values.
    """

    source: MapSource
    layer: LayerName
    viewport: Viewport
    baseline: MapSource | None = None
    scale: ScalarMappable | None = None


@dataclass(frozen=True, eq=False)
class Frame:
    """A rendered layer.

    `image` is (row, column, RGBA) uint8 on the cells of `spec`, southern row first, and `values`
    has what each cell shows. `factor` is the level that was read. `legend` has (color, label)
    pairs, for a layer without a `scale`.
    """

    layer: LayerName
    spec: GridSpec
    image: Array
    values: Array
    factor: int
    title: str
    scale: ScalarMappable | None = None
    legend: list[tuple[str, str]] = field(default_factory=list)
    note: str = ""

    def describe_resolution(self) -> str:
        """Describe the size of the displayed cells, and the level that they come from."""
        spacing = format_spacing(self.spec.lat.step)
        level = "the full grid" if self.factor == 1 else f"overview {self.factor}"
        return f"Cells of {float(spacing[:-1]):.3g}{_ANGLE_SYMBOLS[spacing[-1]]}, from {level}."


@dataclass(frozen=True)
class _Selection:
    """The visible `window` of a level, which is displayed in blocks of `stride` cells a side."""

    factor: int
    level_spec: GridSpec
    window: Window
    stride: int

    def build_display_spec(self) -> GridSpec:
        region = self.level_spec.select_window(self.window).region
        row_count, column_count = (-(-size // self.stride) for size in self.window.shape)
        return _divide_region(region, row_count, column_count)

    def read_aligned(self, grid: LazyGrid) -> Array:
        """Read any grid on the selected cells; NaN where it does not cover them."""
        if grid.spec == self.level_spec:
            return grid.read(self.window)
        values = grid.resample(self.level_spec, self.window, filled=False)
        lon, lat = self.level_spec.get_coordinates(self.window)
        return np.where(grid.spec.contains_points(lon, lat[:, None]), values, np.float32(np.nan))


def _divide_region(region: Region, row_count: int, column_count: int) -> GridSpec:
    lon_step = (region.east - region.west) / column_count
    lat_step = (region.north - region.south) / row_count
    return GridSpec(
        Axis(region.west + lon_step / 2, lon_step, column_count),
        Axis(region.south + lat_step / 2, lat_step, row_count),
    )


def _select_cells(source: MapSource, viewport: Viewport, factor: int) -> _Selection | None:
    """Select the visible cells of a level. Raise ResourceError if there are too many."""
    spec = source.spec if factor == 1 else source.open_level(factor)[source.task.quantity].spec
    if (window := viewport.find_window(spec)) is None:
        return None
    if window.size > MAX_READ_CELL_COUNT:
        raise ResourceError(
            f"Zoom in: this layer has no overviews, and the view has {window.size:,} cells, "
            f"where the limit is {MAX_READ_CELL_COUNT:,}."
        )
    stride = min(round(viewport.compute_cells_per_pixel(spec)), min(window.shape) // 2)
    return _Selection(factor, spec, window, max(stride, 1))


def render_layer(request: LayerRequest) -> Frame | None:
    """Render a layer, or return None if the grid is out of view.

    If the layer is unavailable, the frame shows the relief, and its note gives the reason.
    """
    try:
        if request.layer == LayerName.SOURCE:
            return _render_source(request)
        return _render_values(request)
    except OceangridError as error:
        if request.layer == LayerName.RELIEF:
            raise
        frame = render_layer(replace(request, layer=LayerName.RELIEF, scale=None))
        return frame and replace(frame, note=f"{request.layer} is not shown. {error}")


def _open_variable(source: MapSource, factor: int, name: str) -> LazyGrid:
    if name not in (level := source.open_level(factor)):
        raise OceangridError(f"The grid has no variable {name!r}.")
    return level[name]


def _select_baseline(request: LayerRequest, factor: int) -> tuple[int, LazyGrid, str]:
    """Return the level at which to compute a change, the grid to subtract, and a note."""
    source = request.source
    if baseline := request.baseline:
        level = baseline.open_level(baseline.select_factor(request.viewport))
        return factor, level[baseline.task.quantity], ""
    note = ""
    if factor == 1:
        note = source.reference.note
        if source.reference.grid:
            return factor, source.reference.grid, note
        if source.factors == [1]:
            raise OceangridError(note)
        factor = source.factors[1]
    return factor, _open_variable(source, factor, "reference"), note


def _render_values(request: LayerRequest) -> Frame | None:
    source = request.source
    task = source.task
    factor = source.select_factor(request.viewport)
    name = task.quantity
    baseline = None
    note = ""
    if request.layer == LayerName.CHANGE:
        factor, baseline, note = _select_baseline(request, factor)
        kind = "signed"
        label = f"change in {name}"
    elif request.layer == LayerName.UNCERTAINTY:
        name = "uncertainty"
        kind = "plain"
        label = "uncertainty: 95% half-width"
    else:
        kind = "relief" if task == BATHYMETRY else "shaded"
        label = name
    if (selection := _select_cells(source, request.viewport, factor)) is None:
        return None
    values = selection.read_aligned(_open_variable(source, factor, name))
    if baseline:
        values = values - selection.read_aligned(baseline)
    if selection.stride > 1:
        values = compute_block_means(values, selection.stride)
    spec = selection.build_display_spec()
    west = spec.region.west
    wrapped_spec = replace(spec, lon=spec.lon.shift(float(wrap_longitude(west)) - west))
    grid = xr.DataArray(values, build_coordinates(wrapped_spec), ("lat", "lon"))
    scale = request.scale or _fit_color_scale(grid, kind)
    image = render_grid(grid, scale, kind)
    image[np.isnan(values)] = 0  # transparent
    title = f"{label} ({task.units})"
    return Frame(request.layer, spec, image, values, factor, title, scale, note=note)


def _fit_color_scale(grid: xr.DataArray, kind: str) -> ScalarMappable:
    if kind != "signed":
        return build_color_scale(grid, kind)
    # A new survey may change under 1% of the cells, which robust limits would ignore.
    changes = grid.where(grid != 0)
    if not changes.count():
        return build_color_scale(grid, kind, vmin=-1, vmax=1)
    return build_color_scale(changes, kind)


def to_rgba_bytes(colors: list[str]) -> Array:
    """Convert color names to a (color_count, 4) uint8 array."""
    return np.rint(255 * to_rgba_array(colors)).astype(np.uint8)


def _compute_block_maxima(values: Array, stride: int) -> Array:
    for axis, size in enumerate(values.shape):
        values = np.maximum.reduceat(values, np.arange(0, size, stride), axis)
    return values


def _describe_class(source: MapSource, cell_class: int) -> tuple[str, str]:
    """Return the color and the label of a class."""
    source_id = cell_class - _SURVEY_CLASS_OFFSET
    if source_id < 0:
        return _SOURCE_COLORS[Source(cell_class)], SOURCE_LABELS[Source(cell_class)]
    if source_id == REFERENCE_SOURCE_ID:
        return _REFERENCE_SURVEY_COLOR, "measured in the reference"
    return _SURVEY_COLORS[source_id % len(_SURVEY_COLORS)], source.get_survey_name(source_id)


def _render_source(request: LayerRequest) -> Frame | None:
    source = request.source
    if (selection := _select_cells(source, request.viewport, 1)) is None:
        return None
    codes = selection.read_aligned(_open_variable(source, 1, "source"))
    classes = np.nan_to_num(codes, nan=Source.NO_DATA).astype(np.int32)
    if id_grid := source.open_level(1).get("source_id"):
        ids = np.nan_to_num(selection.read_aligned(id_grid)).astype(np.int32)
        has_survey = (classes == Source.MEASURED) & (ids != NO_SOURCE_ID)
        classes[has_survey] = ids[has_survey] + _SURVEY_CLASS_OFFSET
    # The maximum keeps a track that is narrower than a pixel.
    classes = _compute_block_maxima(classes, selection.stride)
    unique_classes, indices, counts = np.unique(classes, return_inverse=True, return_counts=True)
    entries = [_describe_class(source, cell_class) for cell_class in unique_classes.tolist()]
    image = to_rgba_bytes([color for color, _ in entries])[indices]
    legend = [entries[index] for index in np.argsort(-counts)[:_MAX_LEGEND_ENTRY_COUNT]]
    spec = selection.build_display_spec()
    return Frame(LayerName.SOURCE, spec, image, classes, 1, "source", legend=legend)
