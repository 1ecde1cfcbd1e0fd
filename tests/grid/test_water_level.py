"""The levels of lakes, and coasts that must not be taken for one."""

import numpy as np
import pytest
from support import make_grid

from oceangrid.grid import water_level
from oceangrid.grid.water_level import estimate_water_level, sample_water_level
from oceangrid.grid.xarray_adapter import to_lazy_grid


def estimate_level(evaluate_elevation, is_water, elevation_step=0.01, east=2):
    def build_grid(function, step):
        axes = np.arange(step / 2, east, step), np.arange(step / 2, 2, step)
        return to_lazy_grid(make_grid(function, *axes))

    elevation = build_grid(evaluate_elevation, elevation_step)
    codes = build_grid(lambda lon, lat: is_water(lon, lat).astype(float), 0.01)
    return estimate_water_level(codes, elevation, elevation.spec)


def evaluate_bowl(lon, lat):
    """-1 at the centre of a lake, and 0 at its shore."""
    return (np.hypot(lon - 1, lat - 1) / 0.5) ** 2 - 1


def is_in_bowl(lon, lat):
    return evaluate_bowl(lon, lat) < 0


@pytest.mark.parametrize("east", [2, 1], ids=["enclosed", "cut by the edge"])
@pytest.mark.parametrize("elevation_step", [0.01, 0.05])
@pytest.mark.parametrize(("level", "depth"), [(230, 30), (455, 1600), (-28, 200), (3812, 280)])
def test_level_of_a_lake_is_that_of_its_shore(level, depth, elevation_step, east):
    grid = estimate_level(
        lambda lon, lat: level + depth * evaluate_bowl(lon, lat), is_in_bowl, elevation_step, east
    )
    np.testing.assert_allclose(grid.values, level, atol=depth * elevation_step)


def test_lake_without_land_elevations_has_a_level():
    def evaluate_bed(lon, lat):
        return np.where(is_in_bowl(lon, lat), 230 + 30 * evaluate_bowl(lon, lat), np.nan)

    np.testing.assert_allclose(estimate_level(evaluate_bed, is_in_bowl).values, 230, atol=1)


@pytest.mark.parametrize("max_cell_count", [10**6, 2000])
def test_each_position_has_the_level_of_the_nearest_body(monkeypatch, max_cell_count):
    monkeypatch.setattr(water_level, "MAX_BASIN_CELL_COUNT", max_cell_count)
    monkeypatch.setattr(water_level, "_BLOCK_SIZE", 64)
    grid = estimate_level(
        lambda lon, lat: np.minimum(230 + 30 * evaluate_bowl(lon, lat), 2000 * (lon - 0.2)),
        lambda lon, lat: is_in_bowl(lon, lat) | (lon < 0.2),
    )
    assert grid.spec.window.size <= max_cell_count
    levels = sample_water_level(grid, np.array([0.1, 0.25, 0.45, 1, 1.9, 3]), np.ones(6))
    np.testing.assert_allclose(levels, [0, 0, 230, 230, 230, 230], atol=1)


@pytest.mark.parametrize(
    ("evaluate_elevation", "is_water"),
    [
        pytest.param(lambda x, y: -3000 + x, lambda x, y: x > 0, id="no land"),
        pytest.param(lambda x, y: 300 * evaluate_bowl(x, y), is_in_bowl, id="enclosed sea"),
        pytest.param(lambda x, y: np.where(x < 1, -80.0, 400), lambda x, y: x < 1, id="cliff"),
        pytest.param(lambda x, y: np.where(x < 1, -80, np.nan), lambda x, y: x < 1, id="no banks"),
        pytest.param(lambda x, y: -300 * evaluate_bowl(x, y), is_in_bowl, id="positive down"),
        pytest.param(lambda x, y: -300 + 99 * x, is_in_bowl, id="area of interest"),
        pytest.param(lambda x, y: -300 + 99 * x, lambda x, y: x < 1, id="shelf masked"),
        pytest.param(lambda x, y: 5 + 9 * x, is_in_bowl, id="unresolved harbour"),
    ],
)
def test_sea_has_no_level_grid(evaluate_elevation, is_water):
    assert estimate_level(evaluate_elevation, is_water) is None
