"""The outlines of the ice sheets."""

import numpy as np
import pytest

import oceangrid as og
from oceangrid.ingestion.consistency.ice import is_antarctic_interior, is_greenland_interior


@pytest.mark.parametrize(
    ("is_interior", "min_area_km2"), [(is_greenland_interior, 7e5), (is_antarctic_interior, 8e6)]
)
def test_outline_is_large_and_contains_no_sea(data, is_interior, min_area_km2):
    lon, lat = (
        axis.ravel() for axis in np.meshgrid(np.r_[-179.875:180:0.25], np.r_[-89.9:90:0.25])
    )
    is_inside = is_interior(lon, lat)
    assert np.cos(np.radians(lat[is_inside])).sum() * 27.8**2 > min_area_km2
    sediment = og.read_grid(data / "global" / "GlobSed.nc")  # empty on land but for 0° and 180°
    assert np.isnan(og.sample(sediment, lon[is_inside], lat[is_inside], "nearest")).all()
