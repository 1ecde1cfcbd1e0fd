"""The sampling of one source: whether it covers an area, and how densely."""

import numpy as np
from scipy.spatial import KDTree

from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale, wrap_longitude

_NEIGHBOUR_COUNT = 12
_MAX_POINT_COUNT = 20_000
_PROBE_COUNT = 60
_MIN_AXIS_RATIO = 0.15  # of the variances across and along a neighbourhood that covers an area


def estimate_areal_spacing_km(lon: Array, lat: Array) -> float:
    """Estimate the spacing of points (degrees) that cover an area; infinite if they are a line."""
    if len(lon) <= _NEIGHBOUR_COUNT:
        return np.inf
    start = max(len(lon) - _MAX_POINT_COUNT, 0) // 2
    subset = slice(start, start + _MAX_POINT_COUNT)
    east = wrap_longitude(lon[subset] - lon[start]) / compute_longitude_scale(lat[start])
    positions = KM_PER_DEGREE * np.c_[east, lat[subset]]
    probes = positions[:: len(positions) // _PROBE_COUNT + 1]
    tree = KDTree(positions, 64, balanced_tree=False, compact_nodes=False)
    offsets = positions[tree.query(probes, _NEIGHBOUR_COUNT + 1)[1]] - probes[:, None]
    centred = offsets - offsets.mean(1, keepdims=True)
    across, along = np.linalg.eigvalsh(centred.mT @ centred).T
    if np.mean(across > _MIN_AXIS_RATIO * along) < 0.5:
        return np.inf
    radius_km = np.median(np.hypot(*offsets[:, -1].T))
    return float(radius_km * np.sqrt(np.pi / _NEIGHBOUR_COUNT))
