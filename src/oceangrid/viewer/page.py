"""The Bokeh document of one browser tab: its widgets, and their callbacks."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from bokeh.document import Document
from bokeh.events import MouseMove
from bokeh.layouts import column, row
from bokeh.models import (
    ColumnDataSource,
    CustomJSTickFormatter,
    LinearColorMapper,
    PanTool,
    Range1d,
    SaveTool,
    WheelZoomTool,
    ZoomInTool,
    ZoomOutTool,
)
from bokeh.models.annotations import ColorBar
from bokeh.models.widgets import Button, CheckboxGroup, Div, RadioButtonGroup, Select
from bokeh.plotting import figure
from markupsafe import Markup
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_hex

from oceangrid.errors import OceangridError
from oceangrid.grid.region import Region
from oceangrid.storage.redaction import format_exception_summary
from oceangrid.viewer.catalog import Catalog
from oceangrid.viewer.layers import Frame, LayerName, LayerRequest, render_layer
from oceangrid.viewer.readout import describe_position
from oceangrid.viewer.sources import MapSource
from oceangrid.viewer.tracks import TRACK_LEGEND, TrackOverlay, render_tracks
from oceangrid.viewer.viewport import Viewport
from oceangrid.viewer.worker import DebouncedWorker

_LAYERS = list(LayerName)
_REFERENCE = "reference"  # the value of the baseline that is not a version
_RENDER_DELAY_SECONDS = 0.12
_READOUT_DELAY_SECONDS = 0.05
_SIDEBAR_WIDTH = 310
_PALETTE_SIZE = 256
_TEMPLATE = "{% block preamble %}<link rel='icon' href='data:,'>{% endblock %}"
_WRAPPED_LONGITUDE_SCRIPT = "return `${+(tick - 360 * Math.ceil(tick / 360 - 0.5)).toFixed(6)}`"
# Markup escapes whatever is formatted into it.
_READOUT_ROW = Markup(
    "<tr><td style='color:#666;white-space:nowrap;width:90px'>{}</td><td>{}</td></tr>"
)
_LEGEND_ENTRY = Markup("<div><span style='color:{};text-shadow:0 0 1px #555'>■</span> {}</div>")


@dataclass(frozen=True)
class _Settings:
    """The state of the widgets, copied for a worker thread."""

    viewport: Viewport
    layer: LayerName
    version_id: str
    baseline_id: str
    has_tracks: bool
    scale: ScalarMappable | None


@dataclass(frozen=True, eq=False)
class _Scene:
    """What the map displays."""

    source: MapSource | None = None
    frame: Frame | None = None
    tracks: TrackOverlay | None = None
    notes: tuple[str, ...] = ()


def _describe_error(error: Exception) -> str:
    prefix = "" if isinstance(error, OceangridError) else f"{type(error).__name__}: "
    return f"{prefix}{format_exception_summary(error)}."


def _render_scene(catalog: Catalog, settings: _Settings) -> _Scene:
    source = catalog.open_source(settings.version_id)
    has_baseline = settings.layer == LayerName.CHANGE and settings.baseline_id != _REFERENCE
    baseline = catalog.open_source(settings.baseline_id) if has_baseline else None
    request = LayerRequest(source, settings.layer, settings.viewport, baseline, settings.scale)
    frame = render_layer(request)
    notes = [frame.note, frame.describe_resolution()] if frame else ["The grid is out of view."]
    tracks = None
    if settings.has_tracks:
        try:
            tracks = render_tracks(source, settings.viewport)
        except OceangridError as error:
            notes.insert(0, _describe_error(error))
    return _Scene(source, frame, tracks, tuple(filter(None, notes)))


def _build_image_data(raster: Frame | TrackOverlay | None) -> dict[str, Any]:
    if raster is None:
        return {"image": [], "x": [], "y": [], "dw": [], "dh": []}
    lon = raster.spec.lon
    lat = raster.spec.lat
    return {
        "image": [np.ascontiguousarray(raster.image).view(np.uint32)[..., 0]],
        "x": [lon.first - lon.step / 2],
        "y": [lat.first - lat.step / 2],
        "dw": [lon.step * lon.size],
        "dh": [lat.step * lat.size],
    }


def _create_text_block(name: str, **options: Any) -> Div:
    """Create a block of escaped HTML, in which dollar signs do not start TeX."""
    styles = {"overflow-wrap": "anywhere"}
    options |= {"name": name, "css_classes": [name], "styles": styles}
    return Div(disable_math=True, sizing_mode="stretch_width", **options)


class MapPage:
    """Builds the map in `document`, starting at `region`. Worker threads do all the reading."""

    def __init__(self, catalog: Catalog, region: Region, document: Document) -> None:
        self._catalog = catalog
        self._home_region = region
        self._document = document
        self._scene = _Scene()
        self._frame_size = {"inner_width": 0, "inner_height": 0}  # in pixels
        self._is_fitted = False
        self._cursor: tuple[float, float] | None = None
        self._render_worker = DebouncedWorker(_RENDER_DELAY_SECONDS)
        self._readout_worker = DebouncedWorker(_READOUT_DELAY_SECONDS)
        self._create_plot()
        self._create_controls()
        document.title = catalog.title
        document.template = _TEMPLATE  # type: ignore[assignment]  # Bokeh also accepts a str
        document.add_root(row(self._plot, self._sidebar, sizing_mode="stretch_both"))
        self._submit(DebouncedWorker(0), catalog.list_versions, self._show_versions)

    def _create_plot(self) -> None:
        region = self._home_region
        self._x_range = Range1d(start=region.west, end=region.east)
        self._y_range = Range1d(start=region.south, end=region.north)
        wheel_zoom = WheelZoomTool(zoom_on_axis=False)
        self._plot = plot = figure(
            name="map",
            x_range=self._x_range,
            y_range=self._y_range,
            x_axis_label="longitude",
            y_axis_label="latitude",
            tools=[PanTool(), wheel_zoom, ZoomInTool(), ZoomOutTool(), SaveTool()],
            active_scroll=wheel_zoom,
            toolbar_location="above",
            sizing_mode="stretch_both",
            background_fill_color="#d4d4d4",
            min_border_left=70,  # fixed borders keep new tick labels from resizing the frame
            min_border_right=100,
        )
        plot.toolbar.logo = None
        plot.grid.visible = False
        plot.xaxis.formatter = CustomJSTickFormatter(code=_WRAPPED_LONGITUDE_SCRIPT)
        self._layer_data = ColumnDataSource(_build_image_data(None), name="layer")
        self._track_data = ColumnDataSource(_build_image_data(None), name="tracks")
        for data in (self._layer_data, self._track_data):
            plot.image_rgba(image="image", x="x", y="y", dw="dw", dh="dh", source=data)
        self._color_mapper = LinearColorMapper(palette=["white"], low=0, high=1)
        self._color_bar = ColorBar(color_mapper=self._color_mapper, width=14, visible=False)
        plot.add_layout(self._color_bar, "right")
        for name in self._frame_size:
            plot.on_change(name, self._handle_resize)
        for axis_range in (self._x_range, self._y_range):
            axis_range.on_change("start", self._handle_change)
            axis_range.on_change("end", self._handle_change)
        plot.on_event(MouseMove, self._handle_mouse_move)

    def _create_controls(self) -> None:
        wide: dict[str, Any] = {"sizing_mode": "stretch_width"}
        initial_id = self._catalog.initial_id
        self._layer_buttons = RadioButtonGroup(labels=list(map(str, _LAYERS)), active=0, **wide)
        self._version_select = Select(title="Version", value=initial_id, visible=False, **wide)
        self._baseline_select = Select(title="Change from", value=_REFERENCE, visible=False, **wide)
        self._track_checkbox = CheckboxGroup(labels=["Tracks"], align="center")
        self._lock_checkbox = CheckboxGroup(labels=["Lock colours"], align="center")
        reset_button = Button(label="Reset view")
        self._status = _create_text_block("status", text="Loading…")
        self._readout = _create_text_block("readout", min_height=190)
        self._legend = _create_text_block("legend")
        for toggle in (self._layer_buttons, self._track_checkbox, self._lock_checkbox):
            toggle.on_change("active", self._handle_change)
        for select in (self._version_select, self._baseline_select):
            select.stylesheets = [".bk-input { font-size: 11px }"]  # fits an id and its status
            select.on_change("value", self._handle_change)
        reset_button.on_click(self._reset_view)
        self._sidebar = column(
            _create_text_block("title", text=Markup("<b>{}</b>").format(self._catalog.title)),
            self._layer_buttons,
            row(self._track_checkbox, self._lock_checkbox, reset_button),
            self._version_select,
            self._baseline_select,
            self._status,
            self._readout,
            self._legend,
            width=_SIDEBAR_WIDTH,
            sizing_mode="stretch_height",
            styles={"overflow-y": "auto"},
        )

    def _submit[Result](
        self, worker: DebouncedWorker, compute: Callable[[], Result], show: Callable[[Result], None]
    ) -> None:
        """Call `compute` in `worker`, and then `show` with the document's lock."""

        def run_job(superseded: threading.Event) -> None:
            try:
                update = partial(show, compute())
            except Exception as error:  # a traceback could contain a URL's secrets
                is_scene = worker is self._render_worker
                update = partial(self._show_error, _describe_error(error), is_scene)
            self._document.add_next_tick_callback(lambda: None if superseded.is_set() else update())

        worker.submit_job(run_job)

    def _reset_view(self) -> None:
        self._is_fitted = False
        self._request_scene()

    def _handle_resize(self, attr: str, old: Any, new: Any) -> None:
        self._frame_size[attr] = new
        self._request_scene()

    def _handle_change(self, attr: str, old: Any, new: Any) -> None:
        self._request_scene()

    def _get_viewport(self) -> Viewport | None:
        """Return the undistorted viewport, or None until the browser has laid out the plot."""
        width = self._frame_size["inner_width"]
        height = self._frame_size["inner_height"]
        if min(width, height) <= 0:
            return None
        if not self._is_fitted:
            return Viewport.from_contents(self._home_region, width, height)
        ranges: list[Any] = [self._x_range, self._y_range]
        region = Region(*(edge for axis in ranges for edge in (axis.start, axis.end)))
        return Viewport(region, width, height).correct_aspect()

    def _request_scene(self) -> None:
        layer = _LAYERS[self._layer_buttons.active or 0]
        self._baseline_select.visible = layer == LayerName.CHANGE and self._version_select.visible
        if (viewport := self._get_viewport()) is None:
            return
        frame = self._scene.frame
        is_locked = self._lock_checkbox.active and frame is not None and frame.layer == layer
        settings = _Settings(
            viewport=viewport,
            layer=layer,
            version_id=self._version_select.value,
            baseline_id=self._baseline_select.value,
            has_tracks=bool(self._track_checkbox.active),
            scale=frame.scale if frame and is_locked else None,
        )
        self._status.text = "Loading…"
        compute = partial(_render_scene, self._catalog, settings)
        self._submit(self._render_worker, compute, partial(self._show_viewport, viewport))

    def _show_viewport(self, viewport: Viewport, scene: _Scene) -> None:
        self._is_fitted = True
        region = viewport.region
        self._x_range.update(start=region.west, end=region.east)
        self._y_range.update(start=region.south, end=region.north)
        self._render_worker.cancel_job()  # which those updates have submitted
        self._show_scene(scene)

    def _show_scene(self, scene: _Scene) -> None:
        self._scene = scene
        frame = scene.frame
        self._layer_data.data = _build_image_data(frame)
        self._track_data.data = _build_image_data(scene.tracks)
        self._color_bar.visible = bool(frame and frame.scale)
        if frame and frame.scale:
            low, high = map(float, frame.scale.get_clim())
            colors = frame.scale.to_rgba(np.linspace(low, high, _PALETTE_SIZE))
            self._color_mapper.update(palette=list(map(to_hex, colors)), low=low, high=high)
            self._color_bar.title = frame.title
        legend = (frame.legend if frame else []) + (TRACK_LEGEND if scene.tracks else [])
        self._legend.text = "".join(_LEGEND_ENTRY.format(*entry) for entry in legend)
        self._status.text = str(Markup("<br>").join(scene.notes))
        self._request_readout()

    def _show_error(self, message: str, is_scene: bool) -> None:
        if is_scene:
            self._is_fitted = True
            self._show_scene(_Scene(notes=(message,)))
        else:
            self._show_readout({"error": message})

    def _show_versions(self, labels: dict[str, str]) -> None:
        options: list[Any] = list(labels.items())
        self._version_select.update(options=options, visible=bool(labels))
        self._baseline_select.options = [(_REFERENCE, "the reference"), *options]

    def _handle_mouse_move(self, event: Any) -> None:
        if event.x is not None and event.y is not None:
            self._cursor = event.x, event.y
            self._request_readout()

    def _request_readout(self) -> None:
        scene = self._scene
        if scene.source is None or self._cursor is None:
            self._readout_worker.cancel_job()
            self._show_readout({})
            return
        compute = partial(describe_position, scene.source, scene.frame, scene.tracks, *self._cursor)
        self._submit(self._readout_worker, compute, self._show_readout)

    def _show_readout(self, rows: dict[str, str]) -> None:
        body = "".join(_READOUT_ROW.format(*item) for item in rows.items())
        self._readout.text = f"<table>{body}</table>"
