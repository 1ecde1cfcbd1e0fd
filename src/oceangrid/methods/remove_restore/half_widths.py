"""Error bars over a reference: the process's near soundings, and the prior's away from them."""

import numpy as np

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.water_level import read_water_level
from oceangrid.methods.context import TileContext
from oceangrid.methods.gaussian_process.prediction import ProcessEstimate
from oceangrid.methods.pretrained.prediction import PriorTile
from oceangrid.numerics.jit import Array
from oceangrid.numerics.ramps import compute_taper, saturate

_NEAR_KM = (0.5, 2.5)  # from a sounding; a trained process gives way to the prior between them
_MIN_DEPTH_LIMIT_M = 15.0


def combine_half_widths(
    estimate: ProcessEstimate, prior: PriorTile, tile: TileContext, is_trained: bool
) -> Array:
    """Combine the prior's half-widths with the process's, which count if it `is_trained`."""
    window = tile.window
    prior_widths = prior.read_half_width(window)
    if np.ndim(estimate.exposure):
        unexposed = prior.read_half_width(window, uses_survey=False)
        prior_widths = unexposed + estimate.exposure * (prior_widths - unexposed)
    # The relief that a sounding leaves unknown grows about as the square root of the distance.
    variances = prior_widths**2 * np.minimum(tile.distance_km / np.float32(_NEAR_KM[1]), 1)
    cells = tile.read_cells(window)
    indices = cells.get_flat_indices(window)
    is_mixed = cells.count == 0  # soundings and interpolation
    at_cells = variances.take(indices) + ~is_mixed * cells.half_width**2
    if is_trained:
        near = compute_taper(tile.distance_km, *_NEAR_KM)
        weights = estimate.exposure * np.maximum(near, estimate.model_weights)
        variances += weights * (estimate.half_widths**2 - variances)
        at_cells = np.where(is_mixed, at_cells, estimate.half_widths.take(indices) ** 2)
    variances.put(indices, at_cells)
    return np.sqrt(variances)


def limit_half_widths(
    half_widths: Array, elevations: Array, water_level: LazyGrid | None, tile: TileContext
) -> Array:
    """Saturate half-widths at the water depth, since the seafloor is not above the surface."""
    depths = read_water_level(water_level, tile.spec, tile.window) - elevations
    limited = saturate(half_widths, np.fmax(depths, np.float32(_MIN_DEPTH_LIMIT_M)))
    # Soundings that disagree keep their whole difference.
    cells = tile.read_cells(tile.window)
    indices = cells.get_flat_indices(tile.window)
    measured = np.minimum(half_widths.take(indices), cells.half_width)
    limited.put(indices, np.maximum(limited.take(indices), measured))
    return limited
