"""How far the model may replace a compiled reference in its gaps.

Withheld soundings cannot show how good such a reference is, since it holds them. Its gaps can:
detail there that the drift grid does not explain comes from information that the model lacks.
"""

import numpy as np

from oceangrid.grid.lazy import LazyGrid
from oceangrid.methods.gaussian_process.channels import BAND_SIGMAS, WindowFilter
from oceangrid.methods.gaussian_process.geometry import MAX_HALO
from oceangrid.numerics.jit import Array

_HALO = 41  # working rows that the local statistics read
_DETAIL_SIGMA = 1.0
_STATISTICS_SIGMA = BAND_SIGMAS[-1]
_PRIOR_WEIGHT = np.float32(0.002)  # fraction of the cells that a prior counts as
# The weight falls from its maximum to 0 between these ratios of unexplained to measured detail.
_DETAIL_RATIOS = (0.10, 0.18)
MAX_MODEL_WEIGHT = 0.9


def compute_model_weight(
    filters: WindowFilter,
    reference: LazyGrid,
    measured_mask: LazyGrid,
    drift: LazyGrid | None,
    typical_detail: float,
) -> Array:
    """Compute the weight of the model against `reference`, on the window of `filters`.

    Parameters
    ----------
    filters : WindowFilter
        A window of the working grid.
    reference : LazyGrid
        The compiled reference.
    measured_mask : LazyGrid
        1 where `reference` holds soundings.
    drift : LazyGrid or None
        The primary drift grid.
    typical_detail : float
        RMS of the true high-passed surface where nothing nearby is measured, in m or mGal.

    Returns
    -------
    weight : float32 array
        In [0, `MAX_MODEL_WEIGHT`].
    """

    def read_detail(grid: LazyGrid) -> Array:
        values = filters.read(grid, MAX_HALO)
        detail = filters.crop(values, _HALO) - filters.blur(values, _DETAIL_SIGMA, _HALO)
        return np.nan_to_num(detail)

    def average(values: Array) -> Array:
        return filters.blur(values, _STATISTICS_SIGMA)

    window = filters.get_window(MAX_HALO)
    mask = np.nan_to_num(measured_mask.resample(filters.node_grid.spec, window, "linear"))
    is_gap = (filters.blur(mask, 1.5, _HALO) < 0.005).astype(np.float32)
    measured = filters.crop(mask, _HALO) ** 2
    detail = read_detail(reference)
    power = detail * detail
    true_power = average(measured * power) + _PRIOR_WEIGHT * np.float32(typical_detail**2)
    true_power /= average(measured) + _PRIOR_WEIGHT
    unexplained = average(is_gap * power)
    if drift is not None:
        band = is_gap * read_detail(drift)
        unexplained -= average(band * detail) ** 2 / (average(band * band) + np.float32(1e-12))
    ratio = np.sqrt(np.maximum(unexplained, 0) / (average(is_gap) + _PRIOR_WEIGHT) / true_power)
    low, high = _DETAIL_RATIOS
    return MAX_MODEL_WEIGHT * np.clip((high - ratio) / (high - low), 0, 1)
