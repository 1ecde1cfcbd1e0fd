"""Random fields for training pairs: abyssal hills, their gravity, and ships' transits."""

import math

import numpy as np
import scipy
from numpy.random import Generator

from oceangrid.methods.pretrained.blocks import BLOCK_SIDE
from oceangrid.methods.pretrained.lattice import FINEST_SPACING, LINE_COVERAGE
from oceangrid.numerics.jit import Array
from oceangrid.numerics.potential_fields import SLAB_MGAL
from oceangrid.numerics.sphere import KM_PER_DEGREE

_SHAPE = (BLOCK_SIDE, BLOCK_SIDE)
_NORTH_WAVENUMBERS = 2 * np.pi * np.fft.fftfreq(BLOCK_SIDE).astype(np.float32)[:, None]
_EAST_WAVENUMBERS = 2 * np.pi * np.fft.rfftfreq(BLOCK_SIDE).astype(np.float32)
_WAVENUMBERS = np.hypot(_NORTH_WAVENUMBERS, _EAST_WAVENUMBERS)  # radians per cell
_CELL_M = 1000 * FINEST_SPACING * KM_PER_DEGREE
_GLOBAL_MODEL_SIGMA = 1.6  # cells; about the resolution of a harmonic model of degree 2190


def draw_log_uniform(generator: Generator, low: float, high: float) -> float:
    """Draw a value whose logarithm is uniform."""
    return math.exp(generator.uniform(math.log(low), math.log(high)))


def _filter_field(values: Array, response: Array) -> Array:
    return scipy.fft.irfft2(scipy.fft.rfft2(values) * response, _SHAPE).astype(np.float32)


def _compute_gaussian_response(sigma: float) -> Array:
    return np.exp(-np.minimum(0.5 * (sigma * _WAVENUMBERS) ** 2, 30))


def _filter_noise(generator: Generator, response: Array) -> Array:
    field = _filter_field(generator.standard_normal(_SHAPE, np.float32), response)
    return (field - field.mean()) / field.std()


def simulate_smooth_noise(generator: Generator, sigma: float) -> Array:
    """Simulate white noise blurred over `sigma` cells, with unit variance."""
    return _filter_noise(generator, _compute_gaussian_response(sigma))


def simulate_hills(generator: Generator) -> Array:
    """Simulate two provinces of lineated von Kármán relief, with unit variance."""
    provinces = []
    for _ in range(2):
        azimuth = generator.uniform(0, math.pi)
        across = math.cos(azimuth) * _EAST_WAVENUMBERS + math.sin(azimuth) * _NORTH_WAVENUMBERS
        along = math.cos(azimuth) * _NORTH_WAVENUMBERS - math.sin(azimuth) * _EAST_WAVENUMBERS
        width = draw_log_uniform(generator, 0.4, 2.0)  # cells
        length = width * draw_log_uniform(generator, 1, 8)
        exponent = (generator.uniform(0.6, 1.0) + 1) / 2
        response = (1 + (width * across) ** 2 + (length * along) ** 2) ** -exponent
        provinces.append(_filter_noise(generator, response))
    angle = np.clip(2 * simulate_smooth_noise(generator, 40) + 0.5, 0, 1) * (math.pi / 2)
    return np.cos(angle) * provinces[0] + np.sin(angle) * provinces[1]


def simulate_gravity(generator: Generator, relief: Array, depth: float, is_fine: bool) -> Array:
    """Simulate altimetric gravity, in mGal, of `relief` at a mean `depth`, both in m.

    If `is_fine`, it is only the noisy part that a global harmonic model lacks; else only the rest.
    """
    coarse = _compute_gaussian_response(_GLOBAL_MODEL_SIGMA)
    admittance = SLAB_MGAL * generator.uniform(700, 1700) * np.exp(-_WAVENUMBERS * depth / _CELL_M)
    if not is_fine:
        return _filter_field(relief, admittance * coarse)
    band = _compute_gaussian_response(generator.uniform(0.5, 1.1)) * (1 - coarse)
    noise = generator.uniform(0.5, 2.0) * _filter_noise(generator, band)
    return _filter_field(relief, admittance * band) + noise


def simulate_transits(generator: Generator, line_count: int) -> Array:
    """Simulate the coverage of straight swaths and single-beam lines."""
    indices = np.arange(BLOCK_SIDE, dtype=np.float32)
    coverage = np.zeros(_SHAPE, np.float32)
    for _ in range(line_count):
        row, column = generator.uniform(0, BLOCK_SIDE, 2).tolist()
        azimuth = generator.uniform(0, math.pi)
        north = math.cos(azimuth) * (indices[:, None] - row)
        distance = abs(north + math.sin(azimuth) * (indices - column))
        if generator.random() < 0.6:
            half_width = draw_log_uniform(generator, 0.15, 2.5)
            transit = np.minimum(half_width + 0.5 - distance, min(2 * half_width, 1))
        else:
            peak = LINE_COVERAGE * draw_log_uniform(generator, 0.15, 1)
            transit = peak * np.minimum(1.6 - 2 * distance, 1)
        np.maximum(coverage, transit, out=coverage)
    return coverage
