"""Many small kriging systems, solved side by side, and the gradient of their results.

The last axis of every array is the system. `points` has the shape (channel, point, system), with
the target as the last point, and `parameters` has the shape (parameter, system). The covariance is

    C(i, j) = constant + source_variance [source_i = source_j] + noise_i [i = j]
              + sum over terms t of amplitude_ti amplitude_tj f(r_t)

    r_t² = xx_t dx² + xy_t dx dy + yy_t dy²,   f(r) = u⁴ (1 + r u),   u = 1 / (1 + r / 4)

`f` is a gamma mixture of Matérn 3/2 correlations over their scale, so it is positive definite. It
needs no exponential, so each system can take one lane of a SIMD vector.
"""

import numpy as np

from oceangrid.numerics import simd
from oceangrid.numerics.jit import Array, jit_fma_kernel
from oceangrid.numerics.simd import LANE_COUNT, load, store

# Channels of `points`. One amplitude per term follows FIRST_AMPLITUDE.
EAST, NORTH, SOURCE, NOISE, RESIDUAL, FIRST_AMPLITUDE = range(6)
# Rows of `parameters`. The coefficients xx, xy and yy of each term follow FIRST_METRIC.
CONSTANT, SOURCE_VARIANCE, FIRST_METRIC = range(3)

_BLOCK_ROW_COUNT = 3  # rows that are factorised together; their sums fill the registers
_DIAGONAL_LOADING = 4e-6  # relative; keeps the float32 factorisation positive definite


def compute_correlation(distances: Array) -> Array:
    """Evaluate ``f`` at distances in units of the range."""
    u = 1 / (1 + distances / 4)
    return u**4 * (1 + distances * u)


@jit_fma_kernel
def _load_lanes(source: Array, start: int, lanes: Array) -> None:
    """Copy the systems from `start` on into `lanes`, padding with the last system."""
    source_rows = source.reshape(-1, source.shape[-1])
    lane_rows = lanes.reshape(-1, LANE_COUNT)
    count = source.shape[-1] - start
    for row in range(len(lane_rows)):
        if count >= LANE_COUNT:
            store(lane_rows, (row, 0), load(source_rows, (row, start)))
        else:
            for lane in range(LANE_COUNT):
                lane_rows[row, lane] = source_rows[row, start + min(lane, count - 1)]


@jit_fma_kernel
def _store_lanes(lanes: Array, start: int, target: Array) -> None:
    """Copy `lanes` into the systems of `target` from `start` on."""
    target_rows = target.reshape(-1, target.shape[-1])
    lane_rows = lanes.reshape(-1, LANE_COUNT)
    count = target.shape[-1] - start
    for row in range(len(lane_rows)):
        if count >= LANE_COUNT:
            store(target_rows, (row, start), load(lane_rows, (row, 0)))
        else:
            for lane in range(count):
                target_rows[row, start + lane] = lane_rows[row, lane]


@jit_fma_kernel
def _assemble_covariance(points: Array, parameters: Array, matrix: Array) -> None:
    """Write the lower triangle of the covariance to `matrix`, and below it the residuals."""
    point_count = points.shape[1]
    constant = load(parameters, (CONSTANT, 0))
    source_variance = load(parameters, (SOURCE_VARIANCE, 0))
    for i in range(point_count):
        east = load(points, (EAST, i, 0))
        north = load(points, (NORTH, i, 0))
        source = load(points, (SOURCE, i, 0))
        for j in range(i + 1):
            is_shared = simd.compare_equal(source, load(points, (SOURCE, j, 0)))
            store(matrix, (i, j, 0), constant + source_variance * is_shared)
        variance = constant + source_variance
        for channel in range(FIRST_AMPLITUDE, len(points)):
            metric = FIRST_METRIC + 3 * (channel - FIRST_AMPLITUDE)
            xx = load(parameters, (metric, 0))
            xy = load(parameters, (metric + 1, 0))
            yy = load(parameters, (metric + 2, 0))
            amplitude = load(points, (channel, i, 0))
            variance += amplitude * amplitude
            for j in range(i):
                dx = east - load(points, (EAST, j, 0))
                dy = north - load(points, (NORTH, j, 0))
                r = simd.sqrt(simd.absolute(dx * (xx * dx + xy * dy) + yy * dy * dy))
                u = 1 / (1 + 0.25 * r)
                sill = amplitude * load(points, (channel, j, 0))
                covariance = sill * (u * u) * (u * u) * (1 + r * u)
                store(matrix, (i, j, 0), load(matrix, (i, j, 0)) + covariance)
        variance = variance * (1 + _DIAGONAL_LOADING) + load(points, (NOISE, i, 0))
        store(matrix, (i, i, 0), variance)
        store(matrix, (point_count, i, 0), load(points, (RESIDUAL, i, 0)))


