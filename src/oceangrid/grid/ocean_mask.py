"""Which cells are sea, by a mask or by the elevation grid."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.grouping import label_components
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE

MAX_BASIN_CELL_COUNT = 8_000_000  # basins are labelled on a grid of at most this many cells
# Empty cells are a hole at sea, not land, if all the cells around them are deeper than this
# fraction of a cell's size, and than the minimum.
_HOLE_RIM_SLOPE = 0.05
_MIN_HOLE_RIM_DEPTH_M = 10.0
_DRY, _COASTAL, _OFFSHORE = range(3)


def _get_hole_rim_elevation(spec: GridSpec) -> float:
    cell_m = 1000 * KM_PER_DEGREE * spec.lat.step
    return -max(_MIN_HOLE_RIM_DEPTH_M, _HOLE_RIM_SLOPE * cell_m)


def list_edge_labels(labels: Array, is_periodic: bool) -> Array:
    """List the labels of the components that reach the edge of the grid."""
    return np.union1d(labels[[0, -1]], labels[:, [] if is_periodic else [0, -1]])


@dataclass(frozen=True, eq=False)
class Basins:
    """Connected areas below sea level, labelled from 1 on a coarse grid.

    The open sea is the largest, and any that reaches the grid's edge and so may be joined to it.
    """

    spec: GridSpec
    labels: Array
    is_open: Array

    @classmethod
    def find(cls, elevation: LazyGrid, window: Window) -> Self:
        """Find the basins in one window of an elevation grid."""
        factor = math.ceil(math.sqrt(window.size / MAX_BASIN_CELL_COUNT))
        spec = elevation.spec.select_window(window).coarsen(factor)
        values = elevation.resample(spec, spec.window, filled=False)
        is_submerged = values < 0
        if (is_empty := np.isnan(values)).any():
            patches = label_components(is_empty, spec.is_periodic)
            rims = np.full(patches.max() + 1, -np.inf, np.float32)
            neighbour_maxima = ndimage.maximum_filter(np.where(is_empty, -np.inf, values), 3)
            np.maximum.at(rims, patches[is_empty], neighbour_maxima[is_empty])
            is_hole = np.isfinite(rims) & (rims < _get_hole_rim_elevation(elevation.spec))
            is_submerged |= is_hole[patches]
        labels = label_components(is_submerged, spec.is_periodic)
        sizes = np.bincount(labels.ravel())
        sizes[0] = 0
        is_open = np.zeros(len(sizes), bool)
        is_open[sizes.argmax()] = True
        is_open[list_edge_labels(labels, spec.is_periodic)] = True
        is_open[0] = False
        return cls(spec, labels, is_open)

    def classify_cells(self, lon: Array, lat: Array) -> LazyGrid:
        """Class the open sea and basins with a measured position as offshore, and their shores."""
        is_sea = self.is_open.copy()
        is_inside = self.spec.contains_points(lon, lat)
        is_sea[self.labels[self.spec.find_cells(lon[is_inside], lat[is_inside])]] = True
        is_sea[0] = False
        is_offshore = is_sea[self.labels]
        mode = ("nearest", "wrap" if self.spec.is_periodic else "nearest")
        is_coastal = ndimage.maximum_filter(is_offshore, size=5, mode=mode) & (self.labels == 0)
        classes = np.select([is_offshore, is_coastal], [_OFFSHORE, _COASTAL], _DRY)
        return LazyGrid(self.spec, classes.astype(np.uint8))


def _is_above_sea_level(elevation: Array) -> Array:
    return (elevation >= 0).astype(np.float32)


@dataclass(frozen=True, eq=False)
class OceanMask:
    """Water by a grid of `codes`; else by `elevation` and the basins' `classes`; else everywhere.

    `water_level` is the result of `estimate_water_level`, if the `codes` mark a lake.
    """

    codes: LazyGrid | None = None
    elevation: LazyGrid | None = None
    classes: LazyGrid | None = None
    water_level: LazyGrid | None = None

    @property
    def is_unconstrained(self) -> bool:
        """Whether no grid says where the land is."""
        return self.codes is None and self.elevation is None

    def read(self, spec: GridSpec, window: Window, elevation: Array | None = None) -> Array:
        """Return whether each cell is sea. Pass the window's `elevation` if it has been read."""
        if self.codes is not None:
            return is_sea_code(self.codes.resample(spec, window, "nearest", filled=False))
        if self.elevation is None or self.classes is None:
            return np.ones(window.shape, bool)
        if elevation is None:
            elevation = self.elevation.resample(spec, window, filled=False)
        classes = self.classes.resample(spec, window, "nearest")
        is_sea = elevation < 0
        if ((elevation >= 0) & (classes > _DRY)).any():
            # Cubic interpolation overshoots beside a steep coast. Land needs a node of land.
            land = self.elevation.map_values(_is_above_sea_level).resample(spec, window, "linear")
            is_sea |= (land == 0) & ~np.isnan(elevation)
        if (is_hole := np.isnan(elevation) & (classes == _OFFSHORE)).any():
            filled = self.elevation.resample(spec, window)
            is_sea |= is_hole & ~(filled >= _get_hole_rim_elevation(self.elevation.spec))
        return is_sea & (classes > _DRY)


def is_sea_code(codes: Array) -> Array:
    """Return which values of a mask or TID grid stand for sea."""
    return (codes != 0) & ~np.isnan(codes)
