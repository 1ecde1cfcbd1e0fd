"""The sampling of one source: whether it covers an area, how densely, and with what noise."""

import numpy as np
from scipy.spatial import KDTree

from oceangrid.numerics.jit import Array
from oceangrid.numerics.robust import compute_mad_scale
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale, wrap_longitude

_NEIGHBOUR_COUNT = 12
_MAX_POINT_COUNT = 20_000
_NOISE_PROBE_COUNT = 200
_SPACING_PROBE_COUNT = 60
_MIN_AXIS_RATIO = 0.15  # of the variances across and along a neighbourhood that covers an area


def _find_neighbourhoods(lon: Array, lat: Array, probe_count: int) -> tuple[Array, Array]:
    """Return the (probe, neighbour) indices of some points' neighbours, and their offsets in km.

    The first neighbour of a probe is the probe itself.
    """
    start = max(len(lon) - _MAX_POINT_COUNT, 0) // 2
    subset = slice(start, start + _MAX_POINT_COUNT)
    east = wrap_longitude(lon[subset] - lon[start]) / compute_longitude_scale(lat[start])
    positions = KM_PER_DEGREE * np.c_[east, lat[subset]]
    probes = positions[:: len(positions) // probe_count + 1]
    tree = KDTree(positions, 64, balanced_tree=False, compact_nodes=False)
    indices = tree.query(probes, _NEIGHBOUR_COUNT + 1)[1]
    return start + indices, positions[indices] - probes[:, None]


def estimate_areal_spacing_km(lon: Array, lat: Array) -> float:
    """Estimate the spacing of points (degrees) that cover an area; infinite if they are a line."""
    if len(lon) <= _NEIGHBOUR_COUNT:
        return np.inf
    offsets = _find_neighbourhoods(lon, lat, _SPACING_PROBE_COUNT)[1]
    centred = offsets - offsets.mean(1, keepdims=True)
    across, along = np.linalg.eigvalsh(centred.mT @ centred).T
    if np.mean(across > _MIN_AXIS_RATIO * along) < 0.5:
        return np.inf
    radius_km = np.median(np.hypot(*offsets[:, -1].T))
    return float(radius_km * np.sqrt(np.pi / _NEIGHBOUR_COUNT))


def estimate_survey_noise(lon: Array, lat: Array, values: Array) -> float:
    """Estimate the standard error of `values` from a local quadratic's misfit; 0 if too few."""
    if len(lon) <= _NEIGHBOUR_COUNT:
        return 0.0
    indices, offsets = _find_neighbourhoods(lon, lat, _NOISE_PROBE_COUNT)
    east, north = np.moveaxis(offsets[:, 1:] / (abs(offsets).max() + 1e-12), -1, 0)
    design = np.stack([east**0, east, north, east**2, east * north, north**2], axis=-1)
    weights = np.linalg.pinv(design, rtol=1e-6)[:, 0]
    misfit = values[indices[:, 0]] - (weights * values[indices[:, 1:]]).sum(1)
    return compute_mad_scale(misfit)
