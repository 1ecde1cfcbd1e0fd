"""Block medians, so that a densely logged track has no more weight than a sparse one."""

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.numerics.jit import Array, jit_kernel


def compute_block_medians(points: pd.DataFrame, spec: GridSpec) -> pd.DataFrame:
    """Select, for each track and cell, the point with the median `residual`, at its own position.

    Of an even number of points, the middle two are averaged. Rows keep the order of the tracks.
    """
    rows, columns = spec.find_cells(points.lon, points.lat)
    cells = rows * spec.lon.size + columns
    tracks = pd.factorize(points.track)[0]
    order = np.lexsort((cells, tracks))
    is_new_group = (np.diff(cells[order]) != 0) | (np.diff(tracks[order]) != 0)
    bounds = np.flatnonzero(np.r_[True, is_new_group, True])[: len(order) + 1]
    lower, upper = _find_middle_rows(order, bounds, points.residual.to_numpy(float, copy=True))
    track_order = np.argsort(lower)
    lower = lower[track_order]
    upper = upper[track_order]
    names = ["lon", "lat", "value", "reference", "residual"]
    values = points[names].to_numpy()
    medians = pd.DataFrame((values[lower] + values[upper]) / 2, columns=names)
    labels = [name for name in ("cruise", "track", "noise") if name in points]
    return medians.assign(**{name: points[name].array.take(lower) for name in labels})


@jit_kernel
def _find_middle_rows(order: Array, bounds: Array, values: Array) -> tuple[Array, Array]:
    """Return the lower and upper middle row, by `values`, of each run of `order` in `bounds`."""
    lower = order[bounds[:-1]]
    upper = order[bounds[:-1]]
    for group in np.flatnonzero(np.diff(bounds) > 1):
        rows = order[bounds[group] : bounds[group + 1]]
        ranks = np.argsort(values[rows], kind="mergesort")
        lower[group] = rows[ranks[(len(rows) - 1) // 2]]
        upper[group] = rows[ranks[len(rows) // 2]]
    return lower, upper