@jit_fma_kernel
def _factorise(matrix: Array, reciprocals: Array) -> None:
    """Replace a covariance by its Cholesky factor L, and the residuals below it by L⁻¹ times them.

    Parameters
    ----------
    matrix : (row_count, point_count, LANE_COUNT) float32 array
        From `_assemble_covariance`, padded to whole blocks of rows. The diagonal and all that is
        above it are left undefined.
    reciprocals : (point_count, LANE_COUNT) float32 array
        Receives the reciprocal of the diagonal of L.
    """
    for i in range(0, len(matrix), _BLOCK_ROW_COUNT):
        for j in range(min(i + _BLOCK_ROW_COUNT, len(reciprocals))):
            first = load(matrix, (i, j, 0))
            second = load(matrix, (i + 1, j, 0))
            third = load(matrix, (i + 2, j, 0))
            for k in range(j):
                factor = load(matrix, (j, k, 0))
                first -= factor * load(matrix, (i, k, 0))
                second -= factor * load(matrix, (i + 1, k, 0))
                third -= factor * load(matrix, (i + 2, k, 0))
            if j >= i:
                pivot = first if j == i else second if j == i + 1 else third
                pivot = simd.maximum(pivot, _DIAGONAL_LOADING * load(matrix, (j, j, 0)))
                store(reciprocals, (j, 0), 1 / simd.sqrt(pivot))
            reciprocal = load(reciprocals, (j, 0))
            store(matrix, (i, j, 0), first * reciprocal)
            store(matrix, (i + 1, j, 0), second * reciprocal)
            store(matrix, (i + 2, j, 0), third * reciprocal)


@jit_fma_kernel
def _substitute_backward(matrix: Array, reciprocals: Array, moments: Array, vectors: Array) -> None:
    """Write the `moments` and solution `vectors` of one set of factorised lanes."""
    target = len(reciprocals) - 1
    estimate = simd.broadcast(0)
    for i in range(target):
        weight = load(matrix, (target, i, 0))
        residual = load(matrix, (target + 1, i, 0))
        estimate += weight * residual
        store(vectors, (0, i, 0), 0 - weight)
        store(vectors, (1, i, 0), residual)
    reciprocal = load(reciprocals, (target, 0))
    store(moments, (0, 0), estimate)
    store(moments, (1, 0), 1 / (reciprocal * reciprocal))
    store(vectors, (0, target, 0), simd.broadcast(1))
    store(vectors, (1, target, 0), simd.broadcast(0))
    for i in range(target - 1, -1, -1):
        weight = load(vectors, (0, i, 0)) * load(reciprocals, (i, 0))
        dual = load(vectors, (1, i, 0)) * load(reciprocals, (i, 0))
        store(vectors, (0, i, 0), weight)
        store(vectors, (1, i, 0), dual)
        for k in range(i):
            factor = load(matrix, (i, k, 0))
            store(vectors, (0, k, 0), load(vectors, (0, k, 0)) - factor * weight)
            store(vectors, (1, k, 0), load(vectors, (1, k, 0)) - factor * dual)


