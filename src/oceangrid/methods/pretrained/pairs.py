"""Training pairs: a reference with the depths that it lacks, real or remade from a block.

The real pairs are few, deep, and all from one compilation. The remade ones show the network other
track geometry, other compilers, better and worse references, finer gravity, and shelves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.random import Generator

from oceangrid.methods.pretrained.blocks import BLOCK_SIDE, FULL_COVERAGE, Block
from oceangrid.methods.pretrained.features import BAND_SIGMAS, average_cells, blur_cells
from oceangrid.methods.pretrained.simulation import (
    draw_log_uniform,
    simulate_gravity,
    simulate_hills,
    simulate_smooth_noise,
    simulate_transits,
)
from oceangrid.numerics.jit import Array
from oceangrid.numerics.tension_spline import interpolate_in_tension

_RESTORE_RADIUS = 3.6  # cells; SRTM15+ sets the residual to 0 beyond 10 km from any sounding
_SYNTHETIC_WEIGHT = 0.3  # of a synthetic depth, against a measured one
_SHELF_ERROR_FRACTIONS = (0.04, 0.2)  # assumed standard error of a shelf's gaps, over the depth
_MIN_FIXED_COVERAGE = 0.03  # of a cell that a simulated compiler fits


@dataclass(frozen=True, eq=False)
class TrainingPair:
    """The inputs of a job and its answer, as float32 arrays of a block's shape.

    Attributes
    ----------
    reference, truth : array
        Elevations in m. `truth` is NaN where it is unknown.
    compiled_coverage, survey_coverage : array
        The fraction of each cell with soundings that the reference has, and that the job brings.
    soundings : array
        The mean elevation of those soundings, in m.
    gravity : array
        The free-air anomaly in mGal; NaN if there is none.
    weights : array
        The weight of each cell's `truth` in the loss.
    has_tid : bool
        Whether the job is given `compiled_coverage`.
    """

    reference: Array
    truth: Array
    compiled_coverage: Array
    survey_coverage: Array
    soundings: Array
    gravity: Array
    weights: Array
    has_tid: bool = True


type PairBuilder = Callable[[Block, Generator], TrainingPair]


def _smooth_field(values: Array, sigma: float) -> Array:
    """Blur the cells that are not NaN."""
    is_valid = ~np.isnan(values)
    return np.where(is_valid, average_cells(np.nan_to_num(values), is_valid, sigma, 1e-20), np.nan)


def _compute_local_detail(values: Array, weights: Array, sigma: float) -> Array:
    """Return the RMS, over `sigma` cells, of the high-passed `values` under `weights`."""
    detail = np.nan_to_num(values - _smooth_field(values, 1.5))
    return np.sqrt(average_cells(detail * detail, weights, sigma, 1e-3))


def _restore_soundings(base: Array, soundings: Array, mask: Array, generator: Generator) -> Array:
    """Fit `base` to the `soundings` in `mask` by remove-restore."""
    radius = _RESTORE_RADIUS * draw_log_uniform(generator, 0.8, 1.6)
    is_known = mask | (scipy.ndimage.distance_transform_edt(~mask) > radius)
    residuals = np.nan_to_num(soundings - base) * mask
    return base + interpolate_in_tension(residuals, is_known, draw_log_uniform(generator, 0.3, 20))


def _estimate_seafloor(block: Block, generator: Generator) -> Array:
    """Return the compilation, fitted to the later depths too."""
    is_later = np.isfinite(block.later)
    soundings = np.where(is_later, block.later, block.compilation)
    mask = is_later | (block.coverage > 0)
    return _restore_soundings(block.compilation, soundings, mask, generator)


def _improve_reference(pair: TrainingPair, seafloor: Array, generator: Generator) -> TrainingPair:
    """Remove part of the error in the gaps, as information that the job lacks would."""
    errors = _smooth_field(seafloor - pair.reference, draw_log_uniform(generator, 0.35, 1.5))
    removed = generator.uniform(0.1, 0.7) * errors * (1 - pair.compiled_coverage)
    return replace(pair, reference=pair.reference + removed)


def build_compilation_pair(block: Block, generator: Generator) -> TrainingPair:
    """Pair the real compilation and its TID grid with the later depths."""
    return TrainingPair(
        reference=block.compilation,
        truth=np.where(block.coverage >= FULL_COVERAGE, block.compilation, block.later),
        compiled_coverage=block.coverage,
        survey_coverage=np.zeros_like(block.coverage),
        soundings=block.compilation,
        gravity=block.gravity,
        weights=np.ones_like(block.coverage),
    )


def build_update_pair(block: Block, generator: Generator) -> TrainingPair:
    """Pair the real base, and the compilation's soundings as a survey, with the later depths."""
    pair = build_compilation_pair(block, generator)
    if np.isnan(block.base).all():
        return pair
    return replace(
        pair,
        reference=block.base,
        compiled_coverage=pair.survey_coverage,
        survey_coverage=block.coverage,
        has_tid=False,
    )


