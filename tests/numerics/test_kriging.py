"""Kriging from nearest neighbours."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from oceangrid.numerics.kriging import CovarianceModel, KrigingObservations

RNG = np.random.default_rng(0)


def make_covariance(*parameters):
    return CovarianceModel(**dict(zip(CovarianceModel.model_fields, parameters, strict=False)))


def make_observations(xyz, values, track=None):
    track = np.arange(len(values)) if track is None else track
    return KrigingObservations(
        xyz, values, track.astype("u4"), np.ones(len(values)), np.zeros(len(values))
    )


def test_kriging_matches_scikit_learn():
    xyz, values, targets = (
        RNG.uniform(0, 9, (14, 3)),
        RNG.normal(size=14),
        RNG.uniform(0, 9, (40, 3)),
    )
    kernel = 0.6 * Matern(2 * np.sqrt(3), nu=1.5) + 0.4 * Matern(7, nu=0.5)
    peer = GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None).fit(xyz, values)
    actual = make_observations(xyz, values).predict(
        targets, np.zeros(40), make_covariance(2, 7, 0.6, 0.1, 0, 60)
    )
    np.testing.assert_allclose(actual, peer.predict(targets), atol=2e-3)


def test_kriging_is_continuous_where_neighbours_change():
    xyz = np.c_[RNG.uniform(0, 40, (300, 2)), np.zeros(300)]
    line = np.c_[np.linspace(0, 80, 40_001), np.full(40_001, 20), np.zeros(40_001)]
    covariance = make_covariance(3, 40, 0.5, 0.02, 0, 30)
    values = make_observations(xyz, RNG.normal(size=300)).predict(
        line, np.zeros(len(line)), covariance
    )
    assert abs(np.diff(values)).max() < 0.006 < values.std()
    assert values[-1] == 0


def test_shared_track_error_is_not_taken_for_signal():
    along = np.arange(-8.0, 9)
    xyz = np.r_[np.c_[along, 0 * along, 0 * along], [[0, 0.5, 0], [0, -0.5, 0], [1, 1, 0]]]
    points = make_observations(xyz, np.r_[np.full(17, 10.0), 0, 0, 0], np.r_[np.zeros(17), 1, 2, 3])
    alone, shared = (
        points.predict(
            np.array([[3.0, 0, 0]]), np.zeros(1), make_covariance(9, 30, 0.5, 0.05, own, 30)
        )[0]
        for own in (0, 3)
    )
    assert shared < 4 < 8 < alone
