"""Which cells of a reference without a TID grid were taken from soundings.

Altimetry resolves no relief shorter than about 10 km, and the splines between soundings have none.
"""

import math
from functools import partial

import numpy as np

from oceangrid.grid.filters import apply_gaussian_blur, get_blur_radius
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.ramps import compute_taper
from oceangrid.numerics.sphere import KM_PER_DEGREE

MAX_INFERRED_SPACING = 75 / 3600  # degrees; coarser cells alias altimetry's relief and the shorter
_ALTIMETRY_WAVELENGTH_KM = 10.0
_MIN_WAVELENGTH_CELLS = 7.0  # a finer reference is judged by relief of this length
_SHORT_RELIEF_RATIO = 1.6  # of the squared wavenumber, at which a cell counts as sounded
_ROUNDING_POWER = 20.0**2  # m²; what rounding to whole or even metres leaves in ∇⁴
_SIGMA = 1.0  # cells


def _apply_laplacian(values: Array) -> Array:
    neighbours = values[:-2, 1:-1] + values[2:, 1:-1] + values[1:-1, :-2] + values[1:-1, 2:]
    return neighbours - 4 * values[1:-1, 1:-1]


def _detect_short_relief(reference: LazyGrid, window: Window) -> Array:
    halo = get_blur_radius(_SIGMA) + 2
    curvature = _apply_laplacian(reference.read(window.pad(halo, halo)))
    second, fourth = (
        apply_gaussian_blur(values * values, _SIGMA, np.ones(window.shape[0]), window.shape)
        for values in (curvature[1:-1, 1:-1], _apply_laplacian(curvature))
    )
    wavenumber_squares = np.sqrt(np.maximum(fourth - _ROUNDING_POWER, 0) / (second + 1))
    cell_km = reference.spec.lat.step * KM_PER_DEGREE
    limit = (2 * math.pi / min(_ALTIMETRY_WAVELENGTH_KM / cell_km, _MIN_WAVELENGTH_CELLS)) ** 2
    return np.nan_to_num(1 - compute_taper(wavenumber_squares, limit, _SHORT_RELIEF_RATIO * limit))


def infer_sounded_cells(reference: LazyGrid) -> LazyGrid:
    """Return a grid that is 1 where `reference` has relief too short for altimetry, and else 0."""
    return LazyGrid(reference.spec, ComputedValues(partial(_detect_short_relief, reference)))