def build_reshuffled_pair(block: Block, generator: Generator) -> TrainingPair:
    """Reassign the soundings that the base lacks: to the reference, to a survey, or to neither."""
    base = np.where(np.isnan(block.base), block.compilation, block.base)
    is_later = np.isfinite(block.later)
    is_sounded = block.coverage > 0
    # A base that contains a swath has its fine relief too.
    changed, detail = (
        _compute_local_detail(values, is_sounded, 2.5)
        for values in (block.compilation - base, block.compilation)
    )
    is_new = is_later | (is_sounded & (changed > 0.6 * detail))
    coverage = np.where(is_later, np.float32(1), block.coverage)
    soundings = np.where(is_later, block.later, block.compilation)

    noise = simulate_smooth_noise(generator, draw_log_uniform(generator, 5, 25))
    is_hidden = is_new & (noise > generator.uniform(-1.0, 0.3))
    is_surveyed = is_new & ~is_hidden & (generator.random() < 0.4)
    is_compiled = (coverage > 0) & ~is_hidden & ~is_surveyed
    pair = replace(
        build_compilation_pair(block, generator),
        reference=_restore_soundings(base, soundings, is_compiled, generator),
        truth=np.where(coverage >= FULL_COVERAGE, soundings, np.nan),
        compiled_coverage=coverage * is_compiled,
        survey_coverage=coverage * is_surveyed,
        soundings=soundings,
    )
    if generator.random() < 0.15:
        return _improve_reference(pair, _estimate_seafloor(block, generator), generator)
    if generator.random() < 0.25:  # a coarse reference, which has lost its soundings' detail
        return replace(
            pair,
            reference=_smooth_field(pair.reference, draw_log_uniform(generator, 0.6, 3.0)),
            compiled_coverage=0 * coverage,
            survey_coverage=coverage * ~is_hidden * (noise < generator.uniform(-2.5, 2)),
            has_tid=False,
        )
    return pair


def _synthesise_seafloor(
    block: Block, is_known: Array, generator: Generator
) -> tuple[Array, Array]:
    """Return a block's seafloor with synthetic hills where it is not known, and its gravity."""
    seafloor = _estimate_seafloor(block, generator)
    weights = is_known + np.float32(0.02) * ~np.isnan(seafloor)
    hills = simulate_hills(generator) * _compute_local_detail(seafloor, weights, 12)
    hills *= np.clip(1 - 2 * blur_cells(is_known, 1.0), 0, 1) * ~is_known
    hills *= np.clip(np.nan_to_num(seafloor) / -1000, 0, 1) * draw_log_uniform(generator, 0.5, 1.8)
    seafloor = seafloor + hills
    depth = max(-float(np.nanmedian(seafloor)), 0)
    gravity = block.gravity + simulate_gravity(generator, hills, depth, is_fine=False)
    if generator.random() < 0.6:
        submerged = np.minimum(seafloor, 0)
        relief = np.nan_to_num(submerged - _smooth_field(submerged, 5))
        gravity += simulate_gravity(generator, relief, depth, is_fine=True)
    return seafloor, gravity


def build_recompiled_pair(block: Block, generator: Generator) -> TrainingPair:
    """Fill the gaps with synthetic hills, and compile that seafloor from gravity and transits."""
    is_known = np.isfinite(block.later) | (block.coverage >= FULL_COVERAGE)
    truth, gravity = _synthesise_seafloor(block, is_known, generator)
    is_valid = ~np.isnan(truth)
    line_count = round(draw_log_uniform(generator, 25, 130))
    survey_count = round(line_count * generator.uniform(0.1, 0.7)) * (generator.random() < 0.35)
    compiled = simulate_transits(generator, line_count - survey_count) * is_valid
    surveyed = simulate_transits(generator, survey_count) * is_valid
    # The soundings in a part of a cell miss its mean by some of the finest relief.
    noise = generator.standard_normal(truth.shape, np.float32)
    noise *= 0.4 * _compute_local_detail(truth, is_valid, 3)
    soundings = truth + noise * (1 - np.maximum(compiled, surveyed))

    anomaly, relief = (np.nan_to_num(field - _smooth_field(field, 7)) for field in (gravity, truth))
    slope = max(float((anomaly * relief).sum() / ((anomaly**2).sum() + 1)), 0)
    if generator.random() < 0.5:  # as the gravity-geologic method does; else band-passed
        anomaly = np.nan_to_num(gravity)
    slab = slope * generator.uniform(0.4, 1.2) * (generator.random() < 0.9) * anomaly
    tension = draw_log_uniform(generator, 0.05, 30)
    is_fixed = (compiled > _MIN_FIXED_COVERAGE) | (truth >= 0)
    reference = slab + interpolate_in_tension(soundings - slab, is_fixed, tension)
    pair = TrainingPair(
        reference=np.where(is_valid, reference, np.nan),
        truth=truth,
        compiled_coverage=compiled,
        survey_coverage=surveyed,
        soundings=soundings,
        gravity=gravity,
        weights=np.where(is_known, np.float32(1), np.float32(_SYNTHETIC_WEIGHT)),
    )
    return _improve_reference(pair, truth, generator) if generator.random() < 0.25 else pair


