"""The coastal zone of a straight shoreline."""

import numpy as np
import pytest
from support import make_grid

from oceangrid.grid.coast import is_near_coast
from oceangrid.grid.ocean_mask import OceanMask
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.numerics.sphere import KM_PER_DEGREE


@pytest.mark.parametrize("lat", [0, 60])
def test_coastal_zone_width_is_independent_of_latitude(lat):
    centres = (np.arange(-120, 120) + 0.5) / 60
    codes = make_grid(lambda x, y: 1.0 * (x > 0), centres, lat + centres)
    lon = np.array([-20, 1, 6.9, 8.3]) / KM_PER_DEGREE / np.cos(np.radians(lat))
    actual = is_near_coast(OceanMask(to_lazy_grid(codes)), lon, np.full(4, lat + 0.01), 7.4)
    assert actual.tolist() == [True, True, True, False]
