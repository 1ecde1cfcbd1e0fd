"""Shrinkage weights, against SciPy and analytic answers."""

import numpy as np
import pytest
from scipy import special, stats

from oceangrid.numerics.shrinkage import (
    compute_pseudo_huber_loss,
    compute_significance_weight,
    estimate_loss_scale,
)


def test_pseudo_huber_loss_matches_scipy():
    error = np.linspace(-50, 50, 41)
    expected = special.pseudo_huber(3.0, error) / 3.0**2
    np.testing.assert_allclose(compute_pseudo_huber_loss(error, 3.0), expected)


def test_loss_scale_is_two_sigma_and_stays_positive():
    normal_sample = stats.norm(0, 5).ppf(np.linspace(0.0005, 0.9995, 1000))
    assert estimate_loss_scale(normal_sample) == pytest.approx(10, rel=0.01)
    assert estimate_loss_scale(np.r_[np.zeros(9), 80]) == 2
    assert estimate_loss_scale(np.zeros(5)) > 0


@pytest.mark.parametrize(("t", "expected"), [(-3, 0), (1, 0), (1.6, 0.4), (2.5, 1), (9, 1)])
@pytest.mark.parametrize("group_size", [1, 25])
def test_significance_weight_follows_t_statistic_of_groups(t, expected, group_size):
    noise = np.random.default_rng(0).normal(size=12)
    group_means = noise - noise.mean() + t * stats.sem(noise)
    groups = np.repeat(3 * np.arange(12), group_size)
    actual = compute_significance_weight(np.repeat(group_means, group_size), groups)
    assert actual == pytest.approx(expected, abs=1e-9)


def test_significance_weight_is_zero_for_three_groups():
    assert compute_significance_weight(np.ones(300), np.arange(300) % 3) == 0
