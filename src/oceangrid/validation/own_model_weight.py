"""The weight of a job's own model, from its errors at withheld points."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from oceangrid.numerics.jit import Array

# A model whose shrunken slope reaches this is applied whole. That forgoes at most a ninth of its
# gain, and the published model is fitted to more points than the scored ones were.
_FULL_WEIGHT_SLOPE = 0.75
_MAX_GROUP_COUNT = 50  # further groups are merged, since the cost is quadratic in their count


class OwnModelWeights(NamedTuple):
    """The `weight` that all points support, and for each point that which other groups do."""

    weight: float
    cross_fitted: Array


def _estimate_weight(products: Array, squares: Array) -> float:
    """Shrink the regression slope by its jackknife variance over groups, from each group's sums."""
    group_count = len(squares)
    other_squares = squares.sum() - squares
    if group_count < 2 or not (other_squares > 0).all():
        return 0.0
    slope = products.sum() / squares.sum()
    variance = (group_count - 1) * np.var((products.sum() - products) / other_squares)
    if slope <= np.sqrt(variance):
        return 0.0
    return min(float(slope - variance / slope) / _FULL_WEIGHT_SLOPE, 1.0)


def fit_own_model_weights(residuals: Array, corrections: Array, groups: Array) -> OwnModelWeights:
    """Regress the residuals of withheld points on the model's corrections.

    Parameters
    ----------
    residuals : (point_count,) array
        The measurements minus the prediction at weight 0, in m or mGal.
    corrections : (point_count,) array
        The prediction at weight 1 minus that at weight 0.
    groups : (point_count,) int array
        The block or cruise of each point. Only groups are assumed to be independent.

    Returns
    -------
    OwnModelWeights
        Weights in [0, 1]. They are 0 unless the slope exceeds its standard error.
    """
    groups = pd.factorize(groups)[0] % _MAX_GROUP_COUNT
    products = np.bincount(groups, residuals * corrections)
    squares = np.bincount(groups, corrections**2)
    group_weights = [
        _estimate_weight(np.delete(products, group), np.delete(squares, group))
        for group in range(len(squares))
    ]
    return OwnModelWeights(_estimate_weight(products, squares), np.array(group_weights)[groups])
