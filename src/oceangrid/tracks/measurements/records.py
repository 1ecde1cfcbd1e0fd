"""Reduction of each source's measurements to one record per output cell."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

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
_SOURCE_ID_LIMIT = 2**24  # float32, which exports use, contains smaller integers exactly
_MIN_STANDARD_ERROR = 0.01  # m or mGal
# The fraction of a source's error variance that its measurements in one cell share.
_SHARED_ERROR_FRACTION = {"bathymetry": 0.1, "gravity": 0.5}
_OUTLIER_LIMIT = 4.5  # robust standard deviations
_PLANE_FIT_COUNT = 5  # the smallest number of measurements to which a plane is fitted
# Rows of the array in which the kernels contain the samples of one group.
_ROW, _COLUMN, _VALUE, _VARIANCE, _RESIDUAL, _WEIGHT, _BUFFER = range(7)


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


class LevelledPoints(NamedTuple):
    """Accepted measurements. Each attribute has one element per point.

    Attributes
    ----------
    lon, lat, value : array
        Positions in degrees, and levelled values in m or mGal.
    uncertainty, noise : array
        The stated standard error (or NaN), and the estimated one that applies without it.
    shared_variance : array
        Further error variance of the source, which averaging does not reduce.
    source_id, priority : int array
        As in `SourceRecords`.
    spacing_km : array
        The spacing of a swath; NaN for other sources, whose coverage is estimated here.
    """

    lon: Array
    lat: Array
    value: Array
    uncertainty: Array
    noise: Array
    shared_variance: Array
    source_id: Array
    priority: Array
    spacing_km: Array


def reduce_points(points: LevelledPoints, task: Task, spec: GridSpec) -> SourceRecords:
    """Reduce `points` to one record per source and cell of `spec`, or of its continuation."""
    if not len(points.lon):
        return SourceRecords.concatenate([])
    source_codes = pd.factorize(points.source_id, size_hint=16)[0]
    rows, columns = spec.to_indices(points.lon, points.lat)
    keys = _compute_group_keys(source_codes, round_to_index(rows), round_to_index(columns))
    order = np.argsort(keys, kind="stable")
    bounds = np.r_[0, np.flatnonzero(np.diff(keys[order])) + 1, len(order)]
    error = np.where(np.isnan(points.uncertainty), points.noise, points.uncertainty)
    samples = rows, columns, np.array(points.value, float), error.astype(float, copy=False)
    reduced = _reduce_groups(samples, order, bounds, _SHARED_ERROR_FRACTION[task.name])
    first_rows = order[bounds[:-1]]
    lon = spec.lon.to_degrees(reduced[1])
    lat = spec.lat.to_degrees(reduced[0])
    spacing_km = points.spacing_km[first_rows].astype(np.float32)
    if task != BATHYMETRY:
        spacing_km[:] = 0
    unknown = np.flatnonzero(np.isnan(spacing_km))
    # Survey lines cover an area in cells that are wider than the gaps between them.
    for group in group_by_key(source_codes[first_rows[unknown]]):
        binned = unknown[group]
        raw = np.sort(order[bounds[binned[0]] : bounds[binned[-1] + 1]])
        spacing = estimate_areal_spacing_km(points.lon[raw], points.lat[raw])
        if len(binned) < len(raw):
            spacing = min(spacing, estimate_areal_spacing_km(lon[binned], lat[binned]))
        spacing_km[binned] = spacing
    return SourceRecords(
        lon,
        lat,
        value=reduced[2].astype(np.float32),
        variance=(reduced[3] + points.shared_variance[first_rows]).astype(np.float32),
        scatter=reduced[4].astype(np.float32),
        count=np.diff(bounds).astype(np.uint32),
        source_id=points.source_id[first_rows].astype(np.uint32),
        priority=points.priority[first_rows].astype(np.int32),
        spacing_km=spacing_km,
    ).sort_by_latitude()


def reduce_sample(points: pd.DataFrame, task: Task, spec: GridSpec) -> SourceRecords:
    """Reduce a table of levelled points that are not stored, so that any source ids will do."""
    codes, names = pd.factorize(points.track)
    source_ids = assign_source_ids(names)
    defaults = {"noise": 0.0, "shared_variance": 0.0, "priority": 0}
    table = points.reindex(columns=LevelledPoints._fields).fillna(defaults)
    table["source_id"] = np.array([source_ids[name] for name in names], np.uint32)[codes]
    return reduce_points(LevelledPoints(*(table[name].to_numpy() for name in table)), task, spec)


@jit_kernel
def _compute_group_keys(source_codes: Array, rows: Array, columns: Array) -> Array:
    """Combine three (point_count,) int arrays into keys that sort by them in that order."""
    first_row = rows.min()
    first_column = columns.min()
    height = rows.max() - first_row + 1
    width = columns.max() - first_column + 1
    return (source_codes * height + rows - first_row) * width + columns - first_column


@jit_kernel
def _compute_median(values: Array) -> float:
    """Compute the median of `values`, which are reordered. Few values need no allocation."""
    if len(values) > 32:
        return float(np.median(values))
    for end in range(1, len(values)):
        for index in range(end, 0, -1):
            lower = min(values[index - 1], values[index])
            values[index] = max(values[index - 1], values[index])
            values[index - 1] = lower
    return (values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2


@jit_kernel
def _update_robust_means(work: Array, count: int) -> tuple[float, float, float, float]:
    """Weight the first `count` samples of `work` by their residuals, and return their means.

    The weights are inverse variances that fall to nearly 0 beyond the outlier limit. The means are
    those of the row, the column, the value and the variance.
    """
    for index in range(count):
        work[_BUFFER, index] = abs(work[_RESIDUAL, index])
    scale_squared = (1.4826 * _compute_median(work[_BUFFER, :count])) ** 2
    total = row = column = value = mean_variance = 0.0
    for index in range(count):
        variance = work[_VARIANCE, index]
        ratio = work[_RESIDUAL, index] ** 2 / (_OUTLIER_LIMIT**2 * max(scale_squared, variance))
        weight = work[_WEIGHT, index] = 1 / (variance * (1 + ratio**4))
        total += weight
        row += weight * work[_ROW, index]
        column += weight * work[_COLUMN, index]
        value += weight * work[_VALUE, index]
        mean_variance += weight * variance
    return row / total, column / total, value / total, mean_variance / total


@jit_kernel
def _update_plane_residuals(work: Array, count: int, means: tuple[float, ...]) -> None:
    """Set the residuals of the first `count` samples to their weighted least-squares plane."""
    total = row_row = row_column = column_column = row_value = column_value = 0.0
    for index in range(count):
        weight = work[_WEIGHT, index]
        row = work[_ROW, index] - means[0]
        column = work[_COLUMN, index] - means[1]
        value = work[_VALUE, index] - means[2]
        total += weight
        row_row += weight * row * row
        row_column += weight * row * column
        column_column += weight * column * column
        row_value += weight * row * value
        column_value += weight * column * value
    row_row += 1e-4 * total  # a ridge in cells², so that collinear samples have a solution
    column_column += 1e-4 * total
    determinant = row_row * column_column - row_column**2
    row_slope = (row_value * column_column - column_value * row_column) / determinant
    column_slope = (column_value * row_row - row_value * row_column) / determinant
    for index in range(count):
        plane = row_slope * (work[_ROW, index] - means[0])
        plane += column_slope * (work[_COLUMN, index] - means[1])
        work[_RESIDUAL, index] = work[_VALUE, index] - means[2] - plane


@jit_kernel
def _reduce_groups(
    samples: tuple[Array, ...], order: Array, bounds: Array, shared_fraction: float
) -> Array:
    """Reduce each group of samples to its robust centroid.

    The mean value of a plane is its value at the mean position, so slope needs no correction. A
    plane is fitted only to tell outliers and scatter from slope.

    Parameters
    ----------
    samples : tuple of four (sample_count,) arrays
        Fractional row and column, value and standard error (m or mGal).
    order, bounds : int array
        The samples of group `i` are `order[bounds[i]:bounds[i + 1]]`.
    shared_fraction : float
        The fraction of the error variance that averaging does not reduce.

    Returns
    -------
    reduced : (5, group_count) array
        Row, column, value, error variance and scatter.
    """
    reduced = np.zeros((5, len(bounds) - 1))
    work = np.empty((_BUFFER + 1, np.diff(bounds).max()))
    for group in range(len(bounds) - 1):
        count = bounds[group + 1] - bounds[group]
        for index in range(count):
            sample = np.uint64(order[bounds[group] + index])
            work[_ROW, index] = samples[0][sample]
            work[_COLUMN, index] = samples[1][sample]
            work[_VALUE, index] = work[_BUFFER, index] = samples[2][sample]
            work[_VARIANCE, index] = max(samples[3][sample], _MIN_STANDARD_ERROR) ** 2
        if count == 1:
            for column in range(4):
                reduced[column, group] = work[column, 0]
            continue
        median = _compute_median(work[_BUFFER, :count])
        for index in range(count):
            work[_RESIDUAL, index] = work[_VALUE, index] - median
        means = _update_robust_means(work, count)
        scatter = 0.0
        if count >= _PLANE_FIT_COUNT:
            for _ in range(2):
                _update_plane_residuals(work, count, means)
                means = _update_robust_means(work, count)
            total = 0.0
            for index in range(count):
                total += work[_WEIGHT, index]
                scatter += work[_WEIGHT, index] * work[_RESIDUAL, index] ** 2
            scatter *= count / (count - 3) / total
        mean_variance = means[3] * (shared_fraction + (1 - shared_fraction) / count)
        for column in range(3):
            reduced[column, group] = means[column]
        reduced[3, group] = mean_variance + max(scatter - means[3], 0.0) / count
        reduced[4, group] = max(scatter, means[3] - mean_variance)
    return reduced
