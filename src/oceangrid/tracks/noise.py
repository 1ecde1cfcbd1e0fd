"""Estimation of the standard error of each track's measurements."""

import numpy as np
import pandas as pd

from oceangrid.numerics.jit import Array
from oceangrid.tasks import BATHYMETRY, GRAVITY, Task
from oceangrid.tracks.crossovers import Crossovers
from oceangrid.tracks.geometry import TrackGeometry, assign_cell_ids, index_tracks
from oceangrid.tracks.neighbours import find_neighbours

PRIOR_STD_METRES = 0.5
PRIOR_STD_DEPTH_FRACTION = 0.004
PRIOR_STD_MGAL = 2.0
_MAD_TO_STD = 1.4826
_MIN_NOISE_FRACTION = 0.02  # of the prior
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
_MAX_PLANE_POINT_COUNT = 30_000


def compute_prior_std(task: Task, values: Array) -> Array:
    """Compute the standard error, in m or mGal, of a typical measurement with these `values`."""
    if task == BATHYMETRY:
        return PRIOR_STD_METRES + PRIOR_STD_DEPTH_FRACTION * abs(values)
    return np.full(len(values), PRIOR_STD_MGAL)


def estimate_track_noise(
    task: Task, values: Array, tracks: list[TrackGeometry], crossovers: Crossovers | None = None
) -> Array:
    """Estimate each point's standard error.

    A line has the larger of its crossover error and its along-track jitter. A swath has its scatter
    about local planes. Where neither can be measured, the result is `compute_prior_std`.

    Parameters
    ----------
    task : Task
        Selects the prior.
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
    noise = prior.copy()
    crossover_std = np.full(len(tracks), np.nan)
    if crossovers:
        crossover_std = _estimate_crossover_std(values, tracks, crossovers)
    for track, track_std in zip(tracks, crossover_std, strict=True):
        rows = track.rows
        if not track.is_ordered:
            estimate = _estimate_areal_noise(track, values[rows], prior[rows])
        elif np.isnan(track_std):
            jitter = _estimate_jitter(track, values[rows])
            estimate = np.maximum(jitter, _MIN_UNCROSSED_FRACTION[task] * prior[rows])
        else:
            estimate = np.fmax(_estimate_jitter(track, values[rows]), track_std)
        noise[rows] = np.where(estimate > 0, estimate, prior[rows])
    if task == BATHYMETRY:  # crossover errors in deep water say little about a shelf
        noise = np.minimum(noise, prior + _MAX_NOISE_DEPTH_FRACTION * abs(values))
    return np.maximum(noise, _MIN_NOISE_FRACTION * prior)


def _estimate_jitter(track: TrackGeometry, values: Array) -> float:
    """Estimate white noise from second differences along a line; NaN if its steps are too long."""
    is_close = np.maximum(track.step_km[1:], track.step_km[:-1]) < _MAX_JITTER_STEP_KM
    if is_close.sum() <= 10:
        return np.nan
    return float(_MAD_TO_STD * np.median(abs(np.diff(values, 2))[is_close]) / np.sqrt(6))


def _estimate_areal_noise(track: TrackGeometry, values: Array, prior: Array) -> Array | float:
    """Estimate white noise from planes through each point's neighbours; NaN if they are sparse."""
    xyz = track.xyz
    if (stride := len(xyz) // _MAX_PLANE_POINT_COUNT) > 1:
        is_sampled = assign_cell_ids(xyz, max(track.extent_km / 40, 1e-3)) % stride == 0
        xyz = xyz[is_sampled]
        values = values[is_sampled]
    if len(xyz) <= _OUTER_NEIGHBOUR_COUNT:
        return np.nan
    probe_count = np.clip(len(xyz) // _POINTS_PER_PLANE_PROBE, *_PLANE_PROBE_RANGE)
    probes = np.arange(0, len(xyz), len(xyz) // probe_count + 1)
    distance_km, neighbours = find_neighbours(xyz, probes, _OUTER_NEIGHBOUR_COUNT)
    is_dense = distance_km[:, 3] < _MAX_JITTER_STEP_KM
    if is_dense.mean() < 0.5:
        return np.nan
    inner, outer = (
        _compute_plane_scatter(xyz, values, probes[is_dense], ring)
        for ring in np.split(neighbours[is_dense], [_INNER_NEIGHBOUR_COUNT], axis=1)
    )
    # White noise is the same at both scales. Scatter that grows with scale is mostly relief.
    return np.minimum(inner, _MAX_ROUGH_SWATH_FRACTION * prior) if outer > 1.4 * inner else inner


def _compute_plane_scatter(xyz: Array, values: Array, probes: Array, neighbours: Array) -> float:
    """Compute the scatter of the `probes` about planes fitted to their `neighbours`."""
    offsets = xyz[neighbours] - xyz[probes, None]
    offsets /= abs(offsets).max(axis=(1, 2), keepdims=True) + 1e-9
    design = np.concatenate([np.ones((*neighbours.shape, 1)), offsets], axis=-1)
    ridge = np.diag([0, 1e-3, 1e-3, 1e-3])
    weights = np.linalg.solve(design.mT @ design + ridge, design.mT)[:, 0]
    residuals = values[probes] - (weights * values[neighbours]).sum(1)
    magnitudes = abs(residuals) / np.sqrt(1 + (weights**2).sum(1))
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
