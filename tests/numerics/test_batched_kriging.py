"""The batched solver against dense SciPy solves, and its gradient against finite differences."""

import numpy as np
import pytest
import scipy

from oceangrid.numerics import batched_kriging
from oceangrid.numerics.batched_kriging import compute_kriging_gradients, solve_kriging_systems


def make_systems(point_count, system_count):
    generator = np.random.default_rng(0)
    points = generator.uniform(0.3, 1.2, (7, point_count, system_count))
    points[:2] = generator.normal(0, 4, (2, point_count, system_count))
    points[batched_kriging.SOURCE] = generator.integers(0, 3, (point_count, system_count))
    points[batched_kriging.NOISE] *= 0.1
    points[batched_kriging.RESIDUAL] = generator.normal(size=(point_count, system_count))
    typical = np.array([0.5, 0.2, 0.6, 0.3, 0.2, 0.02, -0.01, 0.03])
    parameters = typical[:, None] * generator.uniform(0.8, 1.2, (8, system_count))
    return points.astype(np.float32), parameters.astype(np.float32)


def solve_densely(points, parameters):
    east, north, source, noise, residual, *amplitudes = points.astype(float)
    dx = east[:, None] - east
    dy = north[:, None] - north
    covariance = parameters[0] + parameters[1] * (source[:, None] == source) + np.diag(noise)
    for amplitude, (xx, xy, yy) in zip(amplitudes, parameters[2:].reshape(-1, 3), strict=True):
        r = np.sqrt(xx * dx**2 + xy * dx * dy + yy * dy**2)
        covariance += np.outer(amplitude, amplitude) * ((1 + r / 4) ** -4 + r * (1 + r / 4) ** -5)
    weights = scipy.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1], assume_a="pos")
    return np.array([weights @ residual[:-1], covariance[-1, -1] - weights @ covariance[:-1, -1]])


@pytest.mark.parametrize(("point_count", "system_count"), [(2, 1), (12, 70), (41, 5)])
def test_moments_match_dense_solve(point_count, system_count):
    points, parameters = make_systems(point_count, system_count)
    actual, _ = solve_kriging_systems(points, parameters)
    expected = [solve_densely(points[..., n], parameters[:, n]) for n in range(system_count)]
    np.testing.assert_allclose(actual.T, expected, atol=1e-3)


def test_result_does_not_depend_on_other_systems():
    points, parameters = make_systems(12, 70)
    together, _ = solve_kriging_systems(points, parameters)
    alone, _ = solve_kriging_systems(points[..., 66:67].copy(), parameters[:, 66:67].copy())
    np.testing.assert_array_equal(alone[:, 0], together[:, 66])


def test_gradient_matches_finite_differences():
    points, parameters = make_systems(7, 1)
    upstream = np.array([[0.7], [-1.3]], np.float32)
    _, solutions = solve_kriging_systems(points, parameters)
    by_point, by_parameter = compute_kriging_gradients(points, parameters, solutions, upstream)
    fixed = points[: batched_kriging.NOISE, :, 0]

    def compute_loss(vector):
        free = vector[8:].reshape(-1, 7)
        return upstream[:, 0] @ solve_densely(np.vstack([fixed, free]), vector[:8])

    vector = np.append(parameters, points[batched_kriging.NOISE :]).astype(float)
    expected = scipy.optimize.approx_fprime(vector, compute_loss, 1e-7)
    actual = np.append(by_parameter, by_point[batched_kriging.NOISE :])
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-4)


def test_correlation_is_gamma_mixture_of_matern():
    distances = np.array([0.0, 0.5, 2.0, 9.0])
    scales = scipy.stats.gamma(4, scale=1 / 4)
    expected = [scales.expect(lambda s, r=r: (1 + s * r) * np.exp(-s * r)) for r in distances]
    np.testing.assert_allclose(batched_kriging.compute_correlation(distances), expected, rtol=1e-6)
