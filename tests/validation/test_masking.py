"""Removal of withheld soundings from a compiled reference."""

import numpy as np
import pandas as pd

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.validation.masking import mask_reference

SPEC = GridSpec.from_region(Region(0, 1, 0, 0.5), 1 / 240)
LON, LAT = np.meshgrid(SPEC.lon.values, SPEC.lat.values)
IS_WITHHELD = abs(LON - 0.5) < 0.03
IS_RETAINED = abs(abs(LON - 0.5) - 0.3) < 0.03


def mask_grids(elevation):
    codes = np.where(IS_WITHHELD | IS_RETAINED, 11, 40)
    grids = {"reference": LazyGrid(SPEC, elevation), "tid": LazyGrid(SPEC, codes)}
    withheld, retained = (
        pd.DataFrame({"lon": LON[mask], "lat": LAT[mask]}) for mask in (IS_WITHHELD, IS_RETAINED)
    )
    masked = mask_reference(grids, withheld, retained)
    return masked["reference"].read(SPEC.window), masked["tid"].read(SPEC.window)


def test_withheld_swath_and_its_influence_leave_no_trace():
    plane = -4000 + 300 * LON
    ridge = 500 * np.clip(1 - abs(LON - 0.5) / 0.12, 0, 1)  # the swath, and its interpolated flanks
    elevation, codes = mask_grids(plane + ridge)
    assert abs(elevation - plane)[IS_WITHHELD].max() < 15
    np.testing.assert_allclose(elevation[IS_RETAINED], plane[IS_RETAINED], atol=1e-3)
    np.testing.assert_array_equal(codes == 11, IS_RETAINED)
