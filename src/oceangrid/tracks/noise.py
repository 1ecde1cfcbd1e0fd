"""Estimation of the standard error of each track's measurements."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from oceangrid.numerics.jit import Array
from oceangrid.tasks import BATHYMETRY, GRAVITY, Task
from oceangrid.tracks.crossovers import Crossovers
from oceangrid.tracks.geometry import TrackGeometry, index_tracks
from oceangrid.tracks.neighbours import compute_surface_weights

PRIOR_STD_METRES = 0.5
PRIOR_STD_DEPTH_FRACTION = 0.004
PRIOR_STD_MGAL = 2.0
_MAD_TO_STD = 1.4826
_MIN_NOISE_FRACTION = 0.02  # of the prior
_MIN_SURFACE_NOISE_FRACTION = 0.05  # of the prior
# Jitter does not show the correlated errors of a line without crossovers.
_MIN_UNCROSSED_FRACTION = {BATHYMETRY: 0.5, GRAVITY: 1.0}  # of the prior
_MAX_ROUGH_SWATH_FRACTION = 0.25  # of the prior, where relief masks the noise
_MAX_NOISE_DEPTH_FRACTION = 0.1
_PRIOR_PAIR_COUNT = 4  # weight, in crossing tracks, of the typical variance against a track's own
_MAX_JITTER_STEP_KM = 1.05  # over longer steps, differences are mostly signal
_INNER_NEIGHBOUR_COUNT = 8
_OUTER_NEIGHBOUR_COUNT = 24
_PLANE_PROBE_RANGE = (100, 500)
_POINTS_PER_PLANE_PROBE = 50
_MAX_PLANE_RESIDUAL_RATIO = 8.0  # to the 80th percentile; a larger residual is that of a spike
# White noise is the same about planes of both radii. Real relief grows about as the radius does,
# and the curvature of an interpolated surface as its square.
_MIN_ROUGH_GROWTH = 1.4
_MIN_INTERPOLATED_GROWTH = 2.5


class SurfaceStatistics(NamedTuple):
    """The sampling and the scatter of a swath or cloud. Each is NaN if it cannot be measured.

    Attributes
    ----------
    spacing_km : float
        Side of the square that one point occupies.
    scatter : float
        Standard deviation about planes through the nearest neighbours, in m or mGal.
    scatter_growth : float
        The factor by which it grows, apart from rounding, if the neighbours are twice as far.
    roughness : float
        Standard deviation about quadratic surfaces, apart from rounding, in m or mGal.
    """

    spacing_km: float = np.nan
    scatter: float = np.nan
    scatter_growth: float = np.nan
    roughness: float = np.nan


def compute_prior_std(task: Task, values: Array) -> Array:
    """Compute the standard error, in m or mGal, of a typical measurement with these `values`."""
    if task == BATHYMETRY:
        return PRIOR_STD_METRES + PRIOR_STD_DEPTH_FRACTION * abs(values)
    return np.full(len(values), PRIOR_STD_MGAL)


def _limit_noise(task: Task, values: Array, noise: Array, prior: Array) -> Array:
    """Replace NaN with the `prior`, and keep `noise` positive and plausible for the depth."""
    noise = np.where(np.isnan(noise), prior, noise)
    if task == BATHYMETRY:  # errors in deep water say little about a shelf
        noise = np.minimum(noise, prior + _MAX_NOISE_DEPTH_FRACTION * abs(values))
    return np.maximum(noise, _MIN_NOISE_FRACTION * prior)


def compute_surface_noise(
    task: Task, values: Array, scatter: Array | float, growth: Array | float
) -> Array:
    """Compute the standard error of `values` from the `SurfaceStatistics` of each."""
    prior = compute_prior_std(task, values)
    noise = np.maximum(scatter, _MIN_SURFACE_NOISE_FRACTION * prior)
    np.minimum(
        noise, _MAX_ROUGH_SWATH_FRACTION * prior, out=noise, where=growth > _MIN_ROUGH_GROWTH
    )
    return _limit_noise(task, values, noise, prior)


def is_interpolated(task: Task, values: Array, growth: Array, roughness: Array) -> Array:
    """Mask the `values` whose `SurfaceStatistics` show less noise than any instrument has."""
    floor = _MIN_SURFACE_NOISE_FRACTION * compute_prior_std(task, values)
    return (growth > _MIN_INTERPOLATED_GROWTH) & (roughness < floor)


def estimate_line_noise(
    task: Task, values: Array, tracks: list[TrackGeometry], crossovers: Crossovers | None = None
) -> Array:
    """Estimate each point's standard error from its line's crossovers and along-track jitter.

    Parameters
    ----------
    task : Task
        Selects the prior, which applies where neither can be measured.
    values : (point_count,) array
        Levelled measurements, in m or mGal.
    tracks : list of TrackGeometry
        They cover all points.
    crossovers : Crossovers, optional
        Without them, each track's estimate is independent of the other tracks.

    Returns
    -------
    noise : (point_count,) array
        One standard deviation, in m or mGal; finite and positive.
    """
    prior = compute_prior_std(task, values)
    noise = np.full(len(values), np.nan)
    crossover_std = np.full(len(tracks), np.nan)
    if crossovers:
        crossover_std = _estimate_crossover_std(values, tracks, crossovers)
    for track, track_std in zip(tracks, crossover_std, strict=True):
        if track.is_ordered:
            is_close = np.maximum(track.step_km[1:], track.step_km[:-1]) < _MAX_JITTER_STEP_KM
            jitter = compute_jitter(values[track.rows], is_close) if is_close.sum() > 10 else np.nan
            uncrossed = np.maximum(jitter, _MIN_UNCROSSED_FRACTION[task] * prior[track.rows])
            noise[track.rows] = uncrossed if np.isnan(track_std) else np.fmax(jitter, track_std)
    return _limit_noise(task, values, np.where(noise > 0, noise, np.nan), prior)


def compute_jitter(values: Array, selection: Array | slice = slice(None)) -> float:
    """Compute the white noise that would explain a `selection` of a line's second differences."""
    return float(_MAD_TO_STD * np.median(abs(np.diff(values, 2))[selection]) / np.sqrt(6))


