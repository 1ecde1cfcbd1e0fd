"""The vector operations and the matrix product, against NumPy."""

import numba
import numpy as np
import pytest

from oceangrid.numerics import simd
from oceangrid.numerics.matrix_product import multiply_matrices
from oceangrid.numerics.simd import LANE_COUNT, load, store


@numba.njit
def apply_operations(values, key):
    first = load(values, (0, 1))
    second = load(values, (1, 1))
    results = np.empty((5, LANE_COUNT), np.float32)
    store(results, (0, 0), (2 - first * second) / simd.sqrt(simd.absolute(second) + 1))
    store(results, (1, 0), simd.maximum(first, second))
    store(results, (2, 0), simd.insert_sorted(first, key))
    store(results, (3, 0), simd.replace_value(second, simd.find_minimum(second), key))
    store(results, (4, 0), simd.compare_equal(first, values[0, 4]))
    return results


@pytest.mark.parametrize("key", [-9.0, 0.1, 9.0])
def test_operations_match_numpy(key):
    values = np.random.default_rng(0).normal(size=(2, LANE_COUNT + 1)).astype(np.float32)
    values[0].sort()
    first, second = values[:, 1:]
    expected = [
        (2 - first * second) / np.sqrt(abs(second) + 1),
        np.maximum(first, second),
        np.sort([*first, key])[:-1],
        np.where(second == second.min(), key, second),
        np.arange(LANE_COUNT) == 3,
    ]
    np.testing.assert_allclose(apply_operations(values, key), expected, rtol=1e-6)


def test_sign_bits_mark_negative_elements():
    values = np.arange(LANE_COUNT + 2, dtype=np.int32)
    values[[1, 2, 7, LANE_COUNT + 1]] = -1
    bits = numba.njit(lambda array: simd.load_sign_bits(array, (2,)))(values)
    assert bits == 2**0 + 2**5 + 2 ** (LANE_COUNT - 1)


@pytest.mark.parametrize("shape", [(1, 0, 20), (1, 3, 1), (4, 7, 16), (6, 5, 37)])
def test_product_matches_numpy_and_no_column_depends_on_others(shape):
    generator = np.random.default_rng(1)
    left = generator.normal(size=shape[:2]).astype(np.float32)
    right = generator.normal(size=shape[1:]).astype(np.float32)
    product = multiply_matrices(left, right)
    np.testing.assert_allclose(product, left @ right, atol=1e-5)
    np.testing.assert_array_equal(multiply_matrices(left, right[:, -1:]), product[:, -1:])
