"""The ocean mask of enclosed and open basins."""

import numpy as np
from support import make_grid

from oceangrid.grid.ocean_mask import Basins
from oceangrid.grid.xarray_adapter import to_lazy_grid

NO_POINTS = np.empty((2, 0))


def test_enclosed_basin_is_ocean_only_if_it_contains_points():
    def evaluate_elevation(lon, lat):
        return np.where((lon < 2) | (np.hypot(lon - 6, lat - 5) < 1), -100.0, 50.0)

    grid = to_lazy_grid(make_grid(evaluate_elevation, *[np.arange(0, 10, 0.1)] * 2))
    basins = Basins.find(grid, grid.spec.window)
    lon, lat = np.array([1.0, 6.0]), np.array([5.0, 5.0])
    assert list(basins.classify_cells(*NO_POINTS).sample(lon, lat, "nearest") > 0) == [1, 0]
    points = np.array([[6.2], [5.1]])
    assert list(basins.classify_cells(*points).sample(lon, lat, "nearest") > 0) == [1, 1]


def test_basin_connected_across_seam_is_ocean():
    def evaluate_elevation(lon, lat):
        return np.where((abs(lat) < 30) & ((lon > 100) | (lon < 20)), -100.0, 50.0)

    grid = to_lazy_grid(make_grid(evaluate_elevation, np.arange(360.0), np.arange(-90, 91.0)))
    is_ocean = Basins.find(grid, grid.spec.window).classify_cells(*NO_POINTS)
    assert list(is_ocean.sample(np.array([10.0, 60, 200]), np.zeros(3), "nearest") > 0) == [1, 0, 1]
