"""Resampling of an exported region onto the square cells of a projected CRS."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyproj

from oceangrid.errors import ParameterError
from oceangrid.formats.crs import parse_crs
from oceangrid.formats.writers import GridSubset
from oceangrid.grid.projection import transform_to_degrees
from oceangrid.grid.region import Region
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, wrap_longitude
from oceangrid.tasks import TASKS

_BLOCK_SIDE = 1024
_PROBE_SIDE = 361  # nodes per side of the mesh that measures extent and scale
_MAX_SCALE_RATIO = 2.5  # polar stereographic has 2 between its pole and the equator
_AREA_OF_USE_MARGIN_DEGREES = 20
_UTM_NORTH_EPSG = 32600
_UTM_SOUTH_EPSG = 32700
_ARCTIC_CRS = "EPSG:3413"
_ANTARCTIC_CRS = "EPSG:3031"
_QUANTITIES = [task.quantity for task in TASKS.values()]


def resolve_projected_crs(crs: str | int, region: Region) -> pyproj.CRS:
    """Parse `crs`. "utm" and "polar" select the zone or the pole by the centre of `region`."""
    is_southern = region.south + region.north < 0
    name = str(crs).strip().lower()
    if name == "utm":
        zone = int((wrap_longitude(region.centre) + 180) // 6) % 60 + 1
        return pyproj.CRS(zone + (_UTM_SOUTH_EPSG if is_southern else _UTM_NORTH_EPSG))
    if name == "polar":
        return pyproj.CRS(_ANTARCTIC_CRS if is_southern else _ARCTIC_CRS)
    parsed = pyproj.CRS(parse_crs(crs))
    if not parsed.is_projected:
        raise ParameterError(
            f'Invalid crs={crs!r}: expected a projected CRS, "utm" or "polar". Without crs, the '
            "grid is written in WGS 84 longitude and latitude."
        )
    return parsed.to_2d()


def get_area_of_use(crs: pyproj.CRS) -> Region | None:
    """Return the region for which `crs` is defined, if its definition has one."""
    if (area := crs.area_of_use) is None:
        return None
    return Region(area.west, area.east + 360 * (area.east < area.west), area.south, area.north)


def _build_probe_mesh(region: Region) -> tuple[Array, Array]:
    lon, lat = np.meshgrid(
        np.linspace(region.west, region.east, _PROBE_SIDE),
        np.linspace(region.south, region.north, _PROBE_SIDE),
    )
    return lon, lat


def measure_scale(crs: pyproj.CRS, region: Region) -> float | None:
    """Return the least north-south map scale in `region`; None if `crs` cannot represent it."""
    area = get_area_of_use(crs)
    if area and not area.pad_degrees(_AREA_OF_USE_MARGIN_DEGREES).intersects(region):
        return None
    lon, lat = (values[::10, ::10] for values in _build_probe_mesh(region))
    scales = np.asarray(pyproj.Proj(crs).get_factors(wrap_longitude(lon), lat).meridional_scale)
    is_usable = np.isfinite(scales).all() and scales.max() <= _MAX_SCALE_RATIO * scales.min()
    return float(scales.min()) if is_usable else None


def _build_aligned_axis(coordinates: Array, step: float) -> Axis:
    """Cover `coordinates` with cells whose edges are multiples of `step`."""
    start = math.floor(coordinates.min() / step)
    return Axis((start + 0.5) * step, step, max(math.ceil(coordinates.max() / step) - start, 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectedSubset(GridSubset):
    """A subset on the axes of `crs`. Cells outside the geographic `footprint` are empty."""

    footprint: GridSpec

    @classmethod
    def from_subset(cls, subset: GridSubset, crs: pyproj.CRS) -> Self:
        """Cover `subset` with cells of its north-south spacing, to two significant digits."""
        region = subset.spec.region
        if (scale := measure_scale(crs, region)) is None:
            area = get_area_of_use(crs)
            raise ParameterError(
                f"Invalid crs={crs.name!r}: it cannot represent {region}. Choose another CRS, or "
                f"a region {f'in its area of use, {area}' if area else 'nearer to its origin'}."
            )
        spacing_m = 1000 * KM_PER_DEGREE * subset.spec.lat.step * scale
        step = float(f"{spacing_m / crs.axis_info[0].unit_conversion_factor:.2g}")
        transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
        x, y = transformer.transform(*_build_probe_mesh(region))
        spec = GridSpec(_build_aligned_axis(x, step), _build_aligned_axis(y, step))
        wkt = crs.to_wkt()
        return cls(subset.variables, spec.window, spec, subset.attrs, wkt, footprint=subset.spec)

    def list_blocks(self) -> list[Window]:
        return list(self.spec.window.split(_BLOCK_SIDE, _BLOCK_SIDE))

    def read_block(self, block: Window) -> Iterator[Array]:
        lon, lat = transform_to_degrees(self.crs, *np.meshgrid(*self.spec.get_coordinates(block)))
        is_inside = np.isfinite(lon + lat)
        is_inside[is_inside] = self.footprint.contains_points(lon[is_inside], lat[is_inside])
        lon, lat = lon[is_inside], lat[is_inside]
        for variable in self.variables:
            # A cubic kernel overshoots, which could make an uncertainty or a distance negative.
            method = "cubic" if variable.name in _QUANTITIES else "linear"
            values = np.full(block.shape, np.nan, np.float32)
            values[is_inside] = variable.grid.sample(
                lon, lat, "nearest" if variable.is_categorical else method
            )
            yield values
