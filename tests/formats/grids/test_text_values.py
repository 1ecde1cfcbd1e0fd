"""Esri ASCII, GeoClaw, GRAVSOFT, Surfer text and ICGEM."""

import gzip

import numpy as np
import pytest
import xarray as xr
from format_files import (
    write_file,
)
from support import make_grid

import oceangrid as og
from oceangrid.grid.xarray_adapter import assign_crs

GRID = assign_crs(make_grid(lambda x, y: 10 * x + y, [10.5, 11.5, 12.5], [-1.5, -0.5])).where(
    lambda z: z != 103.5
)
NORTH_FIRST = "104.5 114.5 124.5\n{} 113.5 123.5\n"
ICGEM = (
    "functional gravity_anomaly\nunit mgal\nlatlimit_north -0.5\nlatlimit_south -1.5\n"
    "longlimit_west 10.5\nlonglimit_east 12.5\nlatitude_parallels 2\nlongitude_parallels 3\n"
    "gapvalue 999\nend_of_head ===\n"
) + "".join(f"0 0 7 {value}\n" for value in NORTH_FIRST.format(999).split())
TEXTS = {
    "Esri": "NCOLS 3\nnrows 2\nxllcorner 10\nyllcorner -2\ncellsize 1\nNODATA_value -9\n"
    + NORTH_FIRST.format(-9),
    "Esri by centres": "ncols 3\r\nnrows 2\r\nxllcenter 10.5\r\nyllcenter -1.5\r\ncellsize 1\r\n"
    + NORTH_FIRST.format("nan"),
    "GRAVSOFT": " -1.5 -0.5 10.5 12.5 0.9999 1.0\n\n" + NORTH_FIRST.format("9999.00\n"),
    "Surfer": "DSAA\n3 2\n10.5 12.5\n-1.5 -0.5\n0 1\n1.70141e38 113.5 123.5\n104.5 114.5 124.5",
    "ICGEM": ICGEM,
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_grids_read_plain_or_compressed_and_refuse_truncation(tmp_path, name):
    for content in (TEXTS[name], gzip.compress(TEXTS[name].encode())):
        xr.testing.assert_allclose(og.read_grid(write_file(tmp_path / "a.grd", content)), GRID)
    with pytest.raises(og.InputError, match="cut off"):
        og.read_grid(write_file(tmp_path / "a.grd", TEXTS[name].rstrip()[:-6]))


@pytest.mark.parametrize(("name", "shape"), [("eigen-*", (151, 151)), ("icgem-*", (7, 8))])
def test_real_icgem_files_agree_with_their_printed_positions(data, name, shape):
    (file,) = (data / "formats").glob(name)
    rows = np.loadtxt(file.read_text().partition("end_of_head")[2].splitlines()[1:])
    grid = og.read_grid(file)
    assert grid.shape == shape
    np.testing.assert_allclose(og.sample(grid, *rows.T[:2], "nearest"), rows[:, -1], rtol=1e-6)


@pytest.mark.parametrize(
    "header",
    [
        "ncols 3\nnrows 2\nxlower 10.5\nylower -1.5\ncellsize 1\nnodata_value -9999\n",
        "3 ncols\n2 nrows\n1.05e+01 xlower\n-1.5 ylower\n1.0 1.0 cellsize\n-9999 nodata_value\n",
        "\ufeffncols 3\nnrows 2\nxllcorner 10\nyllcorner -2\ncellsize 1\n",
    ],
)
def test_geoclaw_headers_and_default_nodata(tmp_path, header):
    path = write_file(tmp_path / "a.asc", header + NORTH_FIRST.format(-9999))
    xr.testing.assert_allclose(og.read_grid(path), GRID)


@pytest.mark.parametrize("name", ["Esri", "Surfer"])
def test_decimal_commas_are_read_and_malformed_values_refused(tmp_path, name):
    path = write_file(tmp_path / "a.grd", TEXTS[name].replace(".", ","))
    xr.testing.assert_allclose(og.read_grid(path), GRID)
    with pytest.raises(og.InputError, match="not a number"):
        og.read_grid(write_file(path, TEXTS[name].replace("114.5", "oops")))
