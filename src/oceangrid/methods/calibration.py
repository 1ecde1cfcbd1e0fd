"""Error bars that are calibrated on out-of-sample errors, by distance from the ship data."""

import numpy as np
import scipy
from pydantic import Field

from oceangrid.methods.base import StoredParameters
from oceangrid.numerics.jit import Array

COVERAGE = 0.95
_CLASS_EDGES_KM = (1, 2, 3, 5, 8, 12, 18, 30, 60)
_MIN_CLASS_COUNT = 200


class IntervalCalibration(StoredParameters):
    """The half-width of the 95% interval as a function of distance.

    Attributes
    ----------
    distances_km, widths : list of float
        Nodes of a piecewise linear function; the widths are in m or mGal.
    scale_exponent, scale_limits : float, tuple of float
        The width is multiplied by a local error scale, clipped to the limits, to this power.
    growth_exponent : float
        Beyond the last node the width grows with this power of the distance.
    """

    distances_km: list[float] = Field(alias="km")
    widths: list[float]
    scale_exponent: float = Field(default=0.0, alias="power")
    scale_limits: tuple[float, float] = Field(default=(1.0, 1.0), alias="scales")
    growth_exponent: float = Field(default=0.0, alias="growth")

    def compute_half_width(self, distance_km: Array, scale: Array | float = 1.0) -> Array:
        """Compute the half-width at distances from the ship data."""
        width = np.interp(distance_km, self.distances_km, self.widths)
        width *= np.clip(scale, *self.scale_limits) ** self.scale_exponent
        if self.growth_exponent:
            distance_ratio = distance_km / max(self.distances_km[-1], 1)
            width *= np.maximum(distance_ratio, 1) ** self.growth_exponent
        return width.astype(np.float32)


def fit_constant_interval(errors: Array) -> IntervalCalibration:
    """Fit one half-width to `errors`, widened by Student's t if there are few."""
    t_quantile = scipy.stats.t.ppf((1 + COVERAGE) / 2, max(len(errors) - 1, 1))
    width = max(t_quantile * np.sqrt(np.mean(errors**2)), np.quantile(abs(errors), COVERAGE))
    return IntervalCalibration(distances_km=[0.0], widths=[float(width)])


def calibrate_intervals(errors: Array, distance_km: Array) -> IntervalCalibration:
    """Fit non-decreasing half-widths that contain 95% of `errors` in each class of distance."""
    if len(errors) < 2 * _MIN_CLASS_COUNT:
        return fit_constant_interval(errors)
    edges = [0.0]
    for edge in _CLASS_EDGES_KM:
        class_count = ((distance_km >= edges[-1]) & (distance_km < edge)).sum()
        if min(class_count, (distance_km >= edge).sum()) >= _MIN_CLASS_COUNT:
            edges.append(edge)
    classes = [np.digitize(distance_km, edges) == index + 1 for index in range(len(edges))]
    widths = scipy.optimize.isotonic_regression(
        [np.quantile(abs(errors[members]), COVERAGE) for members in classes],
        weights=[members.sum() for members in classes],
    )
    return IntervalCalibration(
        distances_km=[float(np.median(distance_km[members])) for members in classes],
        widths=widths.x.tolist(),
        growth_exponent=0.5,
    )
