"""Reduction of each source's measurements to one record per output cell."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec, round_to_index
from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.tasks import BATHYMETRY, Task
from oceangrid.tracks.measurements.coverage import estimate_areal_spacing_km
from oceangrid.tracks.points import PointColumns

NO_SOURCE_ID = 0
REFERENCE_SOURCE_ID = 1
_SOURCE_ID_LIMIT = 2**24  # float32, which exports use, holds smaller integers exactly
_MIN_STANDARD_ERROR = 0.01  # m or mGal
# The fraction of a source's error variance that its measurements in one cell share.
_SHARED_ERROR_FRACTION = {"bathymetry": 0.1, "gravity": 0.5}
_OUTLIER_LIMIT = 4.5  # robust standard deviations
_PLANE_FIT_COUNT = 5  # the smallest number of measurements to which a plane is fitted


@dataclass(frozen=True, eq=False)
class SourceRecords(PointColumns):
    """One record for each source and output cell, at the centroid of the measurements.

    Attributes
    ----------
    value, variance, scatter, count, source_id : array
        As in `MeasuredCells`, for one source.
    priority : int32 array
        In a cell, the highest priority supersedes the others.
    spacing_km : float32 array
        The source's point spacing if it covers an area; infinite if it is a line.
    """

    value: Array
    variance: Array
    scatter: Array
    count: Array
    source_id: Array
    priority: Array
    spacing_km: Array


def assign_source_ids(names: Iterable[str]) -> dict[str, int]:
    """Map each name to an id. It is a hash, so it does not change when other sources are added."""
    unique_names = sorted(set(names))
    hashes = pd.util.hash_array(np.array(unique_names, object)) % _SOURCE_ID_LIMIT
    used_ids = {NO_SOURCE_ID, REFERENCE_SOURCE_ID}
    ids = {}
    for name, source_id in zip(unique_names, hashes.tolist(), strict=True):
        while source_id in used_ids:
            source_id = (source_id + 1) % _SOURCE_ID_LIMIT
        ids[name] = source_id
        used_ids.add(source_id)
    return ids


def _get_column(points: pd.DataFrame, name: str, default: float) -> Array:
    if name not in points:
        return np.full(len(points), default)
    return points[name].to_numpy(float, na_value=default)


def reduce_points(
    points: pd.DataFrame, task: Task, spec: GridSpec, source_ids: Mapping[str, int]
) -> SourceRecords:
    """Reduce levelled points to one record per track and cell.

    Parameters
    ----------
    points : pandas.DataFrame
        Columns lon, lat, track and value, and the standard error as `uncertainty` or else `noise`.
        `priority`, `count` and `scatter` are used where present.
    task : Task
        What the values are.
    spec : GridSpec
        The output grid. Its cells continue beyond its edges.
    source_ids : mapping of str to int
        The id of each track.

    Returns
    -------
    SourceRecords
    """
    if points.empty:
        return SourceRecords.concatenate([])
    track_codes, track_names = pd.factorize(points.track)
    rows, columns = spec.to_indices(points.lon.to_numpy(), points.lat.to_numpy())
    row_index = round_to_index(rows)
    column_index = round_to_index(columns)
    cell_keys = (row_index - row_index.min()) * (np.ptp(column_index) + 1) + column_index
    cell_keys -= cell_keys.min()
    keys = track_codes * (cell_keys.max() + 1) + cell_keys
    order = np.argsort(keys, kind="stable")
    is_first = np.r_[True, np.diff(keys[order]) != 0]
    bounds = np.r_[np.flatnonzero(is_first), len(order)]

    uncertainty = _get_column(points, "uncertainty", np.nan)
    error = np.where(np.isnan(uncertainty), _get_column(points, "noise", 0.0), uncertainty)
    samples = np.column_stack(
        [
            rows,
            columns,
            points.value,
            np.maximum(error, _MIN_STANDARD_ERROR) ** 2,
            _get_column(points, "scatter", 0.0),
        ]
    )[order]
    reduced = np.empty((len(bounds) - 1, samples.shape[1]))
    _reduce_groups(samples, bounds, _SHARED_ERROR_FRACTION[task.name], reduced)

    record_tracks = track_codes[order[bounds[:-1]]]
    lon = spec.lon.to_degrees(reduced[:, 1])
    lat = spec.lat.to_degrees(reduced[:, 0])
    spacing_km = np.zeros(len(track_names), np.float32)
    if task == BATHYMETRY:
        all_lon, all_lat = points.lon.to_numpy(), points.lat.to_numpy()
        groups = zip(group_by_key(track_codes), group_by_key(record_tracks), strict=True)
        # Multibeam pings look like lines close up, and a narrow swath looks like one in cells.
        for track, (raw, binned) in enumerate(groups):
            spacing = estimate_areal_spacing_km(all_lon[raw], all_lat[raw])
            if len(binned) < len(raw):
                spacing = min(spacing, estimate_areal_spacing_km(lon[binned], lat[binned]))
            spacing_km[track] = spacing
    value, variance, scatter = reduced[:, 2:].T.astype(np.float32)
    return SourceRecords(
        lon,
        lat,
        value=value,
        variance=variance,
        scatter=scatter,
        count=np.add.reduceat(_get_column(points, "count", 1)[order], bounds[:-1]).astype("u4"),
        source_id=np.array([source_ids[name] for name in track_names], "u4")[record_tracks],
        priority=_get_column(points, "priority", 0)[order[bounds[:-1]]].astype("i4"),
        spacing_km=spacing_km[record_tracks],
    ).sort_by_latitude()


def reduce_sample(points: pd.DataFrame, task: Task, spec: GridSpec) -> SourceRecords:
    """Reduce levelled points that are not stored, so that any source ids will do."""
    return reduce_points(points, task, spec, assign_source_ids(points.track.unique()))


@jit_kernel
def _compute_weighted_means(samples: Array, weights: Array, means: Array) -> None:
    """Write the weighted mean of each column of (n, k) `samples` to (k,) `means`."""
    total = weights.sum()
    for column in range(len(means)):
        weighted_sum = 0.0
        for index in range(len(weights)):
            weighted_sum += weights[index] * samples[index, column]
        means[column] = weighted_sum / total


@jit_kernel
def _compute_plane_residuals(samples: Array, weights: Array, means: Array, out: Array) -> None:
    """Write to (n,) `out` the residuals of `samples` to their weighted least-squares plane."""
    ridge = 1e-4 * weights.sum()  # in cells², so that collinear samples have a solution
    row_row, row_column, column_column = ridge, 0.0, ridge
    row_value = column_value = 0.0
    for index in range(len(weights)):
        row = samples[index, 0] - means[0]
        column = samples[index, 1] - means[1]
        value = samples[index, 2] - means[2]
        row_row += weights[index] * row * row
        row_column += weights[index] * row * column
        column_column += weights[index] * column * column
        row_value += weights[index] * row * value
        column_value += weights[index] * column * value
    determinant = row_row * column_column - row_column**2
    row_slope = (row_value * column_column - column_value * row_column) / determinant
    column_slope = (column_value * row_row - row_value * row_column) / determinant
    for index in range(len(weights)):
        plane = row_slope * (samples[index, 0] - means[0])
        plane += column_slope * (samples[index, 1] - means[1])
        out[index] = samples[index, 2] - means[2] - plane


@jit_kernel
def _update_robust_weights(samples: Array, residuals: Array, weights: Array) -> None:
    """Write inverse-variance `weights` that fall to nearly 0 beyond the outlier limit."""
    scale_squared = (1.4826 * np.median(np.abs(residuals))) ** 2
    for index in range(len(weights)):
        variance = samples[index, 3]
        ratio = residuals[index] ** 2 / (_OUTLIER_LIMIT**2 * max(scale_squared, variance))
        weights[index] = 1 / (variance * (1 + ratio**4))


@jit_kernel
def _reduce_groups(samples: Array, bounds: Array, shared_fraction: float, out: Array) -> None:
    """Reduce each group of samples to its robust centroid.

    The mean value of a plane is its value at the mean position, so slope needs no correction. A
    plane is fitted only to tell outliers and scatter from slope.

    Parameters
    ----------
    samples : (sample_count, 5) array
        Fractional row and column, value (m or mGal), error variance and scatter.
    bounds : (group_count + 1,) int array
        The index of each group's first sample, and then `sample_count`.
    shared_fraction : float
        The fraction of the error variance that averaging does not reduce.
    out : (group_count, 5) array
        Receives the same five columns for each group.
    """
    buffer_size = np.diff(bounds).max()
    weight_buffer = np.empty(buffer_size)
    residual_buffer = np.empty(buffer_size)
    for group in range(len(out)):
        members = samples[bounds[group] : bounds[group + 1]]
        count = len(members)
        means = out[group]
        if count == 1:
            means[:] = members[0]
            continue
        weights = weight_buffer[:count]
        residuals = residual_buffer[:count]
        residuals[:] = members[:, 2] - np.median(members[:, 2])
        _update_robust_weights(members, residuals, weights)
        _compute_weighted_means(members, weights, means)
        scatter = 0.0
        if count >= _PLANE_FIT_COUNT:
            for _ in range(2):
                _compute_plane_residuals(members, weights, means, residuals)
                _update_robust_weights(members, residuals, weights)
                _compute_weighted_means(members, weights, means)
            scatter = (weights * residuals**2).sum() / weights.sum() * count / (count - 3)
        sample_variance = means[3]
        mean_variance = sample_variance * (shared_fraction + (1 - shared_fraction) / count)
        means[3] = mean_variance + max(scatter - sample_variance, 0.0) / count
        means[4] = max(means[4], scatter, sample_variance - mean_variance)
