"""Projected GeoTIFFs, against an analytic field at positions from pyproj."""

import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr

import oceangrid as og
from oceangrid.api import reprojection


def evaluate_field(lon, lat):
    """Smooth across the poles and the antimeridian."""
    lon, lat = np.radians(lon), np.radians(lat)
    x, y = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon)
    return 500 * np.sin(6 * x + 1) + 300 * np.cos(4 * y + 2) + 200 * np.sin(lat) - 4000


def compute_codes(lon, lat):
    return (1000 * (np.floor(lon % 360 / 2) % 3) + np.floor(lat) % 2).astype("uint32")


@pytest.fixture(scope="module")
def globe():
    coords = {"lat": np.arange(-89.75, 90, 0.5), "lon": np.arange(-179.75, 180, 0.5)}
    positions = np.meshgrid(coords["lon"], coords["lat"])
    layers = {"elevation": evaluate_field(*positions), "source_id": compute_codes(*positions)}
    return xr.Dataset({name: (("lat", "lon"), values) for name, values in layers.items()}, coords)


@pytest.mark.parametrize(
    ("crs", "region", "epsg", "footprint"),
    [
        ("EPSG:3031", None, 3031, (-180, 180, -90, -60)),
        ("polar", [-180, 180, 70, 90], 3413, (-180, 180, 70, 90)),
        ("polar", [150, -140, -80, -62], 3031, (150, 220, -80, -62)),
        ("utm", [173, -175, -25, -10], 32760, (173, 185, -25, -10)),
        (32619, [-76, -62, 30, 45], 32619, (-76, -62, 30, 45)),
    ],
)
def test_projected_cells_match_field(globe, tmp_path, monkeypatch, crs, region, epsg, footprint):
    monkeypatch.setattr(reprojection, "_BLOCK_SIDE", 50)
    file = og.export(globe, tmp_path / "a.tif", region=region, crs=crs, variables=list(globe))
    with rasterio.open(file) as raster:
        assert raster.crs.to_epsg() == epsg
        assert raster.res[0] == raster.res[1] == pytest.approx(55_600, rel=0.04)
        # One cell beyond the raster, to show that it holds the whole footprint.
        elevation, codes = np.pad(raster.read(), [(0, 0), (1, 1), (1, 1)], constant_values=np.nan)
        rows, columns = np.indices(elevation.shape) - 0.5
        x, y = raster.transform @ (columns, rows)
    lon, lat = pyproj.Transformer.from_crs(epsg, 4326, always_xy=True).transform(x, y)
    west, east, south, north = footprint
    is_inside = ((lon - west) % 360 <= east - west) & (south <= lat) & (lat <= north)
    np.testing.assert_array_equal(np.isfinite([elevation, codes]), [is_inside, is_inside])
    lon, lat = lon[is_inside], lat[is_inside]
    np.testing.assert_allclose(elevation[is_inside], evaluate_field(lon, lat), atol=0.1)
    np.testing.assert_array_equal(codes[is_inside], compute_codes(lon, lat))


def test_integer_layer_keeps_its_type_and_has_a_nodata_value(globe, tmp_path):
    file = og.export(globe.source_id, tmp_path / "a.tif", crs="EPSG:3413")
    with rasterio.open(file) as raster:
        codes = raster.read(1, masked=True)
    assert codes.dtype == "uint32"
    assert set(codes.compressed()) == {0, 1, 1000, 1001, 2000, 2001}
    assert codes.mask.mean() == pytest.approx(1 - np.pi / 4, abs=0.03)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.nc", {"crs": "utm"}, "expected a .tif target"),
        ("a.tif", {"crs": "EPSG:4326"}, "expected a projected CRS"),
        ("a.tif", {"crs": "mercator"}, "Invalid crs='mercator'"),
        ("a.tif", {"crs": "EPSG:3031", "region": "global"}, "cannot represent"),
        ("a.tif", {"crs": "EPSG:32619", "region": [100, 101, 0, 1]}, "area of use, -72..-66"),
    ],
)
def test_unsuitable_crs_is_rejected(globe, tmp_path, name, options, message):
    with pytest.raises(og.ParameterError, match=message):
        og.export(globe, tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []
