"""The vertical gravity gradient and the deflections of the vertical, derived from gravity.

No finite halo makes these operators exact. Long wavelengths are therefore transformed for the
whole grid on a coarser grid, and short wavelengths in blocks that are aligned with the gravity
grid and independent of the output tiles.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from oceangrid.grid.filters import apply_gaussian_blur, get_blur_radius
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.potential_fields import derive_gravity_gradients
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale

DERIVED_ROLES = ("vgg", "xi", "eta")
MAX_SINGLE_TRANSFORM_CELLS = 1_500_000  # larger grids are transformed in blocks
BLOCK_SIZE = 512  # cells
_BLOCK_HALO = 128  # cells
_COARSENING_FACTOR = 8
_LOG_SCALE_STEP = math.log(1.1)  # between the longitude scales of adjacent latitude bands


def derive_gradient_grids(gravity: LazyGrid, window: Window) -> dict[str, LazyGrid]:
    """Return lazy VGG (Eötvös), ξ and η (µrad) grids, by role, for a window of `gravity` (mGal)."""
    spec = gravity.spec.select_window(window)
    south, north = spec.lat.to_degrees([0, spec.lat.size - 1])
    row_count = round((north - south) / spec.lat.step) + 1
    uniform_lat = Axis(float(south), float(north - south) / (row_count - 1), row_count)
    return _GradientSource(gravity, GridSpec(spec.lon, uniform_lat)).build_grids()


@dataclass(frozen=True, eq=False)
class _GradientSource:
    """Computes and caches the derived components of `gravity` on the uniform grid `spec`."""

    gravity: LazyGrid
    spec: GridSpec

    def build_grids(self) -> dict[str, LazyGrid]:
        return {
            role: LazyGrid(self.spec, ComputedValues(partial(self._read_component, component)))
            for component, role in enumerate(DERIVED_ROLES)
        }

    @cached_property
    def _full_gradients(self) -> Array:
        window = self.spec.window
        values = self.gravity.resample(self.spec, window)
        return _transform_window(values, self.spec, window, self.spec.is_periodic)

    @cached_property
    def low_pass_gravity(self) -> LazyGrid:
        spec = self.spec.coarsen(_COARSENING_FACTOR)
        cell_means = LazyGrid(spec, self.gravity.resample(spec, spec.window))
        # The blur removes wavelengths that interpolation of the transforms would distort.
        radius = get_blur_radius(1)
        padded = cell_means.read(spec.window.pad(radius, radius))
        return LazyGrid(spec, apply_gaussian_blur(padded, 1.0, np.ones(spec.lat.size), spec.shape))

    @cached_property
    def _low_pass_gradients(self) -> dict[str, LazyGrid]:
        return _GradientSource(self.low_pass_gravity, self.low_pass_gravity.spec).build_grids()

    def _read_component(self, component: int, window: Window) -> Array:
        if self.spec.window.size <= MAX_SINGLE_TRANSFORM_CELLS:
            return self._full_gradients[window.slices][..., component]
        values = self._low_pass_gradients[DERIVED_ROLES[component]].resample(self.spec, window)
        aligned_window = replace(
            window,
            row_start=window.row_start // BLOCK_SIZE * BLOCK_SIZE,
            column_start=window.column_start // BLOCK_SIZE * BLOCK_SIZE,
        )
        for block in aligned_window.split(BLOCK_SIZE, BLOCK_SIZE):
            overlap = replace(
                block,
                row_start=max(block.row_start, window.row_start),
                column_start=max(block.column_start, window.column_start),
            )
            high_pass = _transform_high_pass_block(self, block.row_start, block.column_start)
            block_values = high_pass[..., component]
            values[overlap.get_slices_in(window)] += block_values[overlap.get_slices_in(block)]
        return values


@lru_cache(maxsize=32)
def _transform_high_pass_block(source: _GradientSource, row: int, column: int) -> Array:
    """Transform gravity minus its low-pass in the block that starts at (`row`, `column`)."""
    spec = source.spec
    block = Window(row, row + BLOCK_SIZE, column, column + BLOCK_SIZE)
    window = block.pad(_BLOCK_HALO, _BLOCK_HALO)
    values = source.gravity.resample(spec, window) - source.low_pass_gravity.resample(spec, window)
    return _transform_window(values, spec, window, False)[block.get_slices_in(window)].copy()


def _transform_window(gravity: Array, spec: GridSpec, window: Window, is_periodic: bool) -> Array:
    """Apply `derive_gravity_gradients` per latitude band, and blend the bands linearly by row."""
    longitude_scale = compute_longitude_scale(spec.lat.to_degrees(window.rows))
    row_bands = np.log(longitude_scale) / _LOG_SCALE_STEP
    dy_km = spec.lat.step * KM_PER_DEGREE
    gradients = np.zeros((*window.shape, len(DERIVED_ROLES)), np.float32)
    for band in range(math.floor(row_bands.min()), math.ceil(row_bands.max()) + 1):
        dx_km = spec.lon.step * KM_PER_DEGREE / math.exp(band * _LOG_SCALE_STEP)
        weights = np.maximum(1 - abs(row_bands - band), 0)[:, None, None]
        gradients += weights * derive_gravity_gradients(gravity, dy_km, dx_km, is_periodic)
    return gradients
