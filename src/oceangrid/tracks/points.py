"""Points as columns of arrays, sorted by latitude so that a tile can select those near it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import MAX_LONGITUDE_SCALE, compute_longitude_scale, wrap_longitude


class PointSource[Points](ABC):
    """Points in memory or in storage."""

    @abstractmethod
    def select_in_window(self, spec: GridSpec, window: Window) -> Points:
        """Select the points between the outermost nodes of `window`, which may cross the seam."""

    @abstractmethod
    def map_parts[Mapped: PointColumns](
        self, mapped_type: type[Mapped], function: Callable[[Points], Mapped]
    ) -> PointSource[Mapped]:
        """Apply `function` to each stored part of the points, when that part is first needed."""

    def select_within_km(self, spec: GridSpec, window: Window, radius_km: float) -> Points:
        """Select at least the points within `radius_km` of `window`, across a pole too."""
        padded = spec.pad_window_km(window, radius_km)
        latitudes = spec.lat.to_degrees([padded.row_start, padded.row_stop])
        if compute_longitude_scale(latitudes).max() >= MAX_LONGITUDE_SCALE:
            padded = padded.pad(0, math.ceil(180 / spec.lon.step))
        return self.select_in_window(spec, padded)


@dataclass(frozen=True, eq=False)
class PointColumns(PointSource):
    """Positions in degrees, from south to north. A subclass adds an array for each column."""

    lon: Array
    lat: Array

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Take the columns from a table, and sort them by latitude."""
        return cls(*(table[column.name].to_numpy() for column in fields(cls))).sort_by_latitude()

    @classmethod
    def concatenate(cls, point_sets: list[Self]) -> Self:
        """Combine any number of point sets."""
        point_sets = [points for points in point_sets if len(points)] or point_sets[:1]
        if len(point_sets) == 1:
            return point_sets[0]
        if not point_sets:
            return cls(*(np.empty(0) for _ in fields(cls)))
        columns = zip(*(points.columns for points in point_sets), strict=True)
        return cls(*map(np.concatenate, columns)).sort_by_latitude()

    def __len__(self) -> int:
        return len(self.lon)

    def __getitem__(self, selection: Array | slice) -> Self:
        if not isinstance(selection, slice) and selection.dtype == bool:
            selection = slice(None) if selection.all() else np.flatnonzero(selection)
        return type(self)(*(column[selection] for column in self.columns))

    @property
    def columns(self) -> list[Array]:
        """The arrays, in the order of the constructor."""
        return [getattr(self, column.name) for column in fields(self)]

    @property
    def nbytes(self) -> int:
        """The size of the arrays, in bytes."""
        return sum(column.nbytes for column in self.columns)

    def to_table(self) -> pd.DataFrame:
        """Convert to a table."""
        return pd.DataFrame(
            {column.name: getattr(self, column.name) for column in fields(self)}, copy=False
        )

    def sort_by_latitude(self) -> Self:
        """Sort from south to north, keeping the order of equal latitudes."""
        is_sorted = (self.lat[1:] >= self.lat[:-1]).all()
        return self if is_sorted else self[np.argsort(self.lat, kind="stable")]

    def map_parts[Mapped: PointColumns](
        self, mapped_type: type[Mapped], function: Callable[[Self], Mapped]
    ) -> Mapped:
        return function(self)

    def select_in_window(self, spec: GridSpec, window: Window) -> Self:
        west, east = spec.lon.to_degrees([window.column_start, window.column_stop - 1])
        south, north = spec.lat.to_degrees([window.row_start, window.row_stop - 1])
        band = self[slice(*np.searchsorted(self.lat, [south, north]))]
        east_offset = band.lon - west
        east_offset -= 360 * np.floor(east_offset / 360)  # the % operator is slow on floats
        is_inside = east_offset <= east - west
        return band if is_inside.all() else band[np.flatnonzero(is_inside)]

    def to_window_indices(self, spec: GridSpec, window: Window) -> tuple[Array, Array]:
        """Convert to fractional rows and columns, counted from the corner of `window`."""
        centre = float(spec.lon.to_degrees((window.column_start + window.column_stop - 1) / 2))
        columns = spec.lon.to_index(wrap_longitude(self.lon, centre))
        return spec.lat.to_index(self.lat) - window.row_start, columns - window.column_start


@dataclass(frozen=True, eq=False)
class PointValues(PointColumns):
    """Points with a `value` in m or mGal."""

    value: Array
