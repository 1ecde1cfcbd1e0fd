"""Calibrate 95% intervals from standardised holdout errors, by distance from the data."""

import numpy as np

from oceangrid.numerics.jit import Array

COVERAGE = 0.95
_MAX_CLASS_COUNT = 8
_MIN_CLASS_SIZE = 1000
# Held-out cells lie among the training cells, so real gaps differ more from training than they
# do, and the more so the wider they are. These factors apply to the nearest and farthest class.
_TRANSFER_MARGINS = (1.02, 1.16)


def fit_interval_factors(
    scores: Array, distances_km: Array
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the median distance, and the 95% quantile of ``abs(scores)``, by class of distance."""
    class_count = int(np.clip(len(scores) // _MIN_CLASS_SIZE, 1, _MAX_CLASS_COUNT))
    classes = np.array_split(np.argsort(distances_km, kind="stable"), class_count)
    medians = tuple(float(np.median(distances_km[members])) for members in classes)
    quantiles = [float(np.quantile(abs(scores[members]), COVERAGE)) for members in classes]
    margins = np.interp((np.arange(class_count) + 0.5) / class_count, (0, 1), _TRANSFER_MARGINS)
    return medians, tuple((margins * quantiles).tolist())
