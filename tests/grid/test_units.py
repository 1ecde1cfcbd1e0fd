"""Unit names and conversion."""

import numpy as np
import pytest
import xarray as xr
from support import make_grid

import oceangrid as og
from oceangrid.grid.units import standardise_units
from oceangrid.grid.xarray_adapter import assign_crs, to_lazy_grid

GRID = make_grid(lambda x, y: 10 * x + y, [10.5, 11.5, 12.5], [-1.5, -0.5])


@pytest.mark.parametrize(
    ("attrs", "factor"),
    [
        ({"units": "km"}, 1000),
        ({"units": "Feet", "positive": "down"}, -0.3048),
        ({"units": "m s-2"}, 1e5),
        ({"units": "US_survey_foot"}, 1200 / 3937),
        ({"units": "fathoms below MLLW", "positive": "Down"}, -1.8288),
        ({"units": "meters above sea level"}, 1),
        ({"long_name": "Topography (ft)"}, 0.3048),
        ({"units": "arc-seconds"}, 4.848137),
    ],
)
def test_grid_units_are_converted(tmp_path, attrs, factor):
    GRID.assign_attrs(attrs).to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_allclose(
        og.read_grid(tmp_path / "a.nc"), assign_crs(factor * GRID), rtol=5e-7
    )


def test_unknown_unit_is_refused_for_a_role_and_kept_otherwise():
    grid = to_lazy_grid(GRID.assign_attrs(units="cubits"), "a.nc")
    assert standardise_units(grid).units == "cubits"
    with pytest.raises(og.InputError, match=r"a\.nc has the unknown unit 'cubits'.*`units`"):
        standardise_units(grid, "elevation")


def test_run_converts_units_masks_sentinels_and_refuses_wrong_dimension(job, files, tmp_path):
    expected = job.run_and_open()
    reference = xr.load_dataarray(files / "reference.nc") / 1000
    reference[0, 0] = -99999
    reference.drop_attrs().to_netcdf(tmp_path / "km.nc")
    grids = job.grids | {"reference": {"path": str(tmp_path / "km.nc"), "units": "km"}}
    np.testing.assert_allclose(job.run_and_open(grids=grids).elevation, expected.elevation, atol=5)
    with pytest.raises(og.InputError, match="is in mGal, where m"):
        job.run(grids=job.grids | {"reference": job.grids["gravity"]})
