"""Cruises that occur twice in the input."""

import numpy as np
import pandas as pd
from scipy import ndimage

from oceangrid.ingestion.screening.context import ScreeningContext
from oceangrid.numerics.jit import Array
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.geometry import TrackGeometry, index_tracks, select_shared_sites

_WINDOW = 21  # points
_LINE_POSITION_DEGREES = 1e-3  # the issues of a cruise may round positions differently
_DENSE_POSITION_DEGREES = 1e-5
_MIN_LINE_STEP_KM = 0.05
_ROUNDING_METRES = 1.0
_ROUNDING_MGAL = 0.15


def find_duplicate_points(context: ScreeningContext, tracks: list[TrackGeometry]) -> Array:
    """Mask runs of points that repeat a track of higher priority, or an earlier one of the same.

    Repeated gravity may have any offset, which levelling would remove. Soundings whose offset
    exceeds their standard error are a conflicting measurement and no duplicate.
    """
    is_duplicate = np.zeros(len(context.value), bool)
    if not (shared := select_shared_sites(tracks)):
        return is_duplicate
    track_index = index_tracks(tracks, len(is_duplicate))
    rows = np.sort(np.concatenate([track.rows for track in shared]))
    rows = rows[np.argsort(-context.priority[rows], kind="stable")]
    first_rows: dict[float, Array] = {}
    for index, track in enumerate(tracks):
        is_sparse = (
            not track.is_swath and np.median(track.step_km[:1000].tolist() or 1) > _MIN_LINE_STEP_KM
        )
        resolution = _LINE_POSITION_DEGREES if is_sparse else _DENSE_POSITION_DEGREES
        if resolution not in first_rows:
            first_rows[resolution] = _find_first_rows(context, rows, resolution)
        originals = first_rows[resolution][track.rows]
        is_shared = originals != track.rows
        is_shared[is_shared] = track_index[originals[is_shared]] != index
        if is_shared.sum() < min(_WINDOW // 2, len(originals)):
            continue
        values = context.value[track.rows]
        offset = pd.Series(values - context.value[originals]).where(is_shared)
        median_offset = offset.groupby(track_index[originals]).transform("median")
        is_equal = (offset - median_offset).abs() <= _compute_tolerance(context, values)
        if context.task == BATHYMETRY:
            is_equal &= median_offset.abs() <= context.compute_std(track.rows) + _ROUNDING_METRES
        # Independent measurements agree by chance in some windows, but not overall.
        equal_fraction = is_equal.groupby(track_index[originals]).transform("mean")
        is_equal &= equal_fraction > 0.5
        if len(originals) > 2 or (offset == 0).all():
            fraction = ndimage.uniform_filter1d(is_equal.to_numpy(float), _WINDOW)
            is_duplicate[track.rows] = fraction > 0.55
    return is_duplicate


def _find_first_rows(context: ScreeningContext, rows: Array, resolution_degrees: float) -> Array:
    """For each point, find the first of `rows` with the same rounded position."""
    column = np.rint(context.lon[rows] / resolution_degrees).astype(np.int64)
    row = np.rint(context.lat[rows] / resolution_degrees).astype(np.int64)
    keys = column * 2**26 + row
    # Sorting finds the few repeated positions much faster than a hash table of all of them.
    ordered = np.sort(keys)
    is_repeated = pd.Index(keys).isin(ordered[1:][ordered[1:] == ordered[:-1]])
    rows = rows[is_repeated]
    position_ids, positions = pd.factorize(keys[is_repeated])
    first_by_position = np.empty(len(positions), int)
    first_by_position[position_ids[::-1]] = rows[::-1]
    first_rows = np.arange(len(context.lon))
    first_rows[rows] = first_by_position[position_ids]
    return first_rows


def _compute_tolerance(context: ScreeningContext, values: Array) -> float:
    """Compute the largest difference between two copies of a value.

    It is below the track's own scatter, because independent soundings of a flat seafloor also
    agree within the rounding.
    """
    if context.task != BATHYMETRY:
        return _ROUNDING_MGAL
    scatter = np.median(abs(np.diff(values, 2))) if len(values) > 2 else np.inf
    return float(np.clip(0.3 * scatter, 1e-3, _ROUNDING_METRES))
