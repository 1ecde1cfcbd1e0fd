"""The 3σ rules of the two papers."""

import numpy as np

from oceangrid.tracks.sigma_clipping import find_absolute_outliers, find_signed_outliers


def test_signed_and_absolute_rules_differ_for_biased_differences():
    difference = np.r_[50 + np.tile([-1.0, 1], 500), -50, 200]
    assert list(np.flatnonzero(find_signed_outliers(difference))) == [1000, 1001]
    assert list(np.flatnonzero(find_absolute_outliers(difference))) == [1001]
