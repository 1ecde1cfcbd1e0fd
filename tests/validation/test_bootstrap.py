"""Cluster bootstrap intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from oceangrid.validation.bootstrap import compute_bootstrap_intervals


def test_intervals_match_scipy_bootstrap_of_groups():
    group_errors = np.random.default_rng(0).normal(0, 10, 60)
    groups = np.repeat(np.arange(60), 20)
    withheld = pd.DataFrame({"value": 0.0, "grid:a": group_errors[groups]})
    withheld["grid:b"] = withheld["grid:a"] / 2
    actual = compute_bootstrap_intervals(withheld, groups)
    expected = stats.bootstrap([abs(group_errors)], np.mean, method="percentile", rng=0)
    interval = actual.loc["a", ["mae_low", "mae_high"]].tolist()
    assert interval == pytest.approx(list(expected.confidence_interval), rel=0.03)
    assert actual.change_high["b"] == pytest.approx(-actual.rmse_low["a"] / 2)
