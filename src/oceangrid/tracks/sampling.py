"""Sampling of grids around points."""

import numpy as np

from oceangrid.grid.lazy import LazyGrid
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale


def build_circles(lon: Array, lat: Array, radius_km: float, count: int) -> tuple[Array, Array]:
    """Return the (point, direction) longitudes and latitudes of a circle around each point."""
    angles = 2 * np.pi * np.arange(count) / count
    radius_degrees = radius_km / KM_PER_DEGREE
    lon_offset = radius_degrees * compute_longitude_scale(lat[:, None]) * np.cos(angles)
    return lon[:, None] + lon_offset, lat[:, None] + radius_degrees * np.sin(angles)


def sample_circle(
    grid: LazyGrid, lon: Array, lat: Array, radius_km: float, count: int = 8, method: str = "linear"
) -> Array:
    """Return the (point, direction) values of `grid` on a circle around each point."""
    lon, lat = build_circles(lon, lat, radius_km, count)
    return grid.sample(lon.ravel(), lat.ravel(), method, filled=True).reshape(lon.shape)


def get_cell_km(grid: LazyGrid) -> float:
    """Return the north-south size of the cells of `grid`, in km."""
    return grid.spec.lat.step * KM_PER_DEGREE
