"""Coordinate conversions on a spherical Earth. Longitudes and latitudes are in degrees."""

import numpy as np
from numpy.typing import ArrayLike

from oceangrid.numerics.jit import Array

EARTH_RADIUS_KM = 6371.0
KM_PER_DEGREE = EARTH_RADIUS_KM * np.pi / 180
# Upper bound on 1 / cos(latitude), reached at 85.2 degrees. It keeps halos finite at the poles.
MAX_LONGITUDE_SCALE = 12.0
_CAP_LATITUDE = np.degrees(np.arccos(1 / MAX_LONGITUDE_SCALE))


def compute_longitude_scale(lat: ArrayLike) -> Array:
    """Compute 1 / cos(`lat`), capped at `MAX_LONGITUDE_SCALE`."""
    return 1 / np.maximum(np.cos(np.radians(np.clip(lat, -90, 90))), 1 / MAX_LONGITUDE_SCALE)


def wrap_longitude(lon: ArrayLike, centre: float = 0.0) -> Array:
    """Wrap `lon` by multiples of 360 degrees into [`centre` - 180, `centre` + 180)."""
    lon = np.asarray(lon, dtype=float)
    return lon - 360 * np.floor((lon - centre + 180) / 360)


def to_cartesian(lon: ArrayLike, lat: ArrayLike) -> Array:
    """Convert to Earth-centred coordinates in km, along a new last axis of length 3."""
    lon, lat = np.radians(np.asarray(lon, float)), np.radians(np.asarray(lat, float))
    parallel_radius = EARTH_RADIUS_KM * np.cos(lat)
    x = parallel_radius * np.cos(lon)
    y = parallel_radius * np.sin(lon)
    z = EARTH_RADIUS_KM * np.sin(lat)
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1)


def to_capped_cartesian(lon: ArrayLike, lat: ArrayLike) -> Array:
    """Convert like `to_cartesian`, but onto a cylinder poleward of 85.2 degrees.

    East-west distances then agree with `compute_longitude_scale`, so a halo contains every point
    within its radius.
    """
    capped_lat = np.clip(lat, -_CAP_LATITUDE, _CAP_LATITUDE)
    xyz = to_cartesian(lon, capped_lat)
    xyz[..., 2] += KM_PER_DEGREE * (lat - capped_lat)
    return xyz


def to_geographic(vectors: Array) -> tuple[Array, Array]:
    """Convert (..., 3) Earth-centred vectors of any length to longitudes and latitudes."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))
