"""Rectangles of grid indices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from oceangrid.numerics.jit import Array


@dataclass(frozen=True)
class Window:
    """A rectangle of grid indices. It may extend beyond the grid, as a halo does.

    Attributes
    ----------
    row_start, row_stop : int
        Half-open row range. Rows ascend northwards.
    column_start, column_stop : int
        Half-open column range. Columns ascend eastwards.
    """

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int

    @classmethod
    def from_indices(cls, rows: Array, columns: Array) -> Self:
        """Create the bounding window of some cells.

        Parameters
        ----------
        rows, columns : array
            Non-empty arrays of whole-numbered indices.

        Returns
        -------
        Window
            The smallest window that contains every row and column.
        """
        return cls(int(rows.min()), int(rows.max()) + 1, int(columns.min()), int(columns.max()) + 1)

    @classmethod
    def from_slices(cls, slices: tuple[slice, slice]) -> Self:
        """Create the window of a row slice and a column slice, which both have explicit bounds."""
        rows, columns = slices
        return cls(rows.start, rows.stop, columns.start, columns.stop)

    @property
    def shape(self) -> tuple[int, int]:
        """The row count and the column count."""
        return self.row_stop - self.row_start, self.column_stop - self.column_start

    @property
    def size(self) -> int:
        """The cell count."""
        return math.prod(self.shape)

    @property
    def rows(self) -> Array:
        """The (row_count,) row indices."""
        return np.arange(self.row_start, self.row_stop)

    @property
    def columns(self) -> Array:
        """The (column_count,) column indices."""
        return np.arange(self.column_start, self.column_stop)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row slice and the column slice, for an array whose first cell is (0, 0)."""
        return slice(self.row_start, self.row_stop), slice(self.column_start, self.column_stop)

    def pad(self, row_halo: int, column_halo: int) -> Window:
        """Add a halo.

        Parameters
        ----------
        row_halo, column_halo : int
            Rows and columns to add on each side. Negative values shrink the window.

        Returns
        -------
        Window
            The padded window.
        """
        return Window(
            self.row_start - row_halo,
            self.row_stop + row_halo,
            self.column_start - column_halo,
            self.column_stop + column_halo,
        )

    def align(self, size: int) -> Window:
        """Move the edges outward to multiples of `size`."""
        return Window(
            self.row_start // size * size,
            -(-self.row_stop // size) * size,
            self.column_start // size * size,
            -(-self.column_stop // size) * size,
        )

    def intersect(self, other: Window) -> Window:
        """Return the cells that this window shares with `other`, which must overlap it."""
        return Window(
            max(self.row_start, other.row_start),
            min(self.row_stop, other.row_stop),
            max(self.column_start, other.column_start),
            min(self.column_stop, other.column_stop),
        )

    def get_slices_in(self, outer: Window) -> tuple[slice, slice]:
        """Return the slices that select this window from an array that covers another.

        Parameters
        ----------
        outer : Window
            The window of the array. Only its start indices are used.

        Returns
        -------
        tuple of slice
            The row slice and the column slice.
        """
        return (
            slice(self.row_start - outer.row_start, self.row_stop - outer.row_start),
            slice(self.column_start - outer.column_start, self.column_stop - outer.column_start),
        )

    def split(self, max_row_count: int, max_column_count: int) -> Iterator[Window]:
        """Partition the window into blocks.

        Parameters
        ----------
        max_row_count, max_column_count : int
            Shape of a block. The last block along each axis may be smaller.

        Yields
        ------
        Window
            Each block, in row-major order.
        """
        for row in range(self.row_start, self.row_stop, max_row_count):
            row_stop = min(row + max_row_count, self.row_stop)
            for column in range(self.column_start, self.column_stop, max_column_count):
                column_stop = min(column + max_column_count, self.column_stop)
                yield Window(row, row_stop, column, column_stop)
