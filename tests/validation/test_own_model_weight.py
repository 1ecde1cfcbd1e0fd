"""The weight of a job's own model."""

import numpy as np
import pytest

from oceangrid.validation.own_model_weight import fit_own_model_weights

GROUPS = np.repeat(np.arange(20), 50)


def simulate(slope, seed=0):
    """Return residuals and corrections that are both correlated within each group."""
    rng = np.random.default_rng(seed)
    corrections, noise = rng.normal(size=(2, 20))[:, GROUPS] + rng.normal(size=(2, len(GROUPS)))
    return slope * corrections + 0.5 * noise, corrections


@pytest.mark.parametrize(("slope", "low", "high"), [(1, 1, 1), (0.4, 0.3, 0.7), (-0.3, 0, 0)])
def test_weight_follows_the_slope(slope, low, high):
    assert low <= fit_own_model_weights(*simulate(slope), GROUPS).weight <= high


def test_useless_model_gets_little_weight():
    weights = [fit_own_model_weights(*simulate(0, seed), GROUPS).weight for seed in range(50)]
    assert np.median(weights) == 0
    assert np.mean(weights) < 0.05


def test_no_point_chooses_its_own_weight():
    residuals, corrections = simulate(0.4)
    before = fit_own_model_weights(residuals, corrections, GROUPS).cross_fitted
    is_changed = GROUPS == 3
    after = fit_own_model_weights(residuals + 3 * corrections * is_changed, corrections, GROUPS)
    np.testing.assert_array_equal(after.cross_fitted[is_changed], before[is_changed])
    assert (after.cross_fitted != before)[~is_changed].all()


def test_gain_in_one_group_is_no_evidence():
    residuals, corrections = simulate(0)
    corrections[GROUPS == 3] *= 50
    residuals[GROUPS == 3] = corrections[GROUPS == 3]
    assert fit_own_model_weights(residuals, corrections, GROUPS).weight < 0.25


@pytest.mark.parametrize("count", [0, 50])
def test_fewer_than_two_groups_give_no_weight(count):
    assert fit_own_model_weights(np.ones(count), np.ones(count), GROUPS[:count]).weight == 0
