"""Co-registration: the shift of the reference that best fits the ship data.

A resampling that confuses cell edges with centres displaces a grid by half a cell. On slopes that
error exceeds what gravity can add, and no isotropic filter removes it.
"""

import numpy as np
import pandas as pd
import scipy

from oceangrid.grid.lazy import LazyGrid
from oceangrid.numerics.shrinkage import (
    compute_pseudo_huber_loss,
    compute_significance_weight,
    estimate_loss_scale,
)
from oceangrid.parallel.distributed_sampling import sample_in_parallel
from oceangrid.parallel.executor import Executor
from oceangrid.validation.splits import split_into_groups

_TRIAL_SHIFTS = np.linspace(-1, 1, 9)  # in cells of the reference
_MIN_POINT_COUNT = 200
_MAX_POINT_COUNT = 10_000
_FOLD_COUNT = 4
NO_SHIFT = (0.0, 0.0)


def find_shift(
    executor: Executor, reference: LazyGrid, points: pd.DataFrame, min_gain: float
) -> tuple[float, float]:
    """Find the shift in degrees east and north, if it clearly cuts the loss by `min_gain`."""
    if len(points) < _MIN_POINT_COUNT:
        return NO_SHIFT
    stride = len(points) // _MAX_POINT_COUNT + 1
    groups = split_into_groups(points, "blocks", _FOLD_COUNT)[::stride]
    points = points.iloc[::stride]
    spacings = np.array([reference.spec.lon.step, reference.spec.lat.step])
    shifts = np.reshape(np.meshgrid(_TRIAL_SHIFTS, _TRIAL_SHIFTS, indexing="ij"), (2, -1))
    offsets = -shifts * spacings[:, None]
    label = "Registering the reference"
    shifted = sample_in_parallel(executor, reference, points, label, offsets=offsets)
    errors = points.value.to_numpy()[:, None] - shifted
    if not (is_known := ~np.isnan(errors).any(axis=1)).any():
        return NO_SHIFT
    errors = errors[is_known] - np.median(errors[is_known], axis=0)
    centre = shifts.shape[1] // 2
    losses = compute_pseudo_huber_loss(errors, estimate_loss_scale(errors[:, centre]))
    mean_losses = losses.mean(axis=0)
    spline = scipy.interpolate.RectBivariateSpline(
        _TRIAL_SHIFTS, _TRIAL_SHIFTS, mean_losses.reshape(len(_TRIAL_SHIFTS), -1)
    )
    fine_shifts = np.linspace(-1, 1, 401)
    fine_losses = spline(fine_shifts, fine_shifts)
    improvement = losses[:, centre] - losses[:, mean_losses.argmin()]
    is_significant = compute_significance_weight(improvement, groups[is_known]) >= 1
    if not is_significant or fine_losses.min() > (1 - min_gain) * mean_losses[centre]:
        return NO_SHIFT
    best = fine_shifts[list(np.unravel_index(fine_losses.argmin(), fine_losses.shape))] * spacings
    return float(best[0]), float(best[1])
