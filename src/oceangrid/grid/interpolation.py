"""Separable interpolation: weights along one axis, and the kernels that apply them."""

import math
from typing import NamedTuple

import numpy as np

from oceangrid.errors import ParameterError
from oceangrid.grid.spec import round_to_index
from oceangrid.numerics.jit import Array, jit_kernel

KERNEL_WIDTHS = {"nearest": 1, "linear": 2, "cubic": 6}  # source nodes per axis
_MIN_VALID_WEIGHT = 1 / 3


class Taps(NamedTuple):
    """Filter taps along one axis: output `i` is ``weights[i] @ source[first[i]:][:tap_count]``.

    Attributes
    ----------
    first : (output_count,) int64 array
        Index of the first source node of each output.
    weights : (output_count, tap_count) float32 array
        Dimensionless weights.
    is_averaging : bool
        Whether there are fewer outputs than source nodes.
    """

    first: Array
    weights: Array
    is_averaging: bool = False

    @property
    def span(self) -> tuple[int, int]:
        """The half-open range of source indices that the taps read."""
        return int(self.first.min()), int(self.first.max()) + self.weights.shape[1]


def get_kernel_width(method: str) -> int:
    """Return the tap count of an interpolation `method`, or raise ParameterError."""
    if method not in KERNEL_WIDTHS:
        raise ParameterError(
            f"Invalid method={method!r}: expected one of {', '.join(KERNEL_WIDTHS)}."
        )
    return KERNEL_WIDTHS[method]


@jit_kernel
def _compute_cubic_weights(t: float) -> tuple[float, float, float, float, float, float]:
    """Compute the weights of the fourth-order cubic convolution of Keys (1981).

    Parameters
    ----------
    t : float
        Offset from the third of six consecutive nodes, in cells, in [0, 1).

    Returns
    -------
    tuple of float
        The dimensionless weight of each node.

    Notes
    -----
    The kernel has compact support, so results do not depend on the tiling. At four nodes per
    wavelength it preserves 94% of the amplitude; the four-node bicubic kernel preserves 88%.
    """
    s = 1 - t
    twelfth = 1 / 12
    return (
        t * s * s * twelfth,
        t * (-8 + t * (15 - 7 * t)) * twelfth,
        1 + t * t * (16 * t - 28) * twelfth,
        1 + s * s * (16 * s - 28) * twelfth,
        s * (-8 + s * (15 - 7 * s)) * twelfth,
        s * t * t * twelfth,
    )


@jit_kernel
def _compute_weights(position: float, weights: Array) -> int:
    """Compute the interpolation weights at one position.

    Parameters
    ----------
    position : float
        Fractional index.
    weights : (tap_count,) float array
        Output. Its length selects the method: 1 for nearest, 2 for linear, 6 for cubic.

    Returns
    -------
    int
        Index of the node that ``weights[0]`` applies to.
    """
    if len(weights) == 1:
        weights[0] = 1
        return math.floor(position + 0.500001)
    node = math.floor(position)
    if len(weights) == 2:
        weights[0] = 1 + node - position
        weights[1] = position - node
        return node
    for k, weight in enumerate(_compute_cubic_weights(position - node)):
        weights[k] = weight
    return node - 2


@jit_kernel
def _compute_taps(positions: Array, first: Array, weights: Array) -> None:
    """Apply `_compute_weights` to each position.

    Parameters
    ----------
    positions : (output_count,) float array
        Fractional indices.
    first : (output_count,) int64 array
        Output: index of the first source node.
    weights : (output_count, tap_count) float32 array
        Output: dimensionless weights.
    """
    for i in range(len(positions)):
        first[i] = _compute_weights(positions[i], weights[i])


def build_interpolation_taps(positions: Array, method: str) -> Taps:
    """Build taps that interpolate at fractional indices; one tap each if all are integers."""
    tap_count = get_kernel_width(method)
    nodes = round_to_index(positions)
    is_node = abs(positions - nodes) < 1e-6
    positions = np.where(is_node, nodes, positions)
    if is_node.all():
        tap_count = 1
    first = np.empty(len(positions), np.int64)
    weights = np.empty((len(positions), tap_count), np.float32)
    _compute_taps(positions, first, weights)
    return Taps(first, weights)


