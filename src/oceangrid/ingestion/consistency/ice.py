"""Detection of bedrock under the ice sheets, which an elevation alone cannot tell from seafloor."""

from collections.abc import Mapping

import numpy as np

from oceangrid.errors import InputError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.tasks import CODE_ROLES, Task

# Coarse outlines that stay inland of the fjords and ice shelves, in degrees.
# fmt: off
_GREENLAND_LAT_WEST_EAST = np.array([
    (63.0, -47.5, -45.0), (67.0, -47.5, -41.0), (69.5, -47.5, -35.5), (72.5, -50.0, -33.0),
    (75.5, -54.0, -30.0), (77.5, -59.0, -28.0), (79.5, -56.0, -31.0), (80.5, -47.0, -38.0),
])
_ANTARCTICA_LON_NORTH = np.array([
    (-180, -86.0), (-146, -86.0), (-143, -78.0), (-120, -76.3), (-105, -76.3), (-88, -75.8),
    (-86, -82.0), (-60, -84.5), (-28, -83.0), (-22, -81.5), (-20, -77.0), (-10, -74.0),
    (0, -72.7), (30, -72.0), (55, -69.5), (61, -70.0), (63, -75.0), (74, -75.0), (77, -71.5),
    (90, -68.7), (110, -68.5), (135, -68.0), (150, -70.5), (156, -71.5), (157, -83.0),
    (170, -85.3), (180, -86.0),
])
# fmt: on
_LATTICE_SIZE = 181
_MAX_SAMPLE_COUNT = 32  # for each ice sheet


def is_greenland_interior(lon: Array, lat: Array) -> Array:
    """Mask the positions under the interior of the Greenland ice sheet."""
    outline_lat, west, east = _GREENLAND_LAT_WEST_EAST.T
    lon = wrap_longitude(lon)
    is_inside = (lon > np.interp(lat, outline_lat, west)) & (
        lon < np.interp(lat, outline_lat, east)
    )
    return is_inside & (lat > outline_lat[0]) & (lat < outline_lat[-1])


def is_antarctic_interior(lon: Array, lat: Array) -> Array:
    """Mask the positions under the interior of the grounded Antarctic ice sheet."""
    return lat < np.interp(wrap_longitude(lon), *_ANTARCTICA_LON_NORTH.T)


def _build_lattice(region: Region) -> tuple[Array, Array]:
    fractions = (np.arange(_LATTICE_SIZE) + 0.5) / _LATTICE_SIZE
    lon, lat = np.meshgrid(
        region.west + fractions * (region.east - region.west),
        region.south + fractions * (region.north - region.south),
    )
    return lon.ravel(), lat.ravel()


def validate_ice_sheets(task: Task, spec: GridSpec, grids: Mapping[str, LazyGrid]) -> None:
    """Refuse an elevation grid that is below sea level under an ice sheet, without a mask."""
    elevation = grids.get(task.elevation_role)
    if elevation is None or any(role in grids for role in CODE_ROLES):
        return
    lon, lat = _build_lattice(spec.region)
    interiors = {"Greenland": is_greenland_interior, "Antarctica": is_antarctic_interior}
    for name, is_interior in interiors.items():
        indices = np.flatnonzero(is_interior(lon, lat))
        indices = np.random.default_rng(0).permutation(indices)[:_MAX_SAMPLE_COUNT]
        # One position at a time, so that the cells between them are not read.
        values = np.array([elevation.sample(lon[[i]], lat[[i]], "nearest")[0] for i in indices])
        if (values < 0).any():
            lowest = np.nanargmin(values)
            raise InputError(
                f"The region reaches into the interior of {name}, where the {task.elevation_role} "
                f"grid {elevation.name} is below sea level at {np.mean(values < 0):.0%} of the "
                f"positions tested ({values[lowest]:,.0f} m at {lon[indices[lowest]]:.1f}°E, "
                f"{lat[indices[lowest]]:.1f}°N). That is bedrock under ice, and would be mapped as "
                "sea. Supply a `mask` or `tid` grid, use an ice-surface grid, or narrow the region."
            )