def build_shelf_pair(block: Block, generator: Generator) -> TrainingPair:
    """Scale a block to a shelf whose reference has an error that nothing predicts."""
    base = block.compilation
    gravity = block.gravity
    if np.nanquantile(base, 0.95) < -200 or generator.random() < 0.3:
        base = base - np.nanquantile(base, generator.uniform(0.75, 1))
        base *= draw_log_uniform(generator, 0.3, 300) / max(-float(np.nanmedian(base)), 50)
        base -= draw_log_uniform(generator, 3, 200) * (generator.random() < 0.7)
        gravity = gravity[::-1]
    depth = np.maximum(-np.nan_to_num(base), 0)
    fraction = draw_log_uniform(generator, *_SHELF_ERROR_FRACTIONS)
    roughness = _compute_local_detail(np.minimum(base, 0), ~np.isnan(base), 3)
    deviation = np.hypot(fraction * (depth + 5) / (1 + depth / 300), np.fmin(roughness, depth / 3))
    error = 0.7 * simulate_hills(generator) + 0.7 * simulate_smooth_noise(generator, 2.5)
    truth = base + deviation * error * (depth > 0)
    compiled, surveyed = (
        simulate_transits(generator, int(generator.integers(40)) * (generator.random() < chance))
        * (depth > 0)
        for chance in (0.8, 0.4)
    )
    return TrainingPair(
        reference=_restore_soundings(base, truth, compiled > _MIN_FIXED_COVERAGE, generator),
        truth=truth,
        compiled_coverage=compiled,
        survey_coverage=surveyed,
        soundings=truth,
        gravity=gravity,
        weights=np.float32(_SYNTHETIC_WEIGHT) * (depth < 500),
    )


def vary_pair(pair: TrainingPair, generator: Generator) -> TrainingPair:
    """Change the relief's amplitude, and at random the gravity, the TID grid and the datum."""
    gain = draw_log_uniform(generator, 0.85, 1.18)
    gravity = pair.gravity * gain * draw_log_uniform(generator, 0.9, 1.1)
    if (choice := generator.random()) < 0.12:
        gravity = np.full_like(gravity, np.nan)
    elif choice < 0.24:
        gravity = _smooth_field(gravity, generator.uniform(0.5, 1.5))
    elif choice < 0.36:  # finer gravity that the reference has used already
        submerged = np.minimum(pair.reference, 0)
        relief = np.nan_to_num(submerged - _smooth_field(submerged, 5))
        relief *= gain * (1 - pair.compiled_coverage)
        depth = -float(np.nanmedian(submerged))
        gravity = gravity + simulate_gravity(generator, relief, depth, is_fine=True)
    reference = pair.reference
    if pair.survey_coverage.any() and generator.random() < 0.12:
        bias = generator.normal() + 0.3 * simulate_smooth_noise(generator, BLOCK_SIDE / 8)
        reference = reference * (1 + draw_log_uniform(generator, 0.005, 0.05) * bias)
        pair = replace(pair, compiled_coverage=0 * pair.compiled_coverage, has_tid=False)
    if generator.random() < 0.5:  # on a coarse output, any sounding covers its whole cell
        pair = replace(pair, survey_coverage=np.ceil(pair.survey_coverage))
    return replace(
        pair,
        reference=gain * reference,
        truth=gain * pair.truth,
        soundings=gain * pair.soundings,
        gravity=gravity,
        has_tid=pair.has_tid and generator.random() > 0.12,
    )


def compute_finest_band(truth: Array) -> Array:
    """Return the finest band of `truth`; NaN where a neighbouring cell is unknown."""
    is_enclosed = blur_cells(np.isfinite(truth), BAND_SIGMAS[0]) > 0.97
    return np.where(is_enclosed, truth - _smooth_field(truth, BAND_SIGMAS[0]), np.nan)
