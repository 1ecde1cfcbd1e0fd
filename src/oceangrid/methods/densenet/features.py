"""The bathymetry paper's input patches: 16×16 cells of five grids and four position encodings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oceangrid.grid.derived_fields import DERIVED_ROLES, derive_gradient_grids
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region
from oceangrid.grid.window import Window
from oceangrid.methods.context import PredictionContext
from oceangrid.numerics.jit import Array
from oceangrid.storage.grid_cache import compute_required_window

PATCH_SIZE = 16
CENTRE_INDEX = 8
GRID_ROLES = ("vgg", "gravity", "xi", "eta", "reference")
CHANNEL_NAMES = (*GRID_ROLES, "sin lon", "cos lon", "sin lat", "cos lat")
PATCH_SHAPE = (PATCH_SIZE, PATCH_SIZE, len(CHANNEL_NAMES))
DERIVATION_HALO_DEGREES = 2.0  # gravity beyond the region that the derived grids depend on


def add_derived_grids(grids: dict[str, LazyGrid], region: Region) -> dict[str, LazyGrid]:
    """Return `grids` with any missing VGG, ξ or η derived from its gravity grid."""
    if set(DERIVED_ROLES) <= set(grids):
        return grids
    window = compute_required_window(grids["gravity"], region, DERIVATION_HALO_DEGREES)
    return derive_gradient_grids(grids["gravity"], window) | grids


@dataclass(frozen=True, eq=False)
class PatchExtractor:
    """A sliding-window view of the channels, and the index of each cell's patch in that view."""

    patch_view: Array
    rows: Array
    columns: Array

    @classmethod
    def from_cells(cls, context: PredictionContext, rows: Array, columns: Array) -> Self:
        """Read the channels around nearby cells of the output grid. Missing data is NaN."""
        if "derived" not in context.cache:
            context.cache["derived"] = add_derived_grids(context.grids, context.spec.region)
        grids = context.cache["derived"]
        window = Window.from_indices(rows, columns).pad(CENTRE_INDEX, CENTRE_INDEX)
        lon, lat = np.radians(np.meshgrid(*context.spec.get_coordinates(window)))
        channels = [grids[role].resample(context.spec, window) for role in GRID_ROLES]
        channels += [np.sin(lon), np.cos(lon), np.sin(lat), np.cos(lat)]
        stacked = np.stack(channels, axis=-1, dtype=np.float32)
        return cls(
            np.lib.stride_tricks.sliding_window_view(stacked, PATCH_SHAPE)[:, :, 0],
            rows - window.row_start - CENTRE_INDEX,
            columns - window.column_start - CENTRE_INDEX,
        )

    def extract_patches(self, indices: Array | slice = slice(None)) -> Array:
        """Return the (cell, y, x, channel) patches of the cells at `indices`."""
        return self.patch_view[self.rows[indices], self.columns[indices]]


def gather_patches(context: PredictionContext, rows: Array, columns: Array) -> Array:
    """Return the (cell, y, x, channel) patches of nearby cells, each centred at `CENTRE_INDEX`."""
    return PatchExtractor.from_cells(context, rows, columns).extract_patches()
