"""Interpolation taps, against analytic answers."""

import numpy as np

from oceangrid.grid import interpolation


def test_cubic_taps_at_midpoint_have_keys_weights():
    taps = interpolation.build_interpolation_taps(np.array([10.5]), "cubic")
    assert taps.span == (8, 14)
    np.testing.assert_allclose(taps.weights[0], np.array([1, -9, 56, 56, -9, 1]) / 96, rtol=1e-6)


def test_averaging_taps_weight_cells_by_overlap():
    taps = interpolation.build_averaging_taps(np.array([3.25]), 2.5)
    assert taps.span == (2, 5)
    np.testing.assert_allclose(taps.weights[0], [0.2, 0.4, 0.4])


def test_apply_taps_over_gaps_requires_one_third_of_weight():
    rows = interpolation.build_interpolation_taps(np.array([0.0]), "linear")
    columns = interpolation.build_interpolation_taps(np.array([0.0, 0.6, 0.7]), "linear")
    source = np.array([[5, np.nan]], "f4")
    np.testing.assert_array_equal(
        interpolation.apply_taps(source, rows, columns), [[5, np.nan, np.nan]]
    )
    np.testing.assert_allclose(
        interpolation.apply_taps_over_gaps(source, rows, columns), [[5, 5, np.nan]]
    )


def test_mark_taps_clips_to_array():
    actual = np.zeros((8, 8), bool)
    interpolation.mark_taps(np.array([4.5, -0.5, -7]), np.array([2.5, 7.2, 3]), 2, actual)
    expected = np.zeros((8, 8), bool)
    expected[3:7, 1:5] = True
    expected[:2, 6:] = True
    np.testing.assert_array_equal(actual, expected)
