"""Discrepancy indicators, and the table of targets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import make_grid

from oceangrid.analysis.survey_target_detection import (
    DiscrepancyIndicators,
    Thresholds,
    build_target_table,
    rank_targets,
)
from oceangrid.grid.region import Region
from oceangrid.grid.run_length_encoding import RunLengthMask, encode_runs
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.numerics.grouping import label_components
from oceangrid.numerics.sphere import KM_PER_DEGREE


def encode_runs_by_tile(mask, spec, tile):
    windows = spec.window.split(tile, tile)
    return RunLengthMask.concatenate(
        spec, [encode_runs(mask[window.slices], window) for window in windows]
    )


def test_rank_targets_matches_paper_table():
    columns = ["area_km2", "points", "rmse_model", "rmse_reference"]
    rows = {
        "D": (242, 108, 62.8, 485.2),
        "A": (1710, 471, 64.6, 229.1),
        "E": (214, 138, 73.9, 355.2),
        "C": (1492, 117, 71.1, 231.7),
        "B": (803, 480, 75.6, 283.9),
    }
    table = rank_targets(pd.DataFrame.from_dict(rows, orient="index", columns=columns))
    assert "".join(table.index) == "ABCDE"
    np.testing.assert_allclose(table.quality, [3290, 3031, 2412, 2238, 2094], rtol=1e-3)


@given(st.integers(0, 999), st.integers(1, 40), st.booleans())
def test_tiled_run_labels_match_mask_labels(seed, tile, periodic):
    spec = GridSpec.from_region(Region(-180, 180 if periodic else 170, -90, 90), 10)
    mask = np.random.default_rng(seed).random(spec.shape) < 0.35
    runs = encode_runs_by_tile(mask, spec, tile)
    actual, whole = runs.label_components(), label_components(mask, periodic)[runs.row, runs.start]
    assert len(set(zip(actual, whole, strict=True))) == len(set(actual)) == len(set(whole))
    lon, lat = np.meshgrid(spec.lon.values, spec.lat.values)
    np.testing.assert_array_equal(runs.find_runs(lon.ravel(), lat.ravel()) >= 0, mask.ravel())


@pytest.mark.parametrize("region", [Region(-180, 180, 0, 20), Region(170, 190, 0, 20)])
def test_target_across_antimeridian_is_one_component(region):
    spec = GridSpec.from_region(region, 0.1)
    lon, lat = np.meshgrid(spec.lon.values % 360, spec.lat.values)
    runs = encode_runs_by_tile((abs(lon - 180.5) < 1) & (abs(lat - 10) < 1), spec, 97)
    points = {"lon": [179.9, -179.0, 175], "lat": 10.0, "value": -100.0}
    points |= {"grid:model": [-103, -97, 0], "grid:reference": [-112, -112, 0]}
    (target,) = build_target_table(runs, runs.label_components(), pd.DataFrame(points)).itertuples()
    assert (target.lon, target.lat) == pytest.approx((-179.5, 10), abs=0.01)
    assert target.area_km2 == pytest.approx(4 * KM_PER_DEGREE**2 * np.cos(np.radians(10)), 1e-3)
    assert (target.points, target.rmse_model, target.improvement) == (2, 3, 75)
    spans = sorted(
        (min(x for x, _ in ring), max(x for x, _ in ring)) for (ring,) in runs.to_polygons()
    )
    assert spans == [(-180, -178.5), (179.5, 180)]


def test_variability_is_a_moving_standard_deviation():
    axis, rng = np.arange(60) / 60, np.random.default_rng(0)
    vgg = make_grid(lambda x, y: rng.normal(30, 1 + 9 * x), axis, axis)
    sea, window = to_lazy_grid(0 * vgg - 1), Window(10, 50, 12, 40)
    expected = ndimage.generic_filter(vgg.values, np.std, 16)[window.slices]
    np.testing.assert_allclose(
        DiscrepancyIndicators(sea, sea, to_lazy_grid(vgg)).compute_variability(
            window, sea.read(window)
        ),
        expected,
        1e-5,
    )


def test_thresholds_select_ocean_cells_and_sum_their_area():
    axis = np.arange(40) / 60
    result = make_grid(lambda x, y: np.where(y < 0.49, -1000.0, 100.0), axis, axis)
    reference = result + 80 * (result.lon < 0.16)
    vgg = make_grid(lambda x, y: 5 * (-1.0) ** np.rint(60 * (x + y)), axis, axis)
    indicators = DiscrepancyIndicators(*map(to_lazy_grid, (result, reference, vgg)))
    window = Window(8, 32, 8, 32)
    cell_km2 = (KM_PER_DEGREE / 60) ** 2
    areas = indicators.apply_thresholds(Thresholds(50, 1), 1, window).areas_km2
    np.testing.assert_allclose(areas / cell_km2, [22 * 2, 22 * 24, 22 * 2], rtol=1e-3)
    areas = indicators.apply_thresholds(Thresholds(50, 6), 1, window).areas_km2
    np.testing.assert_allclose(areas / cell_km2, [22 * 2, 0, 0], rtol=1e-3)
