"""Datasets as arguments of the functions that take an output."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401 (registers the accessor)
import xarray as xr
from matplotlib.figure import Figure

import oceangrid as og
from oceangrid.analysis.result_source import open_result
from oceangrid.grid.window import Window

BOX = {"lon": slice(-31, -30), "lat": slice(-1, 0)}


@pytest.fixture
def plain(published):
    """A subset with descending latitudes, which knows nothing of its output."""
    subset = published.grid.sel(BOX).isel(lat=slice(None, None, -1))
    return subset.drop_attrs().drop_encoding()


def test_opened_dataset_stands_for_its_version(published):
    dataset = og.open(published.output).sel(BOX).copy(deep=True)
    assert og.info(dataset) == og.info(published.output)
    assert og.versions(dataset).index.tolist() == [published.result.version]
    assert og.open(dataset).sizes == published.grid.sizes
    bars = og.plot_errors(dataset, Figure().add_subplot()).patches
    assert len(bars) == len(published.result.validation["tables"]["by distance"])
    with pytest.raises(og.ParameterError, match="hybrid has no ablation"):
        og.ablate(dataset)


def test_profile_uses_values_of_modified_dataset(published):
    ends = (-31, -0.5), (-30, -0.5)
    stored = og.profile(published.output, *ends, within_km=20)
    shifted = og.profile(
        published.grid.assign(elevation=published.grid.elevation - 7), *ends, within_km=20
    )
    difference = shifted.tables["line"] - stored.tables["line"]
    np.testing.assert_allclose(difference["grid:model"], -7, atol=0.01)
    assert (difference["grid:reference"] == 0).all()
    assert len(shifted.tables["ship points"]) == len(stored.tables["ship points"]) > 0
    assert shifted.folder is None


def test_plain_dataset_is_exported_with_its_crs(plain, published, tmp_path):
    exported = xr.load_dataset(og.export(plain, tmp_path / "a.nc"))
    for name, expected in published.grid.sel(BOX).items():
        np.testing.assert_array_equal(exported[name], expected)
        assert exported[name].rio.crs.to_epsg() == 4326
    rows = pd.read_csv(og.export(exported.uncertainty, tmp_path / "a.csv"))
    np.testing.assert_allclose(rows.uncertainty, plain.uncertainty.values.ravel(), rtol=1e-6)


def test_plain_dataset_is_analysed(plain, files, client):
    assert og.info(plain)["region"] == pytest.approx([-31, -30, -1, 0])
    assert og.plot_grid(plain, Figure().add_subplot()).get_title() == "elevation"
    assert list(og.figures(plain[["elevation"]]).figures) == ["result", "3-D view"]
    line = og.profile(plain, (-30.9, -0.5), (-30.1, -0.5)).tables["line"]
    expected = og.sample(plain.elevation, line.lon, line.lat)
    np.testing.assert_allclose(line["grid:model"], expected, atol=0.01)
    routes = og.plan_survey(plain, (-30.9, -0.5), (-30.1, -0.5), 2).tables["routes"]
    assert routes.removed_m2_km2[1] > routes.removed_m2_km2[0] > 0
    gravity = og.read_grid(files / "gravity.nc").interp_like(plain).variable
    with_inputs = plain.assign(reference=plain.elevation - 100, gravity=gravity)
    thresholds = og.targets(with_inputs, client=client).tables["thresholds"]
    assert thresholds.overlap_percent[0] == pytest.approx(20, abs=0.1)


def test_variables_of_one_dask_task_are_computed_once(plain):
    calls = []

    def compute_stack(block):
        calls.append(block.shape)
        return block

    values = np.arange(2 * 60 * 60, dtype="f4").reshape(2, 60, 60)
    stack = da.from_array(values, (2, 25, 40)).map_blocks(compute_stack, meta=values[:0])
    variables = {name: (("lat", "lon"), layer) for name, layer in zip("ab", stack, strict=True)}
    result = open_result(xr.Dataset(variables, plain.sortby("lat").coords))
    window = Window(20, 55, 10, 45)
    for name, expected in zip("ab", values, strict=True):
        np.testing.assert_array_equal(result.open_layer(name).read(window), expected[window.slices])
    assert len(calls) == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda grid: og.versions(grid), "belongs to no stored output"),
        (lambda grid: og.compare(grid), "belongs to no stored output"),
        (lambda grid: og.targets(grid), "expected bathymetry with reference"),
        (lambda grid: og.figures(grid[["count"]]), "expected one named 'elevation' or 'gravity'"),
        (lambda grid: og.figures(grid.elevation.values), "source of type ndarray"),
        (lambda grid: og.export(grid, "unused.nc", version="a"), "version='a'"),
        (lambda grid: og.plan_survey(grid.elevation, "-31/0", "-30/0", 1), "no variable 'uncer"),
    ],
)
def test_unsuitable_dataset_is_rejected(plain, call, message):
    with pytest.raises(og.ParameterError, match=message):
        call(plain)
