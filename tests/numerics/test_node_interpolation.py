"""Interpolation from regular nodes, against polynomials and SciPy."""

import numpy as np
import pytest
import scipy

from oceangrid.numerics import node_interpolation


@pytest.mark.parametrize("first", [(0, 0), (1, 0), (0, 1)])
def test_double_resolution_reproduces_cubic(first):
    def evaluate_cubic(y, x):
        return 0.1 * y**3 - x * y + 0.05 * x**3

    coarse = evaluate_cubic(*(np.indices((12, 14)) - 2)).astype(np.float32)
    fine = np.empty((13, 17), np.float32)
    weights = node_interpolation.CUBIC_MIDPOINT_WEIGHTS
    node_interpolation.double_resolution(coarse, weights, first, fine)
    rows, columns = np.indices(fine.shape)
    expected = evaluate_cubic((rows + first[0]) / 2, (columns + first[1]) / 2)
    np.testing.assert_allclose(fine, expected, atol=1e-4)


def test_sample_channels_matches_scipy():
    generator = np.random.default_rng(0)
    channels = generator.normal(size=(3, 9, 9)).astype(np.float32)
    rows, columns = generator.uniform(0, 8, (2, 50))
    expected = [scipy.ndimage.map_coordinates(grid, [rows, columns], order=1) for grid in channels]
    actual = node_interpolation.sample_channels(channels, rows, columns)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
