"""The measured cells of one window of a grid, in coordinate (sparse) form."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array

GAUSSIAN_FACTOR = 1.96  # a 95% half-width, in standard deviations


@dataclass(frozen=True, eq=False)
class MeasuredCells:
    """Equal-length arrays with one entry per measured cell, sorted by row and then column.

    Attributes
    ----------
    row, column : int32 array
        Indices on the output grid. They may be negative or past its size, in the margin or
        unwrapped across the seam to match the window that was read.
    row_offset, column_offset : float32 array
        Position of the measurements' centroid relative to the cell centre, in cells.
    value : float32 array
        Robust value at the centroid, in m or mGal.
    variance : float32 array
        Error variance of `value`, in m² or mGal².
    scatter : float32 array
        Variance of the cell's measurements about their local plane, in m² or mGal²; 0 if unknown.
    count : uint32 array
        Number of accepted measurements.
    source_id : uint32 array
        Identifier of the track or survey with the most weight.
    """

    row: Array
    column: Array
    row_offset: Array
    column_offset: Array
    value: Array
    variance: Array
    scatter: Array
    count: Array
    source_id: Array

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        """Combine disjoint sets of cells."""
        cells = cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))
        return cells[np.argsort((cells.row.astype(np.int64) << 32) + cells.column, kind="stable")]

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, selection: Array | slice) -> Self:
        if not isinstance(selection, slice) and selection.dtype == bool:
            selection = slice(None) if selection.all() else np.flatnonzero(selection)
        return type(self)(*(array[selection] for array in self.arrays))

    @property
    def arrays(self) -> list[Array]:
        """The attributes, in the order of the constructor."""
        return [getattr(self, attribute.name) for attribute in fields(self)]

    @property
    def half_width(self) -> Array:
        """The 95% half-width for a new measurement in each cell, in m or mGal."""
        return GAUSSIAN_FACTOR * np.sqrt(self.variance + self.scatter)

    def get_flat_indices(self, window: Window) -> Array:
        """Return the index of each cell in the flattened `window`, which must contain them."""
        rows = self.row - np.int64(window.row_start)
        return rows * window.shape[1] + (self.column - window.column_start)

    def select_in_window(self, window: Window) -> Self:
        """Select the cells that lie in `window`."""
        band = self[slice(*np.searchsorted(self.row, [window.row_start, window.row_stop]))]
        return band[(band.column >= window.column_start) & (band.column < window.column_stop)]
