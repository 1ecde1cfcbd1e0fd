"""Scores, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from oceangrid.tasks import BATHYMETRY, GRAVITY
from oceangrid.validation.metrics import compute_scores


def test_compute_scores_matches_scikit_learn():
    rng = np.random.default_rng(0)
    measured = rng.uniform(-5000, -100, 400)
    predicted = measured + rng.normal(3, 6, 400)
    actual = compute_scores(predicted, measured, BATHYMETRY)
    assert actual["rmse"] == pytest.approx(metrics.root_mean_squared_error(measured, predicted))
    assert actual["mae"] == pytest.approx(metrics.mean_absolute_error(measured, predicted))
    assert actual["r2"] == pytest.approx(metrics.r2_score(measured, predicted))
    mape = metrics.mean_absolute_percentage_error(measured, predicted)
    assert actual["mape"] == pytest.approx(100 * mape)
    assert actual["std"] == pytest.approx(pd.Series(predicted - measured).std())


def test_gravity_scores_include_threshold_percentages():
    actual = compute_scores(np.array([-10.0, -6, 0, 7]), np.zeros(4), GRAVITY)
    assert (actual["bias"], actual["within_6"], actual["beyond_9"]) == (-2.25, 50, 25)
