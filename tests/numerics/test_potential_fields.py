"""Wavenumber-domain operators, against prisms and analytic fields."""

import harmonica
import numpy as np
import pytest

from oceangrid.errors import ParameterError
from oceangrid.numerics.potential_fields import compute_parker_gravity, derive_gravity_gradients


def test_parker_gravity_matches_prisms():
    north, east = (np.mgrid[:128, :128] - 64) * 1000.0
    height = 2500 * np.exp(-(north**2 + east**2) / 6000**2)
    actual = compute_parker_gravity(height - 4500, 1.0, 1700)[64, 40:89]
    has_prism = height > 0.5
    x, y, top = east[has_prism], north[has_prism], height[has_prism] - 4500
    prisms = np.c_[x - 500, x + 500, y - 500, y + 500, np.full(len(x), -4500), top]
    stations = east[64, 40:89], np.zeros(49), np.zeros(49)
    density = np.full(len(x), 1700)
    expected = harmonica.prism_gravity(stations, prisms, density, "g_z", parallel=False)
    np.testing.assert_allclose(
        actual - actual[0], expected - expected[0], atol=0.01 * expected.max()
    )


def test_parker_gravity_rejects_land():
    with pytest.raises(ParameterError, match="elevation with a maximum of 3 m"):
        compute_parker_gravity(np.array([[-100.0, 3], [-5, -5]]), 1.0)


def test_gradients_of_periodic_sinusoid_are_analytic():
    wavenumber = 2 * np.pi / 16  # rad/km
    phase = np.tile(wavenumber * np.arange(64), (100, 1))
    vgg, xi, eta = derive_gravity_gradients(np.cos(phase), 2.0, 1.0, is_periodic=True)[50].T
    np.testing.assert_allclose(vgg, 10 * wavenumber * np.cos(phase[0]), atol=1e-3)
    np.testing.assert_allclose(xi, 0, atol=1e-3)
    np.testing.assert_allclose(eta, np.sin(phase[0]) / 0.981, atol=1e-3)
