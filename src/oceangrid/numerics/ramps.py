"""Smooth transitions between 0 and 1."""

import numpy as np

from oceangrid.numerics.jit import Array


def compute_taper(values: Array, start: Array | float, stop: Array | float) -> Array:
    """Fall from 1 at `start` to 0 at `stop`, with a continuous slope."""
    fraction = np.clip((stop - values) / (stop - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)
