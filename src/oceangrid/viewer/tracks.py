"""The overlay of ship tracks, rasterised so that its cost in the browser is constant."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation

from oceangrid.errors import OceangridError, ResourceError
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.schema import QualityFlag
from oceangrid.storage.partitions import Partition
from oceangrid.viewer.layers import to_rgba_bytes
from oceangrid.viewer.sources import MapSource
from oceangrid.viewer.viewport import Viewport

MAX_PARTITION_COUNT = 8  # in one view; a partition has up to a million points
_ACCEPTED_COLOR = "#111111"
_FLAGGED_COLOR = "#ff2a2a"
TRACK_LEGEND = [(_ACCEPTED_COLOR, "accepted ship point"), (_FLAGGED_COLOR, "flagged ship point")]
_OUTLINE_RGBA = (255, 255, 255, 130)  # separates the points from a dark layer
_MARKER_PIXELS = 2
_PICK_RADIUS_PIXELS = 6


@dataclass(frozen=True, eq=False)
class TrackOverlay:
    """An RGBA `image` on `spec`, and the `points` that it shows, with their `row` and `column`."""

    spec: GridSpec
    image: Array
    points: pd.DataFrame

    def find_point(self, lon: float, lat: float) -> pd.Series | None:
        """Find the drawn point nearest to a position, if it is within a few pixels."""
        distances = _MARKER_PIXELS * np.hypot(
            self.points["row"].to_numpy() - self.spec.lat.to_index(lat),
            self.points["column"].to_numpy() - self.spec.lon.to_index(lon),
        )
        if not len(distances) or distances.min() > _PICK_RADIUS_PIXELS:
            return None
        return self.points.iloc[distances.argmin()]


def _read_points(partition: Partition) -> pd.DataFrame:
    names = ["cruise", "flag"]
    return partition.read(["lon", "lat", *names], names).reset_index(drop=True)


def _build_marker_spec(viewport: Viewport) -> GridSpec:
    def divide_range(start: float, stop: float, pixel_count: int) -> Axis:
        size = max(pixel_count // _MARKER_PIXELS, 1)
        step = (stop - start) / size
        return Axis(start + step / 2, step, size)

    region = viewport.region
    return GridSpec(
        divide_range(region.west, region.east, viewport.width),
        divide_range(region.south, region.north, viewport.height),
    )


def _select_drawn_points(points: pd.DataFrame, spec: GridSpec, centre_lon: float) -> pd.DataFrame:
    """Select one point for each cell of `spec`, a flagged one if there is any."""
    rows = np.rint(spec.lat.to_index(points.lat))
    columns = np.rint(spec.lon.to_index(wrap_longitude(points.lon.to_numpy(), centre_lon)))
    points = points.assign(row=rows, column=columns, is_flagged=points.flag != QualityFlag.ACCEPTED)
    points = points[spec.contains_indices(rows, columns)].astype({"row": int, "column": int})
    return points.sort_values("is_flagged").drop_duplicates(["row", "column"], keep="last")


def render_tracks(source: MapSource, viewport: Viewport) -> TrackOverlay:
    """Draw the ship points in view. Only the partitions that intersect the view are read."""
    if not source.tracks:
        raise OceangridError("This result has no ship tracks.")
    partitions = [p for p in source.tracks if p.box.intersects(viewport.region)]
    if len(partitions) > MAX_PARTITION_COUNT:
        raise ResourceError(
            f"Zoom in to see the tracks: the view has {len(partitions)} partitions of points, "
            f"where the limit is {MAX_PARTITION_COUNT}."
        )
    spec = _build_marker_spec(viewport)
    centre_lon = (viewport if source.spec.is_periodic else source.spec).region.centre
    tables = [
        _select_drawn_points(source.cache.load(p, partial(_read_points, p)), spec, centre_lon)
        for p in partitions
    ]
    image = np.zeros((*spec.shape, 4), np.uint8)
    palette = to_rgba_bytes([_ACCEPTED_COLOR, _FLAGGED_COLOR])
    for table in tables:
        image[table["row"], table["column"]] = palette[table.is_flagged.to_numpy(int)]
    is_drawn = image[..., 3] > 0
    image[binary_dilation(is_drawn) & ~is_drawn] = _OUTLINE_RGBA
    points = pd.concat(tables) if tables else pd.DataFrame({"row": [], "column": []})
    return TrackOverlay(spec, image, points)