def build_averaging_taps(positions: Array, width: float) -> Taps:
    """Build box-filter taps of `width` source cells, centred on fractional indices."""
    lower_edges = positions[:, None] - width / 2
    upper_edges = positions[:, None] + width / 2
    first = round_to_index(lower_edges[:, 0])
    tap_count = int((np.ceil(upper_edges[:, 0] + 0.499999) - first).max())
    nodes = first[:, None] + np.arange(tap_count)
    overlap = np.minimum(nodes + 0.5, upper_edges) - np.maximum(nodes - 0.5, lower_edges)
    weights = np.where(overlap > 1e-6, overlap, 0) / width
    return Taps(first, weights.astype(np.float32), is_averaging=True)


@jit_kernel
def _apply_column_taps(source: Array, first: Array, weights: Array, out: Array) -> None:
    """Resample along the last axis. Zero weights are skipped, so they do not propagate NaN.

    Parameters
    ----------
    source : (row_count, source_column_count) float32 array
        Values in any unit.
    first : (column_count,) int64 array
        First source column of each output column.
    weights : (column_count, tap_count) float32 array
        Dimensionless weights.
    out : (row_count, column_count) float32 array
        Output, in the unit of `source`.
    """
    for row in range(len(source)):
        source_row = source[row]
        for column in range(len(first)):
            nodes = source_row[first[column] : first[column] + weights.shape[1]]
            total = np.float32(0)
            for k in range(len(nodes)):
                if weights[column, k] != 0:
                    total += weights[column, k] * nodes[k]
            out[row, column] = total


@jit_kernel
def _apply_row_taps(source: Array, first: Array, weights: Array, out: Array) -> None:
    """Resample along the first axis. Zero weights are skipped, so they do not propagate NaN.

    Parameters
    ----------
    source : (source_row_count, column_count) float32 array
        Values in any unit.
    first : (row_count,) int64 array
        First source row of each output row.
    weights : (row_count, tap_count) float32 array
        Dimensionless weights.
    out : (row_count, column_count) float32 array
        Output, in the unit of `source`; initially zero.
    """
    for row in range(len(first)):
        output_row = out[row]
        for k in range(weights.shape[1]):
            weight = weights[row, k]
            source_row = source[first[row] + k]
            if weight != 0:
                for column in range(len(output_row)):
                    output_row[column] += weight * source_row[column]


def _is_identity(taps: Taps) -> bool:
    return taps.weights.shape[1] == 1 and bool((np.diff(taps.first) == 1).all())


def _resample_rows(source: Array, taps: Taps) -> Array:
    if _is_identity(taps):
        return source
    resampled = np.zeros((len(taps.first), source.shape[1]), np.float32)
    _apply_row_taps(source, taps.first - taps.span[0], taps.weights, resampled)
    return resampled


def _resample_columns(source: Array, taps: Taps) -> Array:
    if _is_identity(taps):
        return source
    first = taps.first - taps.span[0]
    # On a grid with the same nodes, only the columns beyond its edges need their taps.
    is_copy = (taps.weights.max(1) == 1) & (np.count_nonzero(taps.weights, axis=1) == 1)
    is_copy &= is_copy.mean() > 0.6
    computed = np.empty((len(source), np.count_nonzero(~is_copy)), np.float32)
    _apply_column_taps(source, first[~is_copy], taps.weights[~is_copy], computed)
    if not is_copy.any():
        return computed
    resampled = source.take(first + taps.weights.argmax(1), axis=1)
    resampled[:, ~is_copy] = computed
    return resampled


