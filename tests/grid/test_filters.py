"""Gaussian filters, against SciPy and analytic answers."""

import numpy as np
import pytest
from scipy import ndimage

from oceangrid.grid.filters import (
    apply_gaussian_blur,
    apply_gaussian_blur_km,
    compute_blur_response,
    pad_window_for_blur,
)
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.numerics.sphere import KM_PER_DEGREE


@pytest.mark.parametrize("longitude_scale", [1.0, 2.9])
def test_blur_matches_scipy(longitude_scale):
    values = np.random.default_rng(0).normal(size=(60, 120)).astype("f4")
    actual = apply_gaussian_blur(values, 3.0, np.full(40, longitude_scale), (40, 60))
    expected = ndimage.gaussian_filter(values, (3, 3 * longitude_scale), truncate=3)[10:-10, 30:-30]
    np.testing.assert_allclose(actual, expected, atol=0.15 * expected.std())


def test_blur_ignores_nan_cells():
    values = np.full((30, 30), 5, "f4")
    values[:, :14] = np.nan
    actual = apply_gaussian_blur(values, 2.0, np.ones(10), (10, 10))
    np.testing.assert_allclose(actual, 5, rtol=1e-6)


def test_blur_response_is_gain_of_blurred_sinusoid():
    wave = np.tile(np.cos(2 * np.pi * 0.08 * np.arange(60)), (20, 1)).astype("f4")
    (gain,) = compute_blur_response(2.0, np.array([0.08]))
    actual = apply_gaussian_blur(wave, 2.0, np.ones(2), (2, 40))
    np.testing.assert_allclose(actual, gain * wave[:2, 10:-10], atol=1e-6)
    assert gain == pytest.approx(np.exp(-2 * (np.pi * 2.0 * 0.08) ** 2), abs=0.04)


@pytest.mark.parametrize("lat", [0, 60])
def test_blur_km_is_isotropic_in_distance(lat):
    spec = GridSpec.from_region(Region(0, 1.22, lat - 0.61, lat + 0.61), 0.02)
    impulse = np.zeros(pad_window_for_blur(8, spec, spec.window).shape, "f4")
    impulse[impulse.shape[0] // 2, impulse.shape[1] // 2] = 1
    response = apply_gaussian_blur_km(impulse, 8, spec, spec.window)
    offset_km = (np.arange(61) - 30) * 0.02 * KM_PER_DEGREE
    north_sigma = np.sqrt(response.sum(1) @ offset_km**2)
    east_sigma = np.sqrt(response.sum(0) @ offset_km**2) * np.cos(np.radians(lat))
    assert east_sigma == pytest.approx(north_sigma, rel=0.01)
    # Truncation at 3σ and subtraction of the edge value reduce σ to 0.957 of its nominal value.
    assert north_sigma == pytest.approx(0.957 * 8, rel=0.01)
