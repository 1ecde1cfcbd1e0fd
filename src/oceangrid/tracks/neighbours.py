"""Nearest neighbours within one swath or point cloud."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from oceangrid.numerics.jit import Array
from oceangrid.tracks.geometry import TrackGeometry, assign_cell_ids

_MIN_CELL_KM = 1e-3


def assign_adaptive_cells(track: TrackGeometry, points_per_cell: int) -> Array:
    """Bin the points of `track` in cells that hold at most about `points_per_cell` on average."""
    point_count = len(track.rows)
    cell_km = max(track.extent_km * np.sqrt(points_per_cell / point_count / 4), _MIN_CELL_KM)
    while True:
        cell_ids = assign_cell_ids(track.xyz, cell_km)
        excess = point_count / (cell_ids.max() + 1) / points_per_cell
        if excess <= 1 or cell_km <= _MIN_CELL_KM:
            return cell_ids
        cell_km = max(cell_km / np.sqrt(2 * excess), _MIN_CELL_KM)


def find_neighbours(xyz: Array, queries: Array, count: int) -> tuple[Array, Array]:
    """Find the `count` nearest other points to each of the points `queries`.

    Returns (query_count, count) distances in km and indices into `xyz`, which needs over `count`
    points. Of many points at one position only the first few are candidates, because a k-d tree
    cannot separate them and would take quadratic time.
    """
    members = np.arange(len(xyz))
    stride = len(xyz) // 5000 + 1
    if np.bincount(assign_cell_ids(xyz[::stride], 1e-6)).max() > count:
        position_ids = pd.Series(assign_cell_ids(xyz, 1e-6))
        members = members[position_ids.groupby(position_ids).cumcount() <= count]
    tree = KDTree(xyz[members], 32, balanced_tree=False, compact_nodes=False)
    distance_km, neighbours = tree.query(xyz[queries], count + 1)
    neighbours = members[neighbours]
    order = np.argsort(neighbours == queries[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(distance_km, order, 1), np.take_along_axis(neighbours, order, 1)
