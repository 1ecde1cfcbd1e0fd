"""Combination of sources in the measurement layer, and distance from it."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.context import TileContext
from oceangrid.numerics.sphere import to_cartesian
from oceangrid.tasks import BATHYMETRY, GRAVITY
from oceangrid.tracks.measurements.layer import MeasurementLayer
from oceangrid.tracks.measurements.records import REFERENCE_SOURCE_ID, reduce_sample
from oceangrid.tracks.measurements.reference_cells import ReferenceSource

SPEC = GridSpec.from_region(Region(0, 0.25, 60, 60.25), 1 / 240)


def build_layer(rows, spec=SPEC, task=GRAVITY, reference=None):
    points = pd.DataFrame(rows)
    return MeasurementLayer(spec, reduce_sample(points, task, spec), reference)


def make_reference(code=11, value=-2000.0):
    grids = (LazyGrid(SPEC, np.full(SPEC.shape, fill, np.float32)) for fill in (value, code))
    return ReferenceSource(*grids)


def make_survey(window, value):
    lon, lat = np.meshgrid(*SPEC.get_coordinates(window))
    return {"lon": lon.ravel(), "lat": lat.ravel(), "value": value, "track": "survey", "noise": 1.0}


def test_sources_are_combined_by_inverse_variance_within_the_top_priority():
    rows = {"lon": 0.101, "lat": 60.101, "track": list("abc"), "value": [10.0, 20, 99]}
    cells = build_layer(rows | {"uncertainty": [1, 2, 0.1], "priority": [1, 1, 0]}).read(
        SPEC.window
    )
    assert cells.value == pytest.approx((10 / 1 + 20 / 4) / (1 / 1 + 1 / 4))
    assert cells.variance == pytest.approx(1 / (1 / 1 + 1 / 4))
    assert (cells.row, cells.column, cells.count) == ([24], [24], [3])


def test_windows_do_not_change_the_cells():
    layer = build_layer(
        make_survey(Window(20, 35, 10, 30), -1950.0), task=BATHYMETRY, reference=make_reference()
    )
    whole = layer.read(SPEC.window)
    for window in SPEC.window.split(17, 29):
        for actual, expected in zip(
            layer.read(window).arrays, whole.select_in_window(window).arrays, strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_reference_cells_are_feathered_to_meet_a_survey():
    layer = build_layer(
        make_survey(Window(0, 60, 0, 30), -1950.0), task=BATHYMETRY, reference=make_reference()
    )
    row = layer.read(Window(30, 31, 0, 60))
    np.testing.assert_array_equal(row.value[:30], -1950)
    np.testing.assert_array_equal(row.value[37:], -2000)
    assert -25 < np.diff(row.value).min() <= np.diff(row.value).max() <= 0
    np.testing.assert_array_equal(row.source_id == REFERENCE_SOURCE_ID, np.arange(60) >= 30)


@pytest.mark.parametrize(
    ("code", "count"), [(10, 1), (17, 1), (44, 0), (70, 0), (40, None), (0, None)]
)
def test_tid_codes_decide_what_the_reference_contributes(code, count):
    layer = build_layer({"lon": [], "track": []}, reference=make_reference(code))
    assert set(layer.read(SPEC.window.pad(3, 3)).count) == {count} - {None}
    assert len(layer.read(SPEC.window.pad(3, 3))) == (0 if count is None else SPEC.window.size)


def test_cells_are_unwrapped_across_the_seam():
    spec = GridSpec.from_region(Region(-180, 180, -90, 90), 1)
    layer = build_layer({"lon": [179.5, -179.5], "lat": 0.5, "value": [1.0, 2], "track": "a"}, spec)
    cells = layer.read(Window(80, 100, -5, 365))
    assert list(zip(cells.column, cells.value, strict=True)) == [
        (-1, 1),
        (0, 2),
        (359, 1),
        (360, 2),
    ]


def test_distance_is_that_of_a_kd_tree():
    lon, lat = np.random.default_rng(0).uniform([[-0.1], [59.9]], [[0.35], [60.35]], (2, 12))
    layer = build_layer({"lon": lon, "lat": lat, "value": 0.0, "track": "a"})
    tile = TileContext(
        layer, SPEC.window, np.zeros(SPEC.shape), np.ones(SPEC.shape, bool), layer.read
    )
    nodes = to_cartesian(SPEC.lon.values, SPEC.lat.values[:, None])
    expected = KDTree(to_cartesian(lon, lat)).query(nodes)[0]
    np.testing.assert_allclose(
        tile.distance_km[expected < 3.5], expected[expected < 3.5], atol=0.01
    )
    np.testing.assert_allclose(tile.distance_km, expected, atol=1)
