"""The gravity paper's input patches: differences between a point and 8×8 surrounding nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array, jit_kernel

# A patch covers nodes i-3 to i+4, where node i is the south-west corner of the point's cell.
PATCH_SIZE = 8
CORNER_INDEX = 3
CHANNEL_NAMES = ("lon", "lat", "gravity", "geoid", "bathymetry", "sediment")
PATCH_SHAPE = (PATCH_SIZE, PATCH_SIZE, len(CHANNEL_NAMES))


def _stack_quantities(values: dict[str, Array]) -> Array:
    """Stack gravity, geoid, bathymetry and sediment from `values` by role, on a new last axis."""
    geoid = values["geoid"] if "geoid" in values else values["mss"] - values["mdt"]
    return np.stack([values["reference"], geoid, values["bathymetry"], values["sediment"]], axis=-1)


@dataclass(frozen=True, eq=False)
class PatchExtractor:
    """The grid values at nearby points and their nodes; see `_compute_differences`."""

    node_values: Array
    point_values: Array
    rows: Array
    columns: Array
    step: float

    @classmethod
    def from_points(
        cls, grids: dict[str, LazyGrid], step: float, rows: Array, columns: Array
    ) -> Self:
        """Read `grids` around the points at latitude ``rows * step`` and ``columns * step``."""
        spec = GridSpec(Axis(0, step, 1), Axis(0, step, 1))
        halo = CORNER_INDEX + 2
        window = Window.from_indices(np.floor(rows), np.floor(columns)).pad(halo, halo)
        lon, lat = columns * step, rows * step
        node_values = {role: grid.resample(spec, window) for role, grid in grids.items()}
        point_values = {role: grid.sample(lon, lat, filled=True) for role, grid in grids.items()}
        return cls(
            _stack_quantities(node_values),
            _stack_quantities(point_values),
            rows - window.row_start,
            columns - window.column_start,
            step,
        )

    def extract_patches(self, indices: Array | slice = slice(None)) -> Array:
        """Return the (point, y, x, channel) patches of the points at `indices`."""
        rows, columns = self.rows[indices], self.columns[indices]
        patches = np.empty((len(rows), *PATCH_SHAPE), np.float32)
        _compute_differences(
            self.node_values, self.point_values[indices], rows, columns, self.step, patches
        )
        return patches


def gather_patches(grids: dict[str, LazyGrid], step: float, rows: Array, columns: Array) -> Array:
    """Return the (point, y, x, channel) patches of nearby points; see `PatchExtractor`."""
    return PatchExtractor.from_points(grids, step, rows, columns).extract_patches()


@jit_kernel
def _compute_differences(
    node_values: Array, point_values: Array, rows: Array, columns: Array, step: float, out: Array
) -> None:
    """Compute point minus node for each channel and each of the 8×8 nodes around a point.

    Parameters
    ----------
    node_values : (row_count, column_count, 4) float32 array
        Gravity in mGal, and geoid height, elevation and sediment thickness in m, at the nodes.
    point_values : (point_count, 4) float array
        The same quantities at the points.
    rows, columns : (point_count,) float array
        Fractional indices of the points in `node_values`.
    step : float
        Node spacing, in degrees.
    out : (point_count, 8, 8, 6) float32 array
        Output: differences in longitude and latitude, in degrees, and in the four quantities.
        A difference that is NaN is written as 0.
    """
    for point in range(len(rows)):
        first_row = int(rows[point] + 1e-6) - CORNER_INDEX
        first_column = int(columns[point] + 1e-6) - CORNER_INDEX
        for j in range(PATCH_SIZE):
            for i in range(PATCH_SIZE):
                out[point, j, i, 0] = (columns[point] - first_column - i) * step
                out[point, j, i, 1] = (rows[point] - first_row - j) * step
                for quantity in range(node_values.shape[2]):
                    node_value = node_values[first_row + j, first_column + i, quantity]
                    difference = point_values[point, quantity] - node_value
                    out[point, j, i, 2 + quantity] = 0 if np.isnan(difference) else difference
