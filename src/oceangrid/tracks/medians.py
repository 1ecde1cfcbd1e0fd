"""Block medians, so that a densely logged track has no more weight than a sparse one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.tracks.points import PointSource, PointValues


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


def hash_track_names(names: Iterable[str]) -> Array:
    """Hash each name to a uint32 that is the same in any job."""
    return pd.util.hash_array(np.array(list(names), object)).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class BlockMedians(PointValues):
    """Block medians with the hash of their `track` and its `noise`, in m or mGal."""

    track: Array
    noise: Array

    @classmethod
    def from_points(cls, points: pd.DataFrame, spec: GridSpec) -> Self:
        """Compute the block medians of the levelled points that lie on `spec`."""
        points = points[spec.contains_points(points.lon, points.lat)]
        if points.empty:
            return cls.concatenate([])
        medians = compute_block_medians(points, spec).astype({"value": "f4", "noise": "f4"})
        codes, names = pd.factorize(medians.track)
        return cls.from_table(medians.assign(track=hash_track_names(names)[codes]))


@dataclass(frozen=True, eq=False)
class BlockMedianIndex:
    """All block `medians` on the working grid, and an even `subsample` of them in memory."""

    medians: PointSource[BlockMedians]
    subsample: BlockMedians

    @classmethod
    def from_points(cls, points: pd.DataFrame, spec: GridSpec) -> Self:
        """Index levelled points in memory."""
        medians = BlockMedians.from_points(points, spec)
        return cls(medians, medians)
