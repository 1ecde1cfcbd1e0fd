"""Nearest neighbours within a swath."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from oceangrid.numerics.sphere import to_cartesian
from oceangrid.tracks.neighbours import CellIndex


def test_find_neighbours_matches_exhaustive_search():
    xyz = np.random.default_rng(0).random((300, 3))
    distance_km, neighbours = CellIndex.from_points(xyz, 1.7).find_neighbours(np.arange(300), 4)
    expected = cdist(xyz, xyz)
    np.testing.assert_array_equal(neighbours, expected.argsort(1)[:, 1:5])
    np.testing.assert_allclose(distance_km, np.sort(expected)[:, 1:5])


def test_find_neighbours_searches_few_of_many_coincident_points():
    queries = np.arange(100_000)
    cells = CellIndex.from_points(np.ones((len(queries), 3)), 0)
    distance_km, neighbours = cells.find_neighbours(queries, 8)
    assert neighbours.max() == 8
    assert (neighbours != queries[:, None]).all()
    assert not distance_km.any()


def test_search_among_nearby_cells_matches_a_tree_of_all_points():
    xyz = to_cartesian(*np.random.default_rng(0).uniform(40, 41, (2, 100_000)))
    queries = np.arange(0, len(xyz), 997)
    neighbours = CellIndex.from_points(xyz, 140).find_neighbours(queries, 8)[1]
    np.testing.assert_array_equal(neighbours, KDTree(xyz).query(xyz[queries], 9)[1][:, 1:])
