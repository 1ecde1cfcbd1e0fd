"""The order of points along a track, and the division of a cruise into tracks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import ndimage

from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.numerics.sphere import to_cartesian

GAP_KM = 50.0  # a longer step between consecutive points is a data gap
MAX_POINT_SPACING_KM = 10.0  # points with a larger median step are a point cloud
TRACK_BREAK_KM = 100.0  # without times, a longer step starts a new track
TRACK_BREAK_DAYS = 60.0  # with times, a longer pause starts a new track
MIN_TRACK_POINT_COUNT = 100
_MIN_STRAIGHTNESS = 0.75  # distance across two steps, divided by the sum of their lengths
_MIN_SWATH_POINT_COUNT = 30
_MAX_SWATH_WIDTH_KM = 30.0
_MAX_SWATH_SPACING_KM = 2.0
_MAX_SCAN_SAMPLE_COUNT = 20_000
_PROBE_COUNT = 15
_PROBE_RADIUS_STEPS = 3.5
_MIN_AREAL_NEIGHBOUR_COUNT = 12  # within that radius a line has 7 points, and a raster 37


@dataclass(frozen=True, eq=False)
class TrackGeometry:
    """The points of one track, in acquisition order.

    Attributes
    ----------
    rows : (point_count,) int array
        Positional indices in the point table.
    xyz : (point_count, 3) array
        Earth-centred positions, in km.
    seconds : (point_count,) array or None
        Non-decreasing times, in s; None if the track has no usable times.
    step_km : (point_count - 1,) array
        Distances between consecutive points, in km.
    """

    rows: Array
    xyz: Array
    seconds: Array | None
    step_km: Array

    @cached_property
    def is_swath(self) -> bool:
        """Whether the points cover an area densely, as multibeam soundings do in any row order."""
        if len(self.rows) < _MIN_SWATH_POINT_COUNT:
            return False
        if self.seconds is not None and np.mean(np.diff(self.seconds) > 0) > 0.9:
            return False  # the beams of a ping share one time
        return self._has_scan_lines() or bool(np.mean(_probe_areal(self.xyz, self.step_km)) > 0.5)

    def _has_scan_lines(self) -> bool:
        """Whether much of the path consists of returns to the start of the next ping."""
        step_km = self.step_km[:_MAX_SCAN_SAMPLE_COUNT]
        jumps = 1 + np.flatnonzero(step_km[1:] > 5 * np.median(step_km))
        directions = (self.xyz[index + 1] - self.xyz[index] for index in (jumps, jumps - 1))
        jumps = jumps[
            (np.einsum("ij,ij->i", *directions) < 0) & (step_km[jumps] < _MAX_SWATH_WIDTH_KM)
        ]
        return bool(len(jumps) >= 10 and step_km[jumps].sum() > 0.3 * step_km.sum())

    @cached_property
    def is_ordered(self) -> bool:
        """Whether consecutive points follow a line, as opposed to a swath or a point cloud."""
        if len(self.step_km) < 2:
            return len(self.step_km) == 1 and self.step_km[0] < MAX_POINT_SPACING_KM
        stride = len(self.step_km) // 2000 + 1
        direct_km = np.linalg.norm(self.xyz[2::stride] - self.xyz[:-2:stride], axis=1)
        path_km = self.step_km[:-1:stride] + self.step_km[1::stride]
        is_moving = path_km > 0
        if not is_moving.any():
            return False
        straightness = np.median(direct_km[is_moving] / path_km[is_moving])
        median_step_km = np.median(self.step_km[::stride])
        is_line = straightness > _MIN_STRAIGHTNESS and median_step_km < MAX_POINT_SPACING_KM
        return bool(is_line and not self.is_swath)

    @property
    def along_track_km(self) -> Array:
        """Cumulative distance in km, in which a gap counts as `GAP_KM`."""
        return np.r_[0, np.minimum(self.step_km, GAP_KM).cumsum()]

    @property
    def extent_km(self) -> float:
        """The diagonal of the bounding box, in km."""
        return float(np.linalg.norm(np.ptp(self.xyz[:: len(self.xyz) // 2000 + 1], axis=0)))

    def select_points(self, selection: Array) -> TrackGeometry:
        """Return the geometry of the points in the boolean mask `selection`."""
        if selection.all():
            return self
        seconds = None if self.seconds is None else self.seconds[selection]
        return _build_geometry(self.rows[selection], self.xyz[selection], seconds)


@jit_kernel
def _probe_areal(xyz: Array, step_km: Array) -> Array:
    """Test whether the neighbourhoods of evenly spaced points are two-dimensional.

    Parameters
    ----------
    xyz : (point_count, 3) array
        Earth-centred positions, in km.
    step_km : (point_count - 1,) array
        Distances between consecutive points, in km.

    Returns
    -------
    is_areal : (probe_count,) bool array
        Whether the probe has more neighbours than a line would give it, and they are not collinear.
    """
    is_areal = np.zeros(_PROBE_COUNT, np.bool_)
    # Probes are even in distance, not in index, so that a ship on station has no weight.
    along_km = np.minimum(step_km, _MAX_SWATH_SPACING_KM).cumsum()
    for probe in range(_PROBE_COUNT):
        centre = np.searchsorted(along_km, along_km[-1] * (probe + 0.5) / _PROBE_COUNT)
        local_step_km = np.median(step_km[max(centre - 8, 0) : centre + 8])
        radius_km = _PROBE_RADIUS_STEPS * min(local_step_km, _MAX_SWATH_SPACING_KM)
        count = 0
        total = np.zeros(3)
        moments = np.zeros((3, 3))
        x, y, z = xyz[centre]
        for point in range(len(xyz)):
            offset = (xyz[point, 0] - x, xyz[point, 1] - y, xyz[point, 2] - z)
            if offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2 < radius_km**2:
                count += 1
                for i in range(3):
                    total[i] += offset[i]
                    for j in range(3):
                        moments[i, j] += offset[i] * offset[j]
        if count >= _MIN_AREAL_NEIGHBOUR_COUNT:
            covariance = moments - np.outer(total, total) / count
            # For two eigenvalues a and b, this is 2ab / (a + b)²; 0.05 is an aspect ratio of 0.16.
            is_areal[probe] = 1 - np.sum(covariance**2) / np.trace(covariance) ** 2 > 0.05
    return is_areal


def _build_geometry(rows: Array, xyz: Array, seconds: Array | None) -> TrackGeometry:
    return TrackGeometry(rows, xyz, seconds, _compute_step_lengths(xyz))


@jit_kernel
def _compute_step_lengths(xyz: Array) -> Array:
    """Compute the distances between consecutive rows of (point_count, 3) `xyz`."""
    squares = np.zeros(max(len(xyz) - 1, 0))
    for point in range(len(squares)):
        for axis in range(3):
            squares[point] += (xyz[point + 1, axis] - xyz[point, axis]) ** 2
    return np.sqrt(squares)


def iterate_track_geometries(points: pd.DataFrame, by: str = "track") -> Iterator[TrackGeometry]:
    """Yield the geometry of each group of column `by`, in order of first appearance."""
    lon = points.lon.to_numpy()
    lat = points.lat.to_numpy()
    elapsed_seconds = None
    if points.time.notna().any():
        elapsed_seconds = (points.time.array - points.time.min()).to_numpy() / np.timedelta64(
            1, "s"
        )
    for rows in group_by_key(pd.factorize(points[by])[0]):
        in_file_order = _build_geometry(rows, to_cartesian(lon[rows], lat[rows]), None)
        if elapsed_seconds is None:
            yield in_file_order
            continue
        seconds = elapsed_seconds[rows]
        has_time = ~np.isnan(seconds)
        if has_time.mean() < 0.5 or np.ptp(seconds[has_time]) == 0:
            yield in_file_order
            continue
        seconds = np.interp(np.arange(len(rows)), np.flatnonzero(has_time), seconds[has_time])
        if (np.diff(seconds) < 0).any():
            order = np.argsort(seconds, kind="stable")
            in_time_order = _build_geometry(rows[order], in_file_order.xyz[order], seconds[order])
            if in_time_order.along_track_km[-1] < in_file_order.along_track_km[-1]:
                yield in_time_order
                continue
            # File order gives the shorter path, so the timestamps are in error.
            seconds = np.maximum.accumulate(ndimage.median_filter(seconds, 21, mode="nearest"))
        yield replace(in_file_order, seconds=seconds)


def index_tracks(tracks: list[TrackGeometry], point_count: int) -> Array:
    """Return the index in `tracks` of each row of the point table; -1 for a row in none."""
    track_index = np.full(point_count, -1)
    for index, track in enumerate(tracks):
        track_index[track.rows] = index
    return track_index


def restrict_tracks(tracks: list[TrackGeometry], is_kept: Array) -> list[TrackGeometry]:
    """Keep the rows of the point table that `is_kept` masks, and drop tracks without any."""
    masks = [is_kept[track.rows] for track in tracks]
    return [
        track.select_points(mask) for track, mask in zip(tracks, masks, strict=True) if mask.any()
    ]


def assign_cell_ids(xyz: Array, cell_km: float) -> Array:
    """Number the occupied cubes of side `cell_km` from 0, and return each point's number."""
    return pd.factorize(_hash_cells(xyz, cell_km))[0]


