"""Smooth transitions and limits."""

import numpy as np

from oceangrid.numerics.jit import Array


def compute_taper(values: Array, start: Array | float, stop: Array | float) -> Array:
    """Fall from 1 at `start` to 0 at `stop`, with a continuous slope."""
    fraction = np.clip((stop - values) / (stop - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def saturate(values: Array, limit: Array | float) -> Array:
    """Keep values that are well below `limit`, and bend the others toward it."""
    squares = np.square(values / limit)
    return values / np.sqrt(np.sqrt(1 + squares * squares))
