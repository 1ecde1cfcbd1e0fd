"""Reduction of points to cell records."""

import numpy as np
import pandas as pd
import pytest

from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.measurements import records as records_module
from oceangrid.tracks.measurements.records import assign_source_ids, reduce_sample

SPEC = GridSpec.from_region(Region(0, 0.1, 0, 0.1), 0.01)


def evaluate_plane(lon, lat):
    return -3000 + 40_000 * lon - 25_000 * lat


def make_points(count, noise, seed=0):
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(0, 0.1, (2, count))
    value = evaluate_plane(lon, lat) + rng.normal(0, noise, count)
    return pd.DataFrame({"lon": lon, "lat": lat, "value": value, "track": "a", "noise": 2.0})


@pytest.mark.parametrize("count", [60, 300, 5000])
def test_record_on_a_steep_plane_lies_on_it(count):
    records = reduce_sample(make_points(count, 0), BATHYMETRY, SPEC)
    np.testing.assert_allclose(records.value, evaluate_plane(records.lon, records.lat), atol=1e-3)
    assert records.count.sum() == count


def test_outliers_do_not_move_a_record_and_scatter_is_the_noise():
    points = make_points(10_000, 2.0)
    points.loc[::25, "value"] += 150
    records = reduce_sample(points, BATHYMETRY, SPEC)
    assert abs(records.value - evaluate_plane(records.lon, records.lat)).max() < 1
    assert np.sqrt(np.median(records.scatter)) == pytest.approx(2, rel=0.15)
    assert records.variance.max() < 2.0**2 / 5


def test_stated_uncertainty_overrides_estimated_noise():
    points = make_points(2, 0).assign(lon=[0.005, 0.055], uncertainty=[7.0, np.nan])
    assert sorted(reduce_sample(points, BATHYMETRY, SPEC).variance) == [4, 49]


def test_line_and_area_are_told_apart():
    area = make_points(5000, 0)
    along = np.linspace(0, 0.1, 400)
    line = pd.DataFrame({"lon": along, "lat": along / 3, "value": -1.0, "track": "b", "noise": 2.0})
    records = reduce_sample(pd.concat([area, line]), BATHYMETRY, SPEC)
    spacing_km = dict(zip(records.value == -1, records.spacing_km, strict=True))
    assert spacing_km[True] == np.inf
    assert spacing_km[False] == pytest.approx(11.12 / np.sqrt(5000), rel=0.15)


def test_source_ids_are_stable_distinct_and_exact_in_float32(monkeypatch):
    ids = assign_source_ids(["a", "b"])
    assert assign_source_ids(["z", "b", "a"]).items() >= ids.items()
    assert all(np.float32(source_id) == source_id for source_id in ids.values())
    monkeypatch.setattr(records_module, "_SOURCE_ID_LIMIT", 12)
    assert sorted(assign_source_ids("abcdefghij").values()) == list(range(2, 12))
