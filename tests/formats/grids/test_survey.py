"""Gridded surveys, read at their own nodes."""

import gzip
import pickle

import h5py
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from format_files import UTM_19N, write_file, write_raster
from support import make_grid

import oceangrid as og
from oceangrid.formats.grids.survey import find_survey_dataset, open_survey_grid
from oceangrid.formats.tracks.reader import find_track_files
from oceangrid.storage.path import StoragePath

ELEVATION = -100 - np.arange(35, dtype="f4").reshape(5, 7)
ELEVATION[1, 2] = np.nan
DEVIATION = np.linspace(0, 3.4, 35, dtype="f4").reshape(5, 7)
PLACEMENT = {"crs": UTM_19N, "west": 400_000, "north": 4_600_000, "step": 20}


def read_all_nodes(survey, max_cells=6):
    windows = survey.list_windows(max_cells)
    assert max(window.size for window in windows) <= max_cells
    tables = [pd.DataFrame(vars(survey.read_nodes(window))) for window in windows]
    for window, table in zip(windows, tables, strict=True):
        region = survey.get_window_region(window)
        assert table.lon.between(region.west, region.east).all()
        assert table.lat.between(region.south, region.north).all()
    return pd.concat(tables).sort_values("value", ascending=False)


def open_survey(path, **options):
    return open_survey_grid(StoragePath.from_path(path), "elevation", **options)


def test_bag_nodes_have_exact_positions_and_their_uncertainty_layer(tmp_path):
    path = write_raster(tmp_path / "a.bag", [ELEVATION, DEVIATION], driver="BAG", **PLACEMENT)
    survey = pickle.loads(pickle.dumps(open_survey(path)))
    nodes = read_all_nodes(survey)
    rows, columns = np.nonzero(~np.isnan(ELEVATION))
    expected = pyproj.Proj(UTM_19N)(400_010 + 20 * columns, 4_599_990 - 20 * rows, inverse=True)
    np.testing.assert_allclose([nodes.lon, nodes.lat], expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(nodes.value, ELEVATION[rows, columns])
    np.testing.assert_array_equal(nodes.uncertainty, [np.nan, *DEVIATION[rows, columns][1:]])
    assert nodes.dtypes.tolist() == [np.float64, np.float64, np.float32, np.float32, np.int64]
    assert set(read_all_nodes(open_survey(path, uncertainty=2)).uncertainty) == {2}


def test_variable_resolution_bag_gives_its_refined_nodes(tmp_path):
    path = write_raster(tmp_path / "a.bag", [ELEVATION, DEVIATION], driver="BAG", **PLACEMENT)
    fields = [(name, "u4") for name in ("index", "dimensions_x", "dimensions_y")]
    fields += [(f"{name}_{axis}", "f4") for name in ("resolution", "sw_corner") for axis in "xy"]
    metadata = np.full(ELEVATION.shape, np.array((2**32 - 1, 0, 0, -1, -1, -1, -1), fields))
    metadata[0, 0] = (0, 2, 2, 10, 10, 5, 5)
    refinements = [[(depth, 0.5) for depth in (-1, -2, -3, -4)]]
    with h5py.File(path, "r+") as file:
        root = file["BAG_root"]
        root["varres_metadata"] = metadata
        for name in (
            "min_resolution_x",
            "min_resolution_y",
            "max_resolution_x",
            "max_resolution_y",
        ):
            root["varres_metadata"].attrs[name] = np.float32(10)
        root["varres_refinements"] = np.array(refinements, [("depth", "f4"), ("depth_uncrt", "f4")])
    nodes = read_all_nodes(open_survey(path), max_cells=100)
    assert list(nodes.value) == [-1, -2, -3, -4]
    x, y = pyproj.Proj(UTM_19N)(nodes.lon, nodes.lat)
    np.testing.assert_allclose([x - 400_000, y - 4_599_900], [[5, 15, 5, 15], [5, 5, 15, 15]], 1e-4)


def test_uncertainty_band_takes_the_unit_of_the_values(tmp_path):
    path = write_raster(tmp_path / "a.tif", [ELEVATION, DEVIATION], **PLACEMENT)
    nodes = read_all_nodes(open_survey(path, units="ft", uncertainty="band2"))
    np.testing.assert_allclose(nodes.iloc[-1, 2:4], [-134 * 0.3048, 3.4 * 0.3048], rtol=1e-6)
    assert read_all_nodes(open_survey(path, variable="band1")).uncertainty.isna().all()


def test_positive_down_netcdf_across_the_dateline(tmp_path):
    grid = make_grid(
        lambda x, y: 10 + x % 360, [178.5, 179.5, -179.5, -178.5], [1, 2], positive="down"
    )
    grid.to_netcdf(tmp_path / "a.nc")
    survey = open_survey(tmp_path / "a.nc")
    assert survey.region.bounds == [178, 182, 0.5, 2.5]
    nodes = read_all_nodes(survey)
    np.testing.assert_array_equal(nodes.value, -10 - nodes.lon)


def test_survey_without_crs_is_refused_until_one_is_given(tmp_path):
    path = write_raster(tmp_path / "a.tif", [ELEVATION], **PLACEMENT | {"crs": None})
    with pytest.raises(og.InputError, match=r"a\.tif.*`crs`"):
        open_survey(path)
    assert open_survey(path, crs=UTM_19N).region.west == pytest.approx(-70.2, abs=0.01)


def test_find_survey_dataset_separates_rasters_from_point_tables(tmp_path):
    grid = make_grid(np.add, [1, 2], [1, 2])
    grid.to_netcdf(tmp_path / "a.nc")
    grid.to_netcdf(tmp_path / "classic.nc", format="NETCDF3_CLASSIC")
    grid.to_zarr(tmp_path / "a.zarr", consolidated=False)
    write_raster(tmp_path / "a.tif", [ELEVATION], **PLACEMENT)
    esri = b"ncols 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\n1 2\n3 4\n"
    write_file(tmp_path / "a.asc.gz", gzip.compress(esri))
    write_file(tmp_path / "a.nc.gz", gzip.compress((tmp_path / "a.nc").read_bytes()))
    rasters = {path.name for path in tmp_path.iterdir()}
    xr.Dataset({name: ("time", [1.0, 2]) for name in ("lon", "lat")}).to_netcdf(tmp_path / "b.nc")
    write_file(tmp_path / "b.xyz", "1 1 5\n2 1 5\n1 2 5\n2 2 5\n")
    write_file(tmp_path / "six_columns.txt", "10 20 30 40 1 2\n11 21 31 41 1 2\n")
    write_file(tmp_path / "truncated.gz", gzip.compress(esri)[:20])
    write_file(tmp_path / "empty.txt", "")
    files = find_track_files(StoragePath.from_path(tmp_path))
    assert {file.name for file in files} == {path.name for path in tmp_path.iterdir()}
    assert {file.name for file in files if find_survey_dataset(file) is not None} == rasters
    for name in rasters:
        survey = pickle.loads(pickle.dumps(open_survey(tmp_path / name)))
        assert len(read_all_nodes(survey)) == (34 if name == "a.tif" else 4)
    for name in ("a.tif", "a.nc", "a.zarr"):
        with pytest.raises(og.InputError, match="is a grid, not a table"):
            og.read_tracks(tmp_path / name, "elevation")
