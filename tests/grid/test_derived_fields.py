"""Derived gravity gradients, against a point mass and EGM2008."""

import numpy as np
import pytest
from scipy import ndimage
from support import compute_rms, make_grid

import oceangrid as og
from oceangrid.grid import derived_fields
from oceangrid.grid.derived_fields import DERIVED_ROLES, derive_gradient_grids
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.numerics.sphere import KM_PER_DEGREE


def evaluate_point_mass(lon, lat, mass_lat):
    """Return gravity (mGal), VGG (Eötvös), ξ and η (µrad) of a point mass at 10 km depth."""
    x = KM_PER_DEGREE * lon * np.cos(np.radians(lat))
    y = KM_PER_DEGREE * (lat - mass_lat)
    distance = np.sqrt(x**2 + y**2 + 100)
    factor = 5000 / distance**3
    vgg = 10 * factor * (300 / distance**2 - 1)
    return 10 * factor, vgg, factor * y / 0.981, factor * x / 0.981


@pytest.mark.parametrize("mass_lat", [0, 55])
@pytest.mark.parametrize("use_blocks", [False, True])
def test_derived_grids_match_point_mass_for_any_window(mass_lat, use_blocks, monkeypatch):
    if use_blocks:
        monkeypatch.setattr(derived_fields, "MAX_SINGLE_TRANSFORM_CELLS", 20_000)
        monkeypatch.setattr(derived_fields, "BLOCK_SIZE", 128)
    lon = np.arange(-200, 201) / 60
    lat = mass_lat + np.arange(-150, 151) / 60
    array = make_grid(lambda x, y: evaluate_point_mass(x, y, mass_lat)[0], lon, lat)
    gravity = to_lazy_grid(array)
    grids = derive_gradient_grids(gravity, gravity.spec.window)
    window = Window(100, 200, 130, 270)
    expected_grids = evaluate_point_mass(*np.meshgrid(lon, lat), mass_lat)[1:]
    for role, expected in zip(DERIVED_ROLES, expected_grids, strict=True):
        actual = grids[role].read(window)
        assert abs(actual - expected[window.slices]).max() < 0.02 * abs(expected).max()
        for block in window.split(37, 53):
            np.testing.assert_allclose(
                grids[role].read(block), actual[block.get_slices_in(window)], rtol=0, atol=1e-5
            )


@pytest.mark.parametrize("directory", ["izu_bonin", "guinea"])
@pytest.mark.parametrize("role", DERIVED_ROLES)
def test_derived_grids_match_egm2008(data, directory, role):
    path = data / directory / "egm2008_2.5m.nc"
    gravity = to_lazy_grid(og.read_grid(path, "gravity"))
    window = gravity.spec.window.pad(-24, -24)
    actual = derive_gradient_grids(gravity, gravity.spec.window)[role].read(window)
    expected = og.read_grid(path, role).values[window.slices]

    def apply_high_pass(values):
        """Remove the regional geoid slope, which is due to masses outside the grid."""
        return values - ndimage.gaussian_filter(values, 8)

    error_rms = compute_rms(apply_high_pass(actual - expected))
    assert error_rms < 0.05 * compute_rms(apply_high_pass(expected))
