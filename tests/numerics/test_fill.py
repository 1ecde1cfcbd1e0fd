"""Interpolation across holes, and extrapolation into NaN cells."""

import numpy as np
import pytest
from scipy import ndimage

from oceangrid.numerics.fill import fill_missing, fill_outwards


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


def test_fill_missing_continues_a_curved_surface_across_a_hole():
    rows, columns = np.mgrid[:40, :50]
    surface = (0.5 * (rows - 18) ** 2 + 0.2 * (columns - 20) ** 2 + 3 * columns).astype("f4")
    values = surface.copy()
    values[10:25, 12:30] = np.nan
    fill_missing(values, 30, tension_length=1e4)
    np.testing.assert_allclose(values, surface, atol=0.01)


def test_fill_missing_depends_only_on_cells_within_the_halo():
    rng = np.random.default_rng(0)
    is_missing = ndimage.gaussian_filter(rng.normal(size=(120, 120)), 2) > 0.12
    values = np.where(is_missing, np.nan, rng.normal(size=is_missing.shape))
    halo = 14
    whole = values.copy()
    fill_missing(whole, halo, 5)
    for start in range(0, 80, 3):
        part = values[start : start + 40, 20:].copy()
        fill_missing(part, halo, 5)
        expected = whole[start + halo : start + 40 - halo, 20 + halo :]
        np.testing.assert_allclose(part[halo:-halo, halo:], expected, atol=1e-9)
