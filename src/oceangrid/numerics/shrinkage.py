"""A robust loss, and the significance of an out-of-fold improvement in it."""

import numpy as np

from oceangrid.numerics.jit import Array
from oceangrid.numerics.robust import compute_mad_scale

_T_STATISTIC_RANGE = (1.0, 2.5)  # the significance weight rises linearly from 0 to 1 over it
_MIN_GROUP_COUNT = 4


def estimate_loss_scale(residual: Array) -> float:
    """Estimate the `scale` of `compute_pseudo_huber_loss`, in the unit of `residual`."""
    return max(2 * compute_mad_scale(residual), float(abs(residual).mean()) / 4, 1e-6)


def compute_pseudo_huber_loss(error: Array, scale: float) -> Array:
    """Compute a loss that is quadratic for errors below `scale` and linear above it."""
    return np.sqrt(1 + (error / scale) ** 2) - 1


def compute_significance_weight(improvement: Array, groups: Array) -> float:
    """Map the cluster-robust t statistic of the mean improvement to a weight.

    Parameters
    ----------
    improvement : (point_count,) array
        Reduction of the loss at each point.
    groups : (point_count,) int array
        Non-negative cluster label of each point. Only clusters are assumed independent.

    Returns
    -------
    float
        0 for t <= 1 or fewer than four clusters, 1 for t >= 2.5, and linear in between.
    """
    group_sums = np.bincount(groups, improvement - improvement.mean())
    group_count = np.count_nonzero(np.bincount(groups))
    if group_count < _MIN_GROUP_COUNT:
        return 0.0
    standard_error = np.sqrt((group_sums**2).sum() * group_count / (group_count - 1)) + 1e-12
    return float(np.interp(improvement.sum() / standard_error, _T_STATISTIC_RANGE, (0, 1)))
