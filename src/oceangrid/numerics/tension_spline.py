"""A spline in tension through some cells of an array, as compilers of bathymetry grid it.

It is approximate, and takes milliseconds where `fill`'s exact solve of so many cells takes seconds.
"""

import numpy as np

from oceangrid.numerics.convolution import average_blocks, upsample_bilinearly
from oceangrid.numerics.jit import Array, jit_kernel

_SWEEP_COUNT = 16
_MIN_SIDE = 16
_OVERRELAXATION = 1.4


def interpolate_in_tension(values: Array, is_known: Array, tension: float) -> Array:
    """Approximate the solution of ``∇⁴u = tension ∇²u`` that equals `values` where `is_known`.

    Lengths are in cells. Each resolution is relaxed from the solution at half of it.
    """
    known_values = np.where(is_known, values, 0).astype(np.float32)
    if min(values.shape) >= _MIN_SIDE and not (values.shape[0] % 2 or values.shape[1] % 2):
        weights = average_blocks(is_known.astype(np.float32))
        means = average_blocks(known_values) / np.maximum(weights, 0.25)
        surface = upsample_bilinearly(interpolate_in_tension(means, weights > 0, 4 * tension))
    else:
        surface = np.full(values.shape, known_values.sum() / max(is_known.sum(), 1), np.float32)
    padded = np.pad(np.where(is_known, known_values, surface), 2, mode="edge")
    _relax_surface(padded, is_known, np.float32(tension))
    return padded[2:-2, 2:-2]


@jit_kernel
def _relax_surface(surface: Array, is_fixed: Array, tension: np.float32) -> None:
    """Apply Gauss-Seidel sweeps in place. `surface` has a halo of 2 cells around `is_fixed`."""
    rate = _OVERRELAXATION / (20 + 4 * tension)
    for _ in range(_SWEEP_COUNT):
        for i in range(2, surface.shape[0] - 2):
            for j in range(2, surface.shape[1] - 2):
                if is_fixed[i - 2, j - 2]:
                    continue
                near = surface[i - 1, j] + surface[i + 1, j] + surface[i, j + 1] + surface[i, j - 1]
                far = surface[i - 2, j] + surface[i + 2, j] + surface[i, j - 2] + surface[i, j + 2]
                diagonal = surface[i - 1, j - 1] + surface[i - 1, j + 1]
                diagonal += surface[i + 1, j - 1] + surface[i + 1, j + 1]
                total = (8 + tension) * near - 2 * diagonal - far
                surface[i, j] += rate * total - _OVERRELAXATION * surface[i, j]