@jit_fma_kernel
def solve_kriging_systems(points: Array, parameters: Array) -> tuple[Array, Array]:
    """Compute the simple-kriging estimate and variance of each system's target.

    Parameters
    ----------
    points : (FIRST_AMPLITUDE + term_count, point_count, system_count) float32 array
        Positions, source labels, noise variances, residuals and amplitudes; C-contiguous.
    parameters : (FIRST_METRIC + 3 term_count, system_count) float32 array
        Variances, and metrics in the inverse square of the positions' unit; C-contiguous.

    Returns
    -------
    moments : (2, system_count) float32 array
        The estimate, in the residuals' unit, and its error variance, with the target's noise.
    solutions : (2, point_count, system_count) float32 array
        The negated kriging weights, with 1 for the target, and the dual weights
        ``C⁻¹ residual``, with 0 for the target.
    """
    channel_count, point_count, system_count = points.shape
    moments = np.empty((2, system_count), np.float32)
    solutions = np.empty((2, point_count, system_count), np.float32)
    lane_points = np.empty((channel_count, point_count, LANE_COUNT), np.float32)
    lane_parameters = np.empty((len(parameters), LANE_COUNT), np.float32)
    lane_moments = np.empty((2, LANE_COUNT), np.float32)
    lane_solutions = np.empty((2, point_count, LANE_COUNT), np.float32)
    row_count = (point_count // _BLOCK_ROW_COUNT + 1) * _BLOCK_ROW_COUNT
    matrix = np.zeros((row_count, point_count, LANE_COUNT), np.float32)
    reciprocals = np.empty((point_count, LANE_COUNT), np.float32)
    for start in range(0, system_count, LANE_COUNT):
        _load_lanes(points, start, lane_points)
        _load_lanes(parameters, start, lane_parameters)
        _assemble_covariance(lane_points, lane_parameters, matrix)
        _factorise(matrix, reciprocals)
        _substitute_backward(matrix, reciprocals, lane_moments, lane_solutions)
        _store_lanes(lane_solutions, start, solutions)
        _store_lanes(lane_moments, start, moments)
    return moments, solutions


@jit_fma_kernel
def _accumulate_gradients(
    points: Array, parameters: Array, vectors: Array, by_point: Array, by_parameter: Array
) -> None:
    """Add the gradient of ``vectors[0]ᵀ C vectors[1]``, without noise, for one set of lanes."""
    weights = np.empty((points.shape[1], LANE_COUNT), np.float32)
    by_constant = by_source_variance = simd.broadcast(0)
    for i in range(points.shape[1]):
        for j in range(i + 1):
            weight = load(vectors, (0, i, 0)) * load(vectors, (1, j, 0))
            if i != j:
                weight += load(vectors, (0, j, 0)) * load(vectors, (1, i, 0))
            store(weights, (j, 0), weight)
            by_constant += weight
            sources = load(points, (SOURCE, i, 0)), load(points, (SOURCE, j, 0))
            by_source_variance += weight * simd.compare_equal(sources[0], sources[1])
        for channel in range(FIRST_AMPLITUDE, len(points)):
            metric = FIRST_METRIC + 3 * (channel - FIRST_AMPLITUDE)
            xx = load(parameters, (metric, 0))
            xy = load(parameters, (metric + 1, 0))
            yy = load(parameters, (metric + 2, 0))
            amplitude = load(points, (channel, i, 0))
            by_amplitude = by_xx = by_xy = by_yy = simd.broadcast(0)
            for j in range(i + 1):
                dx = load(points, (EAST, i, 0)) - load(points, (EAST, j, 0))
                dy = load(points, (NORTH, i, 0)) - load(points, (NORTH, j, 0))
                r = simd.sqrt(simd.absolute(dx * (xx * dx + xy * dy) + yy * dy * dy))
                u = 1 / (1 + 0.25 * r)
                scaled = (u * u) * (u * u) * load(weights, (j, 0))
                other = load(points, (channel, j, 0))
                by_sill = scaled * (1 + r * u)
                by_amplitude += by_sill * other
                index = (channel, j, 0)
                store(by_point, index, load(by_point, index) + by_sill * amplitude)
                by_square = scaled * (u * u) * other
                by_xx += by_square * dx * dx
                by_xy += by_square * dx * dy
                by_yy += by_square * dy * dy
            store(by_point, (channel, i, 0), load(by_point, (channel, i, 0)) + by_amplitude)
            for row, total in ((metric, by_xx), (metric + 1, by_xy), (metric + 2, by_yy)):
                total *= -0.625 * amplitude
                store(by_parameter, (row, 0), load(by_parameter, (row, 0)) + total)
    store(by_parameter, (CONSTANT, 0), by_constant)
    store(by_parameter, (SOURCE_VARIANCE, 0), by_source_variance)


@jit_fma_kernel
def compute_kriging_gradients(
    points: Array, parameters: Array, solutions: Array, moment_gradient: Array
) -> tuple[Array, Array]:
    """Propagate a gradient backward through `solve_kriging_systems`.

    With ``v, a = solutions``, a change ``dC`` moves the estimate by ``vᵀ dC a`` and the variance
    by ``vᵀ dC v``, so no further solve is needed.

    Parameters
    ----------
    points, parameters : float32 array
        The arguments of `solve_kriging_systems`.
    solutions : (2, point_count, system_count) float32 array
        Its second result.
    moment_gradient : (2, system_count) float32 array
        Gradient of a loss with respect to the estimate and the variance.

    Returns
    -------
    point_gradient, parameter_gradient : float32 array
        Gradient of the loss, in the shapes of `points` and `parameters`. It is 0 for the
        positions and the source labels.
    """
    channel_count, point_count, system_count = points.shape
    point_gradient = np.empty_like(points)
    parameter_gradient = np.empty_like(parameters)
    lane_points = np.empty((channel_count, point_count, LANE_COUNT), np.float32)
    lane_parameters = np.empty((len(parameters), LANE_COUNT), np.float32)
    vectors = np.empty((2, point_count, LANE_COUNT), np.float32)
    upstream = np.empty((2, LANE_COUNT), np.float32)
    for start in range(0, system_count, LANE_COUNT):
        _load_lanes(points, start, lane_points)
        _load_lanes(parameters, start, lane_parameters)
        _load_lanes(solutions, start, vectors)
        _load_lanes(moment_gradient, start, upstream)
        by_point = np.zeros_like(lane_points)
        by_parameter = np.zeros_like(lane_parameters)
        for i in range(point_count):
            for n in range(LANE_COUNT):
                weight = vectors[0, i, n]
                vectors[1, i, n] = upstream[0, n] * vectors[1, i, n] + upstream[1, n] * weight
                by_point[NOISE, i, n] = weight * vectors[1, i, n]
                by_point[RESIDUAL, i, n] = -upstream[0, n] * weight
        by_point[RESIDUAL, point_count - 1] = 0
        _accumulate_gradients(lane_points, lane_parameters, vectors, by_point, by_parameter)
        _store_lanes(by_point, start, point_gradient)
        _store_lanes(by_parameter, start, parameter_gradient)
    return point_gradient, parameter_gradient