@jit_kernel
def _hash_cells(xyz: Array, cell_km: float) -> Array:
    """Hash the cube that contains each point.

    Parameters
    ----------
    xyz : (point_count, 3) array
        Earth-centred positions, in km.
    cell_km : float
        Side of the cubes, in km.

    Returns
    -------
    hashes : (point_count,) int64 array
        Polynomial hashes of the three cube indices, modulo 2**64.
    """
    hashes = np.zeros(len(xyz), np.int64)
    for point in range(len(xyz)):
        for axis in range(3):
            index = np.int64(np.floor(xyz[point, axis] / cell_km + 0.5))
            hashes[point] = hashes[point] * 6364136223846793005 + index
    return hashes


def _find_track_starts(cruise: TrackGeometry) -> list[int]:
    """Find the positions along `cruise` at which a track starts; the first is 0."""
    if cruise.seconds is None:
        is_break = cruise.step_km > TRACK_BREAK_KM
        is_break &= is_break.any() and cruise.is_ordered
    else:
        is_break = np.diff(cruise.seconds) > TRACK_BREAK_DAYS * 86_400
    starts = [0]
    for start in (np.flatnonzero(is_break) + 1).tolist():
        # One position outlier causes two long steps, but no net displacement.
        before = cruise.xyz[max(start - 5, 0)]
        after = cruise.xyz[min(start + 4, len(is_break))]
        is_displaced = cruise.seconds is not None or np.linalg.norm(after - before) > TRACK_BREAK_KM
        shorter_count = min(start - starts[-1], len(cruise.rows) - start)
        if is_displaced and shorter_count >= MIN_TRACK_POINT_COUNT:
            starts.append(start)
    return starts


def assign_track_names(points: pd.DataFrame) -> pd.Series:
    """Name each point's track: its cruise, or "cruise:n" if the cruise has breaks.

    A part of under `MIN_TRACK_POINT_COUNT` points joins its neighbour, and a swath or cloud without
    times is never divided. `n` starts after the `skipped` rows of a file split, so that the splits
    of one file have distinct names.
    """
    name_index = np.empty(len(points), int)
    names: list[str] = []
    for cruise in iterate_track_geometries(points, "cruise"):
        starts = _find_track_starts(cruise)
        name_index[cruise.rows] = len(names) + np.digitize(np.arange(len(cruise.rows)), starts[1:])
        cruise_name = points.cruise.iloc[cruise.rows[0]]
        if len(starts) == 1:
            names.append(cruise_name)
            continue
        first_number = 1 + (points.skipped.iloc[0] if "skipped" in points else 0)
        names += [f"{cruise_name}:{first_number + offset}" for offset in range(len(starts))]
    return pd.Series(pd.array(names, "str").take(name_index), points.index)
