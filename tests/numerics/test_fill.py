"""Extrapolation into NaN cells, against repeated SciPy convolutions."""

import numpy as np
import pytest
from scipy import ndimage

from oceangrid.numerics.fill import fill_outwards


@pytest.mark.parametrize("ring_count", [0, 1, 3, 40])
def test_fill_outwards_matches_iterated_neighbour_mean(ring_count):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((20, 30)) < 0.02, rng.normal(size=(20, 30)), np.nan).astype("f4")
    expected = values.astype(float)
    for _ in range(ring_count):
        total, count = (
            ndimage.convolve(array, np.ones((3, 3)), mode="constant")
            for array in (np.nan_to_num(expected), 1.0 * ~np.isnan(expected))
        )
        is_next_ring = np.isnan(expected) & (count > 0)
        expected[is_next_ring] = total[is_next_ring] / count[is_next_ring]
    fill_outwards(values, ring_count)
    np.testing.assert_allclose(values, expected, atol=1e-6)


def test_fill_outwards_leaves_all_nan_array_unchanged():
    values = np.full((4, 5), np.nan, "f4")
    fill_outwards(values, 3)
    assert np.isnan(values).all()
