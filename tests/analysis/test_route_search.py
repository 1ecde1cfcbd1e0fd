"""Route scoring and search, against geometric answers on a small equatorial grid."""

from itertools import pairwise

import numpy as np
import pytest

from oceangrid.analysis.route_scoring import (
    RoutePlanningGrid,
    coarsen_planning_grid,
    is_leg_navigable,
    score_route,
)
from oceangrid.analysis.route_search import find_direct_route, optimize_route
from oceangrid.numerics.sphere import KM_PER_DEGREE

SHAPE = (61, 101)
START = np.array([30.0, 10.0])
END = np.array([30.0, 90.0])


@pytest.fixture
def grid():
    """Cells of 1 km² with unit error, a swath of 6 km and a correlation length of 2 km."""
    step = 1 / KM_PER_DEGREE
    return RoutePlanningGrid(
        np.ones(SHAPE), np.full(SHAPE, 3.0), np.ones(SHAPE, bool), -30 * step, step, step, 2.0
    )


def test_removed_error_per_km_is_the_footprint_integral(grid):
    short_error, short_km = score_route(grid, np.array([START, [30.0, 50.0]]))
    long_error, long_km = score_route(grid, np.array([START, END]))
    assert (short_km, long_km) == pytest.approx((40, 80))
    # The taper is 6 km wide, and x²(1 + x)/2 integrates to 7/24 over [0, 1].
    assert (long_error - short_error) / 40 == pytest.approx(2 * (3 + 6 * 7 / 24), rel=0.02)


def test_repeated_leg_counts_once(grid):
    expected = score_route(grid, np.array([START, END, START]))[0]
    assert score_route(grid, np.array([START, END, START, END, START])) == pytest.approx(
        (expected, 320)
    )


def test_coarsened_grid_gives_nearly_the_same_score(grid):
    grid.squared_error[:] = np.arange(SHAPE[0])[:, None] ** 2
    route = np.array([START, [12.0, 40.0], END])
    coarse_score = score_route(coarsen_planning_grid(grid, 2), (route + 0.5) / 2 - 0.5)
    assert coarse_score == pytest.approx(score_route(grid, route), rel=0.01)


def test_direct_route_passes_through_gap_in_barrier(grid):
    grid.is_navigable[:55, 49:52] = False
    route = find_direct_route(grid, START, END)
    assert all(is_leg_navigable(grid, *leg) for leg in pairwise(route))
    euclidean_km = 2 * np.hypot(38.5, 24.5) + 3
    eight_connected_km = 2 * (25 * np.sqrt(2) + 13) + 4
    assert euclidean_km <= score_route(grid, route)[1] < eight_connected_km - 1


def test_closed_barrier_gives_no_route(grid):
    grid.is_navigable[:, 50] = False
    assert find_direct_route(grid, START, END) is None


def test_optimized_route_covers_error_patch_within_budget(grid):
    grid.squared_error[:] = 0
    grid.squared_error[49:52, 48:53] = 1
    route = optimize_route(grid, np.array([START, END]), 100.0)
    removed_error, length_km = score_route(grid, route)
    np.testing.assert_array_equal(route[[0, -1]], [START, END])
    assert length_km <= 100
    assert removed_error == pytest.approx(15, rel=0.01)
