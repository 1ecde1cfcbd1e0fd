"""Feature scalers, against scikit-learn."""

import numpy as np
import pytest
from sklearn import preprocessing

from oceangrid.numerics.scaling import fit_robust_scaling, fit_standard_scaling


@pytest.fixture
def rows():
    """Three skewed columns of different magnitudes, and a constant one."""
    skewed = np.random.default_rng(0).lognormal(size=(500, 3))
    return np.c_[skewed * [1, 50, 3000], np.full(500, 7.0)]


def test_standard_scaling_of_batches_matches_scikit_learn(rows):
    expected = preprocessing.StandardScaler().fit(rows)
    actual = fit_standard_scaling(np.array_split(rows, 7))
    np.testing.assert_allclose(actual, [expected.mean_, expected.scale_], rtol=1e-6)


@pytest.mark.parametrize("nan_count", [0, 100])
def test_robust_scaling_matches_scikit_learn(rows, nan_count):
    rows[:nan_count, 1] = np.nan
    expected = preprocessing.RobustScaler().fit(rows)
    actual = fit_robust_scaling(rows)
    np.testing.assert_allclose(actual, [expected.center_, expected.scale_], rtol=1e-6)
