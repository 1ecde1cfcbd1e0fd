"""netCDF grids."""

import subprocess

import numpy as np
import pytest
import xarray as xr

import oceangrid as og
from oceangrid.grid.xarray_adapter import assign_crs


@pytest.mark.parametrize("registration", ["", "-rp"])
def test_flat_gmt_layout_is_reshaped(tmp_path, gmt, registration):
    script = f"gmt grdmath -R10/13/-2/0 -I0.5 {registration} X 10 MUL Y ADD = a.grd=cf"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    grid = og.read_grid(tmp_path / "a.grd")
    assert grid.lon[0] == (10.25 if registration else 10)
    np.testing.assert_allclose(grid, 10 * grid.lon.values + grid.lat.values[:, None])


def test_real_mercator_grid_without_crs_is_refused(data):
    with pytest.raises(og.InputError, match=r"projected.*Mercator"):
        og.read_grid(data / "formats/tasman_grav.nc")


PACKING = {"dtype": "i2", "scale_factor": 0.5, "add_offset": -100, "_FillValue": -32768}


@pytest.mark.parametrize(
    ("attrs", "encoding"),
    [
        ({"valid_range": [-200.0, 50.0]}, {}),
        ({"valid_min": -200, "valid_max": 50}, {}),
        ({"valid_range": np.array([-200, 300], "i2")}, PACKING),
        ({"valid_range": [-200.0, 50.0]}, PACKING),
    ],
)
def test_values_outside_the_valid_range_are_nan(tmp_path, attrs, encoding):
    values = [[-9999.0, -200.5, -200], [0, 50, 50.5]]
    grid = xr.DataArray(values, {"lat": [0, 1], "lon": [0, 1, 2]}, name="z", attrs=attrs)
    grid.to_netcdf(tmp_path / "a.nc", encoding={"z": encoding})
    expected = [[np.nan, np.nan, -200], [0, 50, np.nan]]
    np.testing.assert_array_equal(og.read_grid(tmp_path / "a.nc"), expected)


def test_latitudes_in_degrees_may_be_labelled_mercator(tmp_path):
    grid = xr.DataArray(np.eye(3), {"lat": [50, 51, 51.9], "lon": [0, 1, 2]}, name="z")
    grid.lat.attrs = {"units": "degrees_N", "long_name": "Mercator spaced latitudes"}
    grid.to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_allclose(og.read_grid(tmp_path / "a.nc"), assign_crs(grid))
