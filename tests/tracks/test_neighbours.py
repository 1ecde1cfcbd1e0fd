"""Nearest neighbours within a swath."""

import numpy as np
from scipy.spatial.distance import cdist

from oceangrid.tracks.neighbours import find_neighbours


def test_find_neighbours_matches_exhaustive_search():
    xyz = np.random.default_rng(0).random((300, 3))
    distance_km, neighbours = find_neighbours(xyz, np.arange(300), 4)
    expected = cdist(xyz, xyz)
    np.testing.assert_array_equal(neighbours, expected.argsort(1)[:, 1:5])
    np.testing.assert_allclose(distance_km, np.sort(expected)[:, 1:5])


def test_find_neighbours_searches_few_of_many_coincident_points():
    queries = np.arange(100_000)
    distance_km, neighbours = find_neighbours(np.ones((len(queries), 3)), queries, 8)
    assert neighbours.max() == 8
    assert (neighbours != queries[:, None]).all()
    assert not distance_km.any()
