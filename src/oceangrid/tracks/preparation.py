"""Levelling of screened points, for training and for scoring."""

import numpy as np
import pandas as pd

from oceangrid.numerics.jit import Array
from oceangrid.schema import QualityFlag
from oceangrid.tasks import GRAVITY, Task
from oceangrid.tracks.crossovers import Crossovers, find_crossovers
from oceangrid.tracks.geometry import TrackGeometry, list_track_geometries
from oceangrid.tracks.levelling import fit_crossover_levelling, fit_reference_levelling
from oceangrid.tracks.noise import estimate_line_noise


def select_accepted(points: pd.DataFrame) -> pd.DataFrame:
    """Select the points without a flag."""
    return points[points.flag == QualityFlag.ACCEPTED]


def apply_corrections(points: pd.DataFrame, correction: Array | float) -> pd.DataFrame:
    """Subtract `correction` from `value`, and add the columns `correction` and `residual`."""
    value = points.value - correction
    return points.assign(
        value=value, correction=correction, residual=value - points.reference.fillna(0)
    )


def apply_reference_levelling(points: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Level each gravity track against the reference, independently of the other tracks."""
    return apply_corrections(points, fit_reference_levelling(points) if task == GRAVITY else 0.0)


def apply_levelling(points: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Level gravity tracks jointly, and add the `noise` of lines."""
    tracks = list_track_geometries(points)
    crossovers = find_crossovers(tracks)
    points = apply_corrections(
        points, fit_crossover_levelling(points, tracks, crossovers) if task == GRAVITY else 0.0
    )
    return _add_noise(points, task, tracks, crossovers)


def add_independent_noise(points: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Add `noise`, estimated from each track alone, so that no other track affects it."""
    return _add_noise(points, task, list_track_geometries(points), None)


def _add_noise(
    points: pd.DataFrame, task: Task, tracks: list[TrackGeometry], crossovers: Crossovers | None
) -> pd.DataFrame:
    """Fill in the `noise` of lines. That of a sounding scales with the water depth."""
    values = points.value.to_numpy() - np.nan_to_num(points.get("water_level", 0.0))
    noise = estimate_line_noise(task, values, tracks, crossovers).round(6)
    return points.assign(noise=np.where(np.isnan(points.noise), noise, points.noise))
