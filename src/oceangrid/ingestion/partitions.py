"""Division of a region into partitions whose points fit in one task's memory."""

from dataclasses import replace

import numpy as np

from oceangrid.grid.region import Region
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale, wrap_longitude

MAX_PARTITION_POINTS = 1_000_000
HALO_KM = 60.0  # limited to a twentieth of the partition's shorter side
_MIN_SIDE_DEGREES = 1e-4


def _choose_cut(axis: Axis, start: float, stop: float) -> float:
    """Choose the edge of a cell near the midpoint, so that a cell has one partition if it can."""
    middle = (start + stop) / 2
    edge = float(axis.to_degrees(np.round(axis.to_index(middle)) - 0.500001))
    return edge if abs(edge - middle) < (stop - start) / 3 else middle


def split_region(box: Region, spec: GridSpec, probe: Array) -> list[Region]:
    """Bisect `box` between cells of `spec` until no part exceeds `MAX_PARTITION_POINTS`.

    The rows of `probe` are longitudes, latitudes, and the number of points that each represents.
    Cuts are at the midpoint, not the median, so that an added cruise rarely moves one.
    """
    width, height = _compute_side_lengths(box)
    if probe[2].sum() <= MAX_PARTITION_POINTS or max(width, height) < _MIN_SIDE_DEGREES:
        return [box]
    if width > height:
        lon = _choose_cut(spec.lon, box.west, box.east)
        halves = replace(box, east=lon), replace(box, west=lon)
    else:
        lat = _choose_cut(spec.lat, box.south, box.north)
        halves = replace(box, north=lat), replace(box, south=lat)
    return [
        partition
        for half in halves
        for partition in split_region(half, spec, probe[:, get_partition_mask(half, *probe[:2])])
    ]


def _compute_side_lengths(box: Region) -> tuple[float, float]:
    """Compute the width and height of `box`, in degrees of arc."""
    longitude_scale = float(compute_longitude_scale((box.south + box.north) / 2))
    return (box.east - box.west) / longitude_scale, box.north - box.south


def get_partition_mask(box: Region, lon: Array, lat: Array) -> Array:
    """Mask the points in `box`, excluding its north and east edges."""
    return (lon >= box.west) & (lon < box.east) & (lat >= box.south) & (lat < box.north)


def get_halo_mask(
    box: Region, lon: Array, lat: Array, half_sides: tuple[float, float] = (0, 0)
) -> Array:
    """Mask the points, or rectangles around them, that reach `box` or its halo, which wraps."""
    lat_halo = min(HALO_KM / KM_PER_DEGREE, min(_compute_side_lengths(box)) / 20)
    lon_halo = lat_halo * float(compute_longitude_scale([box.south, box.north]).max())
    half_width = (box.east - box.west) / 2 + lon_halo + half_sides[0]
    half_height = (box.north - box.south) / 2 + lat_halo + half_sides[1]
    is_in_band = abs(lat - (box.south + box.north) / 2) <= half_height
    return is_in_band & (abs(wrap_longitude(lon - box.centre)) <= half_width)
