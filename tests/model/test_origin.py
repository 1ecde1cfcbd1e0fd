"""Datasets that carry their CRS, and remember the version or the model that made them."""

import numpy as np
import pytest
import rioxarray  # noqa: F401 (registers the accessor)
import xarray as xr

import oceangrid as og


@pytest.fixture(scope="module")
def predicted(published):
    grids = {role: og.read_grid(path) for role, path in published.grids.items()}
    return og.load_model(published.output).predict(grids, [-31, -30, -1, 0])


def test_every_grid_carries_its_crs(published, predicted, tmp_path):
    stored = published.output / "versions" / published.result.version / "grid.zarr"
    ingested = og.ingest(published.grids["gravity"], tmp_path / "a.zarr")
    grids = [published.grid, predicted, xr.open_zarr(stored), xr.open_zarr(ingested)]
    grids += [og.read_grid(ingested), predicted.elevation - published.grid.elevation]
    grids += [*published.grid.values(), *xr.open_zarr(stored).values()]
    assert {grid.rio.crs.to_epsg() for grid in grids} == {4326}
    assert predicted.rio.bounds() == pytest.approx((-31, -1, -30, 0))
    xr.testing.assert_identical(og.open(published.output), xr.open_zarr(stored))


def test_opened_dataset_locates_its_output(published):
    assert og.verify(published.grid) == []
    assert og.prune(published.grid, dry_run=True) == og.prune(published.output, dry_run=True)
    assert og.load_model(published.grid).digest == og.load_model(published.output).digest


def test_predicted_dataset_supplies_its_model_and_inputs(published, predicted, tmp_path):
    assert og.load_model(predicted.copy(deep=True)).metrics == published.result.validation
    exported = xr.load_dataset(og.export(predicted, tmp_path / "a.nc"))
    expected = published.grid.sel(lon=slice(-31, -30), lat=slice(-1, 0))
    np.testing.assert_allclose(exported.elevation, expected.elevation, atol=0.02)
    actual, stored = (
        og.profile(source, (-30.9, -0.5), (-30.1, -0.5), within_km=10).tables
        for source in (predicted, published.grid)
    )
    np.testing.assert_allclose(actual["line"], stored["line"], atol=0.05)
    assert len(actual["ship points"]) == len(stored["ship points"]) > 0
    with pytest.raises(og.ParameterError, match="belongs to no stored output"):
        og.verify(predicted)


def test_refitted_model_is_not_scored_as_if_points_were_withheld(published, predicted):
    stored, actual = (
        set(og.profile(source, (-31, -0.5), (-30, -0.5), within_km=60).tables["errors"].points)
        for source in (published.grid, predicted)
    )
    assert (stored, actual) == ({"trained on", "withheld"}, {"trained on"})
