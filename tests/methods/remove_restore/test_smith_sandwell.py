"""The band-pass filter of Smith and Sandwell."""

import numpy as np
import pytest
from support import make_grid

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.methods.remove_restore import smith_sandwell
from oceangrid.numerics.sphere import KM_PER_DEGREE


@pytest.mark.parametrize("depth", [2, 4, 6])
@pytest.mark.parametrize("wavelength", [10, 19, 30, 60, 160])
def test_filter_matches_its_formula_on_an_oblique_wave(depth, wavelength):
    def evaluate_wave(lon, lat):
        km = KM_PER_DEGREE * (0.6 * lon * np.cos(np.radians(40)) + 0.8 * (lat - 40))
        return np.cos(2 * np.pi * km / wavelength)

    axis, window = np.arange(-90, 91) / 60, Window(88, 93, 88, 93)
    gravity = to_lazy_grid(make_grid(evaluate_wave, axis, 40 + axis))
    floor = LazyGrid(gravity.spec, np.full(gravity.spec.shape, -1000 * depth))
    filtered = smith_sandwell.BandPassFilter(gravity.spec, floor, True).apply(gravity).read(window)
    f, growth = 1 / wavelength, np.exp(2 * np.pi * depth / wavelength)
    gain = (1 - np.exp(-2 * (np.pi * f * 30) ** 2)) * growth / (1 + 9500 * f**4 * growth**2)
    np.testing.assert_allclose(filtered, gain * gravity.read(window), atol=0.2)
