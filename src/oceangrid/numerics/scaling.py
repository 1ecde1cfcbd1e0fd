"""Feature scalers. Each returns a (2, feature_count) float32 array of centres and scales."""

from collections.abc import Iterable

import numpy as np

from oceangrid.numerics.jit import Array


def fit_standard_scaling(batches: Iterable[Array]) -> Array:
    """Compute each column's mean and standard deviation over batches of rows."""
    row_count = 0
    total = np.zeros(1)
    sum_of_squares = np.zeros(1)
    for batch in batches:
        rows = batch.astype(float)
        row_count += len(rows)
        total = total + rows.sum(0)
        sum_of_squares = sum_of_squares + (rows**2).sum(0)
    mean = total / row_count
    return _stack_scaling(mean, np.sqrt(np.maximum(sum_of_squares / row_count - mean**2, 0)))


def fit_robust_scaling(rows: Array) -> Array:
    """Compute each column's median and interquartile range, ignoring NaN."""
    lower_quartile, median, upper_quartile = np.nanquantile(rows, [0.25, 0.5, 0.75], axis=0)
    return _stack_scaling(median, upper_quartile - lower_quartile)


def _stack_scaling(centre: Array, scale: Array) -> Array:
    """Stack `centre` and `scale`, with a scale of 1 for constant columns."""
    return np.array([centre, np.where(scale > 1e-6 * abs(centre), scale, 1)], np.float32)