def measure_surface(track: TrackGeometry, values: Array) -> SurfaceStatistics:
    """Measure a swath or cloud that is not yet screened. Its `rows` index `values`."""
    patches = track.patches.select_points(values[track.patches.rows] != 0)  # 0 pads many grids
    xyz = patches.xyz
    if len(xyz) <= _OUTER_NEIGHBOUR_COUNT:
        return SurfaceStatistics()
    values = values[patches.rows]
    probe_count = np.clip(len(xyz) // _POINTS_PER_PLANE_PROBE, *_PLANE_PROBE_RANGE)
    probes = np.random.default_rng(0).permutation(len(xyz))[:probe_count]
    distance_km, neighbours = patches.cells.find_neighbours(probes, _OUTER_NEIGHBOUR_COUNT)
    spacing_km = float(np.median(distance_km[:, 11]) * np.sqrt(np.pi / 12))
    inner, outer = (
        _compute_scatter(xyz, values, probes, ring)
        for ring in np.split(neighbours, [_INNER_NEIGHBOUR_COUNT], axis=1)
    )
    quadratic = _compute_scatter(xyz, values, probes, neighbours[:, :12], is_quadratic=True)
    rounding_variance = (values % 1 == 0).all() / 12
    inner_excess, outer_excess, roughness = (
        math.sqrt(max(std**2 - rounding_variance, 0)) for std in (inner, outer, quadratic)
    )
    is_planar = outer < 1e-6 * abs(values).mean()  # the precision of float32
    growth = np.inf if is_planar or not inner_excess else outer_excess / inner_excess
    is_dense = 0 < np.median(distance_km[:, 3]) < _MAX_JITTER_STEP_KM
    return SurfaceStatistics(spacing_km, inner if is_dense else np.nan, growth, roughness)


def _compute_scatter(
    xyz: Array, values: Array, probes: Array, neighbours: Array, is_quadratic: bool = False
) -> float:
    """Compute the scatter of the `probes` about surfaces fitted to their `neighbours`."""
    weights = compute_surface_weights(xyz[neighbours] - xyz[probes, None], is_quadratic)
    residuals = values[probes] - (weights * values[neighbours]).sum(1)
    magnitudes = abs(residuals) / np.sqrt(1 + (weights**2).sum(1))
    magnitudes = magnitudes[magnitudes <= _MAX_PLANE_RESIDUAL_RATIO * np.quantile(magnitudes, 0.8)]
    # A winsorised RMS, because the median understates the error where it varies across a survey.
    return float(np.sqrt(np.mean(np.minimum(magnitudes, np.quantile(magnitudes, 0.98)) ** 2)))


def _estimate_crossover_std(
    values: Array, tracks: list[TrackGeometry], crossovers: Crossovers
) -> Array:
    """Estimate each track's standard error from its crossovers; NaN if it has none.

    The estimate is shrunk towards the typical variance of the tracks that it crosses, so that
    tracks elsewhere in the region have no effect on it.
    """
    sides = index_tracks(tracks, len(values))[crossovers.before]
    squares = pd.Series((_MAD_TO_STD * crossovers.compute_differences(values)) ** 2)
    # Two parallel tracks cross many times, and count as one pair.
    pairs = squares.groupby(list(sides.T)).median()
    first, second = (pairs.index.get_level_values(side).to_numpy() for side in (0, 1))
    ends = np.r_[first, second]
    own = pd.Series(np.tile(pairs, 2)).groupby(ends).agg(["median", "size"])
    own = own.reindex(range(len(tracks)))
    partner_variance = pd.Series(own["median"].to_numpy()[np.r_[second, first]])
    typical = partner_variance.groupby(ends).median().reindex(own.index) / 2
    excess = np.maximum(own["median"] - typical, typical / 4) - typical
    variance = typical + excess * own["size"] / (own["size"] + _PRIOR_PAIR_COUNT)
    return np.sqrt(variance.to_numpy())
