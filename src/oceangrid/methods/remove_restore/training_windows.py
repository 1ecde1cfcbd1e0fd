"""The windows of the output whose measured cells train the process."""

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.gaussian_process import ProcessSettings
from oceangrid.numerics.grouping import group_by_block

_TRAINING_WINDOW_SIDE = 512
_MAX_TRAINING_WINDOW_COUNT = 128
_MIN_TRAINING_WINDOW_COUNT = 24
_POINTS_PER_SAMPLE = 5  # more windows are taken until there are this many points per sample


def choose_random_windows(spec: GridSpec, seed: int) -> list[Window]:
    """Choose windows for a reference's own cells, which may lie anywhere."""
    windows = list(spec.window.split(_TRAINING_WINDOW_SIDE, _TRAINING_WINDOW_SIDE))
    order = np.random.default_rng(seed).permutation(len(windows))
    return [windows[index] for index in np.sort(order[:_MIN_TRAINING_WINDOW_COUNT])]


def choose_training_windows(
    points: pd.DataFrame, spec: GridSpec, settings: ProcessSettings
) -> list[Window]:
    """Choose windows with measurements: all of a small job's, and a random few of a large one's."""
    side = _TRAINING_WINDOW_SIDE
    if (points := points[spec.contains_points(points.lon, points.lat)]).empty:
        return []
    rows, columns = spec.find_cells(points.lon, points.lat)
    groups = group_by_block(rows, columns, side)
    order = np.random.default_rng(settings.seed).permutation(len(groups))
    counts = np.cumsum([len(groups[index]) for index in order])
    count = np.searchsorted(counts, _POINTS_PER_SAMPLE * settings.max_samples) + 1
    count = np.clip(count, _MIN_TRAINING_WINDOW_COUNT, _MAX_TRAINING_WINDOW_COUNT)
    windows = []
    for index in np.sort(order[:count]):
        row, column = (int(indices[groups[index][0]]) // side * side for indices in (rows, columns))
        row_stop = min(row + side, spec.lat.size)
        windows.append(Window(row, row_stop, column, min(column + side, spec.lon.size)))
    return windows
