"""Levelling of screened points, for training and for scoring."""

import numpy as np
import pandas as pd

from oceangrid.numerics.jit import Array
from oceangrid.tasks import GRAVITY, Task
from oceangrid.tracks.crossovers import Crossovers, find_crossovers
from oceangrid.tracks.geometry import TrackGeometry, iterate_track_geometries
from oceangrid.tracks.levelling import fit_crossover_levelling, fit_reference_levelling
from oceangrid.tracks.noise import estimate_track_noise


def apply_corrections(points: pd.DataFrame, correction: Array | float) -> pd.DataFrame:
    """Subtract `correction` from `value`, and add the columns `correction` and `residual`."""
    value = points.value - correction
    return points.assign(
        value=value, correction=correction, residual=value - points.reference.fillna(0)
    )


def apply_reference_levelling(points: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Level each gravity track against the reference, independently of the other tracks."""
    return apply_corrections(points, fit_reference_levelling(points) if task == GRAVITY else 0.0)


def apply_levelling(points: pd.DataFrame, task: Task) -> tuple[pd.DataFrame, Crossovers]:
    """Level gravity tracks jointly and add `noise`. Return the points and their crossovers."""
    tracks = list(iterate_track_geometries(points))
    crossovers = find_crossovers(tracks)
    points = apply_corrections(
        points, fit_crossover_levelling(points, tracks, crossovers) if task == GRAVITY else 0.0
    )
    return _add_noise(points, task, tracks, crossovers), crossovers


def add_independent_noise(points: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Add `noise`, estimated from each track alone, so that no other track affects it."""
    return _add_noise(points, task, list(iterate_track_geometries(points)), None)


def _add_noise(
    points: pd.DataFrame, task: Task, tracks: list[TrackGeometry], crossovers: Crossovers | None
) -> pd.DataFrame:
    """Add `noise`. That of a sounding scales with the water depth, not with the elevation."""
    values = points.value.to_numpy() - np.nan_to_num(points.get("water_level", 0.0))
    noise = estimate_track_noise(task, values, tracks, crossovers)
    return points.assign(noise=np.round(noise, 6))
