"""A compiled reference as it would be without its soundings: blurred from the cells between."""

from functools import partial

import numpy as np

from oceangrid.grid import interpolation
from oceangrid.grid.filters import apply_gaussian_blur_km, pad_window_for_blur
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.tid import is_measured
from oceangrid.grid.window import Window
from oceangrid.methods.context import PredictionContext
from oceangrid.methods.remove_restore.regional_surface import build_base_spec
from oceangrid.numerics.jit import Array
from oceangrid.tracks.points import PointSource

_MASK_SIGMA_KM = 2.0
_BLUR_SIGMA_KM = 7.0
_MEASURED_WEIGHT = 0.01  # not 0, so that a wide swath keeps its own mean depth


def _get_measured_mask(
    context: PredictionContext, points: PointSource | None, spec: GridSpec, window: Window
) -> Array:
    """Mark the cells that the TID grid calls measured or, without one, that are beside points."""
    if "tid" in context.grids:
        return context.grids["tid"].map_values(is_measured).resample(spec, window, "linear") > 0.05
    mask = np.zeros(window.shape, bool)
    if points is not None:
        nearby = points.select_in_window(spec, window.pad(1, 1))
        rows, columns = nearby.to_window_indices(spec, window)
        for turn in (-1, 0, 1) if spec.is_periodic else (0,):
            interpolation.mark_taps(rows, columns + turn * spec.lon.size, 1, mask)
    return mask


def compute_unmeasured_weight(
    context: PredictionContext, points: PointSource | None, spec: GridSpec, window: Window
) -> Array:
    """Return 0 in measured cells, rising to 1 about 4 km from them."""
    padded = pad_window_for_blur(_MASK_SIGMA_KM, spec, window)
    mask = _get_measured_mask(context, points, spec, padded)
    density = apply_gaussian_blur_km(mask.astype(np.float32), _MASK_SIGMA_KM, spec, window)
    return np.where(mask[window.get_slices_in(padded)], 0, np.clip(1 - 6 * density, 0, 1))


def build_blurred_reference(context: PredictionContext, points: PointSource | None) -> LazyGrid:
    """Blur the reference without its measured cells, so that it lacks detail everywhere alike."""
    spec = build_base_spec(context.spec)
    return LazyGrid(spec, ComputedValues(partial(_read_blurred, context, points, spec)))


def _read_blurred(
    context: PredictionContext, points: PointSource | None, spec: GridSpec, window: Window
) -> Array:
    padded = pad_window_for_blur(_BLUR_SIGMA_KM, spec, window)
    values = context.grids["reference"].resample(spec, padded)
    weights = compute_unmeasured_weight(context, points, spec, padded)
    weights = np.maximum(weights, np.float32(_MEASURED_WEIGHT))
    weights[np.isnan(values)] = np.nan
    total = apply_gaussian_blur_km(values * weights, _BLUR_SIGMA_KM, spec, window)
    return total / apply_gaussian_blur_km(weights, _BLUR_SIGMA_KM, spec, window)