def apply_taps(source: Array, rows: Taps, columns: Taps) -> Array:
    """Resample `source`, which covers exactly ``rows.span`` by ``columns.span``. NaN propagates.

    The result may be `source` itself.
    """
    source = np.ascontiguousarray(source, np.float32)
    # The pass along a row does not vectorise, so it runs on whichever array has fewer rows.
    if rows.is_averaging:
        return _resample_columns(_resample_rows(source, rows), columns)
    return _resample_rows(_resample_columns(source, columns), rows)


def apply_taps_over_gaps(source: Array, rows: Taps, columns: Taps) -> Array:
    """Resample like `apply_taps`, renormalizing where valid cells have over 1/3 of the weight."""
    resampled = apply_taps(source, rows, columns)
    if (is_missing := np.isnan(resampled)).any():
        is_valid = ~np.isnan(source)
        valid_weight = apply_taps(is_valid.astype(np.float32), rows, columns)
        is_recoverable = is_missing & (valid_weight > _MIN_VALID_WEIGHT)
        weighted_sum = apply_taps(np.where(is_valid, source, 0), rows, columns)
        resampled[is_recoverable] = weighted_sum[is_recoverable] / valid_weight[is_recoverable]
    return resampled


@jit_kernel
def interpolate_points(
    source: Array, rows: Array, columns: Array, tap_count: int, out: Array
) -> None:
    """Interpolate an array at scattered points. NaN propagates.

    Parameters
    ----------
    source : (row_count, column_count) float array
        Values in any unit.
    rows, columns : (point_count,) float array
        Fractional indices, at least ``tap_count // 2`` nodes inside `source`; not bounds-checked.
    tap_count : int
        Tap count per axis: 1 for nearest, 2 for linear, 6 for cubic.
    out : (point_count,) float array
        Output, in the unit of `source`.
    """
    if tap_count == 6:
        _interpolate_points_cubic(source, rows, columns, out)
        return
    row_weights = np.empty(tap_count)
    column_weights = np.empty(tap_count)
    for point in range(len(out)):
        row = _compute_weights(rows[point], row_weights)
        column = _compute_weights(columns[point], column_weights)
        out[point] = 0
        for j in range(tap_count):
            for k in range(tap_count):
                out[point] += row_weights[j] * column_weights[k] * source[row + j, column + k]


@jit_kernel
def _interpolate_points_cubic(source: Array, rows: Array, columns: Array, out: Array) -> None:
    """Interpolate with six taps. The constant width unrolls the loops and avoids weight arrays.

    Parameters
    ----------
    source : (row_count, column_count) float array
        Values in any unit.
    rows, columns : (point_count,) float array
        Fractional indices, at least three nodes inside `source`.
    out : (point_count,) float array
        Output, in the unit of `source`.
    """
    for point in range(len(out)):
        row = math.floor(rows[point])
        column = math.floor(columns[point])
        if rows[point] == row and columns[point] == column:
            out[point] = source[row, column]
            continue
        row_weights = _compute_cubic_weights(rows[point] - row)
        column_weights = _compute_cubic_weights(columns[point] - column)
        total = 0.0
        for j in range(6):
            row_total = 0.0
            for k in range(6):
                value = source[np.uint64(row + j - 2), np.uint64(column + k - 2)]
                row_total += column_weights[k] * value
            total += row_weights[j] * row_total
        out[point] = total


@jit_kernel
def mark_taps(rows: Array, columns: Array, radius: int, marks: Array) -> None:
    """Mark the nodes that interpolation at scattered points reads.

    Parameters
    ----------
    rows, columns : (point_count,) float array
        Fractional indices; they may lie outside `marks`.
    radius : int
        Number of nodes on each side of a point: half the tap count.
    marks : (row_count, column_count) bool array
        Set to True in place at those nodes.
    """
    for point in range(len(rows)):
        row = math.floor(rows[point]) + 1
        column = math.floor(columns[point]) + 1
        row_stop = max(row + radius, 0)
        column_stop = max(column + radius, 0)
        marks[max(row - radius, 0) : row_stop, max(column - radius, 0) : column_stop] = True
