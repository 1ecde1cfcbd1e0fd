"""Removal of withheld soundings from a reference that was compiled from them.

A compilation interpolates between its soundings, so a swath shapes the cells around it too. All
cells that are nearer to a withheld sounding than to a retained one are therefore masked. They are
refilled as a compiler would fill them: by interpolation, guided by gravity.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from oceangrid.grid import tid
from oceangrid.grid.chunk_cache import CachedValues, MemoryCache
from oceangrid.grid.filters import apply_gaussian_blur_km, pad_window_for_blur
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.robust import fit_huber_regression
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_cartesian
from oceangrid.tracks.sampling import sample_circle

_MAX_RADIUS_KM = 25.0
_RADIUS_CELLS = 12  # of the grid on which the mask and the fill are computed
_DETAIL_FRACTIONS = (0.1, 0.35)  # the σ of each normalised convolution, over the radius
_TREND_WEIGHT = 2.0  # residuals fade where the convolutions have less weight than this
_CHUNK_SIDE = 128
_CACHE_BYTES = 100 * 2**20
_PROBE_COUNT = 2000


def _cache_values(
    function: Callable[[Window], Array], shape: tuple[int, int] | None, chunk_side: int
) -> CachedValues:
    cache = MemoryCache(_CACHE_BYTES)
    return CachedValues(
        ComputedValues(function), shape, (chunk_side,) * 2, cache, merges_reads=False
    )


@dataclass(frozen=True, eq=False)
class _MaskedGrids:
    grids: Mapping[str, LazyGrid]
    withheld: KDTree
    retained: KDTree
    radius_km: float
    metres_per_mgal: float

    @cached_property
    def _spec(self) -> GridSpec:
        spacing = self.radius_km / _RADIUS_CELLS / KM_PER_DEGREE
        reference = self.grids["reference"].spec
        spacing = max(spacing, reference.lat.step)
        return GridSpec(
            Axis(reference.lon.first, spacing, 1), Axis(reference.lat.first, spacing, 1)
        )

    def _cache_grid(self, function: Callable[[Window], Array]) -> LazyGrid:
        return LazyGrid(self._spec, _cache_values(function, None, _CHUNK_SIDE), unbounded=True)

    @cached_property
    def _mask(self) -> LazyGrid:
        return self._cache_grid(self._compute_mask)

    @cached_property
    def _fill(self) -> LazyGrid:
        return self._cache_grid(self._compute_fill)

    def _compute_mask(self, window: Window) -> Array:
        lon, lat = self._spec.get_coordinates(window)
        nodes = to_cartesian(lon, lat[:, None])
        withheld_km = self.withheld.query(nodes, distance_upper_bound=self.radius_km)[0]
        mask = withheld_km <= self._spec.lat.step * KM_PER_DEGREE
        is_near = np.isfinite(withheld_km) & ~mask
        retained_km = self.retained.query(nodes[is_near], distance_upper_bound=self.radius_km)[0]
        mask[is_near] = withheld_km[is_near] < retained_km
        return mask.astype(np.float32)

    def _compute_slab(self, spec: GridSpec, window: Window) -> Array | float:
        if not self.metres_per_mgal:
            return 0.0
        return self.metres_per_mgal * np.nan_to_num(self.grids["gravity"].resample(spec, window))

    def _compute_fill(self, window: Window) -> Array:
        """Interpolate the reference minus the slab: a regional trend, and then its residuals."""
        spec = self._spec
        inner = pad_window_for_blur(_DETAIL_FRACTIONS[-1] * self.radius_km, spec, window)
        padded = pad_window_for_blur(self.radius_km, spec, inner)
        reference = self.grids["reference"]
        elevation = reference.resample(spec, padded)
        lon, lat = spec.get_coordinates(padded)
        is_source = (elevation < 0) & reference.spec.contains_points(lon, lat[:, None])
        values = (np.nan_to_num(elevation) - self._compute_slab(spec, padded)).astype(np.float32)
        # A masked cell has a trace of weight, for masks that are wider than the widest scale.
        weights = np.maximum(is_source * (1 - self._mask.read(padded)), np.float32(1e-6))
        trend = apply_gaussian_blur_km(values * weights, self.radius_km, spec, inner)
        trend /= apply_gaussian_blur_km(weights, self.radius_km, spec, inner)
        weights = np.ascontiguousarray(weights[inner.get_slices_in(padded)])
        residual = values[inner.get_slices_in(padded)] - trend
        total, weight = (
            sum(
                apply_gaussian_blur_km(array, fraction * self.radius_km, spec, window) / fraction**3
                for fraction in _DETAIL_FRACTIONS
            )
            for array in (residual * weights, weights)
        )
        return trend[window.get_slices_in(inner)] + total / (weight + _TREND_WEIGHT)

    def read_reference(self, window: Window) -> Array:
        grid = self.grids["reference"]
        values = grid.read(window)
        is_masked = (self._mask.resample(grid.spec, window, "nearest") > 0) & (values < 0)
        if not is_masked.any():
            return values
        fill = self._fill.resample(grid.spec, window) + self._compute_slab(grid.spec, window)
        return np.where(is_masked, np.minimum(fill, -1), values)

    def read_codes(self, window: Window) -> Array:
        grid = self.grids["tid"]
        codes = grid.read(window)
        is_masked = self._mask.resample(grid.spec, window, "nearest") > 0
        return np.where(is_masked & tid.contains_soundings(codes), tid.PREDICTED, codes)


def _fit_gravity_scale(
    grids: Mapping[str, LazyGrid], points: pd.DataFrame, radius_km: float
) -> float:
    """Regress the reference's local relief on that of gravity, in m per mGal."""
    if "gravity" not in grids:
        return 0.0
    probe = points.iloc[:: len(points) // _PROBE_COUNT + 1]
    lon, lat = probe.lon.to_numpy(), probe.lat.to_numpy()
    elevation, gravity = (
        grid.sample(lon, lat, filled=True) - sample_circle(grid, lon, lat, radius_km).mean(1)
        for grid in (grids["reference"], grids["gravity"])
    )
    is_known = np.isfinite(elevation + gravity)
    if is_known.sum() < 20:
        return 0.0
    return max(float(fit_huber_regression(gravity[is_known, None], elevation[is_known])[0]), 0.0)


def mask_reference(
    grids: Mapping[str, LazyGrid], withheld: pd.DataFrame, retained: pd.DataFrame
) -> dict[str, LazyGrid]:
    """Return `grids` with the reference and its TID grid as if `withheld` had not been measured.

    Parameters
    ----------
    grids : mapping of str to LazyGrid
        The input grids by role, with a `reference` of elevations in m.
    withheld, retained : pandas.DataFrame
        The `lon` and `lat`, in degrees, of the soundings to remove and of those that stay.

    Returns
    -------
    dict of str to LazyGrid
    """
    withheld_tree, retained_tree = (
        KDTree(to_cartesian(points.lon, points.lat), balanced_tree=False)
        for points in (withheld, retained)
    )
    probe = withheld_tree.data[:: len(withheld) // _PROBE_COUNT + 1]
    gap_km = float(np.quantile(retained_tree.query(probe)[0], 0.9))
    cell_km = grids["reference"].spec.lat.step * KM_PER_DEGREE
    radius_km = max(min(2 * gap_km, _MAX_RADIUS_KM), 4 * cell_km)
    scale = _fit_gravity_scale(grids, retained, radius_km)
    masked = _MaskedGrids(grids, withheld_tree, retained_tree, radius_km, scale)
    readers = {"reference": masked.read_reference, "tid": masked.read_codes}
    return dict(grids) | {
        role: replace(grid, values=_cache_values(readers[role], grid.spec.shape, 2 * _CHUNK_SIDE))
        for role, grid in grids.items()
        if role in readers
    }
