"""Grid geometry: the node coordinates of an `Axis` and a `GridSpec`."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from oceangrid.errors import ParameterError
from oceangrid.grid.region import Region, count_steps, format_spacing
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale, wrap_longitude


@dataclass(frozen=True)
class Axis:
    """Ascending node coordinates, extrapolated linearly beyond both ends.

    A node is the position of a value, for both gridline and pixel registration.

    Attributes
    ----------
    first : float
        Coordinate of node 0, in degrees.
    step : float
        Node spacing in degrees; the mean spacing if `nodes` is given.
    size : int
        Number of nodes.
    nodes : tuple of float or None
        All coordinates in degrees, if the spacing is non-uniform, as for Mercator rows.
    """

    first: float
    step: float
    size: int
    nodes: tuple[float, ...] | None = field(default=None, repr=False)

    def to_degrees(self, index: ArrayLike) -> Array:
        """Convert fractional indices to coordinates in degrees."""
        index = np.asarray(index)
        if self.nodes is None:
            return self.first + index * self.step
        return _interpolate_linear(index, np.arange(self.size), np.asarray(self.nodes))

    def to_index(self, degrees: ArrayLike) -> Array:
        """Convert coordinates in degrees to fractional indices, without wrapping."""
        degrees = np.asarray(degrees)
        if self.nodes is None:
            indices = degrees - float(self.first)
            indices /= self.step
            return indices
        return _interpolate_linear(degrees, np.asarray(self.nodes), np.arange(self.size))

    def select_range(self, start: int, stop: int) -> Axis:
        """Select the nodes in the half-open index range from `start` to `stop`."""
        nodes = None if self.nodes is None else self.nodes[start:stop]
        return Axis(float(self.to_degrees(start)), self.step, stop - start, nodes)

    def coarsen(self, factor: int) -> Axis:
        """Cover the same extent with at least two uniform cells of about `factor` steps each."""
        if factor == 1:
            return self
        size = max(self.size // factor, 2)
        step = self.step * self.size / size
        return Axis(self.first + (step - self.step) / 2, step, size)

    def shift(self, degrees: float) -> Axis:
        """Add `degrees` to every coordinate."""
        nodes = self.nodes and tuple(node + degrees for node in self.nodes)
        return Axis(self.first + degrees, self.step, self.size, nodes)

    @property
    def values(self) -> Array:
        """The (size,) node coordinates, in degrees."""
        return self.to_degrees(np.arange(self.size))


def _interpolate_linear(x: Array, knots: Array, values: Array) -> Array:
    """Interpolate like `numpy.interp`, but extrapolate the first and last segments."""
    segment = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    offset = x - knots[segment]
    return values[segment] + offset * np.diff(values)[segment] / np.diff(knots)[segment]


@dataclass(frozen=True)
class GridSpec:
    """The node coordinates of a longitude-latitude grid. Arrays on it have shape (lat, lon).

    Attributes
    ----------
    lon : Axis
        Longitudes of the columns, in degrees. They wrap if they span 360 degrees.
    lat : Axis
        Latitudes of the rows, in degrees. They never wrap.
    """

    lon: Axis
    lat: Axis

    @classmethod
    def from_region(cls, region: Region, spacing: float) -> Self:
        """Create a pixel-registered grid.

        Parameters
        ----------
        region : Region
            The outer cell edges. East and north are rounded up to a whole number of cells.
        spacing : float
            Cell size along both axes, in degrees.

        Returns
        -------
        GridSpec
            The cell centres.

        Raises
        ------
        ParameterError
            If rounding up moves a cell centre past the pole or exceeds 360 degrees of longitude.
        """
        column_count = count_steps(region.east - region.west, spacing)
        row_count = count_steps(region.north - region.south, spacing)
        last_lat = region.south + (row_count - 0.5) * spacing
        if column_count * spacing > 360 + spacing / 100 or last_lat > 90:
            raise ParameterError(
                f"Invalid spacing={format_spacing(spacing)!r}: it does not divide the region "
                f"{region}, and an extra cell would pass the pole or overlap the first column. "
                "Use a spacing that divides the region."
            )
        lon = Axis(region.west + spacing / 2, spacing, column_count)
        lat = Axis(region.south + spacing / 2, spacing, row_count)
        return cls(lon, lat)

    @property
    def shape(self) -> tuple[int, int]:
        """The row count and the column count."""
        return self.lat.size, self.lon.size

    @property
    def window(self) -> Window:
        """The window that covers the whole grid."""
        return Window(0, self.lat.size, 0, self.lon.size)

    @property
    def is_periodic(self) -> bool:
        """Whether the columns span 360 degrees, to within 1% of a cell."""
        return abs(self.lon.size * self.lon.step - 360) < self.lon.step / 100

    @property
    def region(self) -> Region:
        """The outer cell edges in degrees, clipped at the poles."""
        edges = [axis.to_degrees([-0.5, axis.size - 0.5]) for axis in (self.lon, self.lat)]
        west, east, south, north = (round(float(edge), 10) + 0.0 for edge in np.ravel(edges))
        return Region(west, east, max(south, -90), min(north, 90))

    def shares_nodes(self, other: GridSpec) -> bool:
        """Return whether both grids have the same spacing, and coincide where they overlap."""
        offsets = np.array([self.lon.to_index(other.lon.first), self.lat.to_index(other.lat.first)])
        steps = np.divide([self.lon.step, self.lat.step], [other.lon.step, other.lat.step])
        return bool(abs(steps - 1).max() < 1e-9 and abs(offsets - offsets.round()).max() < 1e-6)

    def select_window(self, window: Window) -> GridSpec:
        """Select a subgrid.

        Parameters
        ----------
        window : Window
            Indices into this grid.

        Returns
        -------
        GridSpec
            The nodes of `window`, indexed from 0.
        """
        lon = self.lon.select_range(window.column_start, window.column_stop)
        lat = self.lat.select_range(window.row_start, window.row_stop)
        return GridSpec(lon, lat)

    def clip_window(self, window: Window) -> Window:
        """Clip a window to the grid.

        Parameters
        ----------
        window : Window
            Indices into this grid.

        Returns
        -------
        Window
            The intersection with the grid. Columns of a periodic grid are not clipped.
        """
        columns = (window.column_start, window.column_stop)
        if not self.is_periodic:
            columns = (max(window.column_start, 0), min(window.column_stop, self.lon.size))
        return Window(max(window.row_start, 0), min(window.row_stop, self.lat.size), *columns)

    def pad_window_km(self, window: Window, halo_km: float) -> Window:
        """Add a halo of a given distance to a window.

        Parameters
        ----------
        window : Window
            Indices into this grid.
        halo_km : float
            Minimum width of the halo on each side, in km. East-west distance is measured at the
            most poleward row, with `compute_longitude_scale`.

        Returns
        -------
        Window
            The padded window, not clipped to the grid.
        """
        row_halo = math.ceil(halo_km / KM_PER_DEGREE / self.lat.step)
        edge_lat = self.lat.to_degrees([window.row_start - row_halo, window.row_stop + row_halo])
        max_scale = float(compute_longitude_scale(edge_lat).max())
        column_halo = math.ceil(1.001 * max_scale * halo_km / KM_PER_DEGREE / self.lon.step)
        return window.pad(row_halo, column_halo)

    def build_padded_spec(self, step: float, margin: float) -> GridSpec:
        """Build a grid that covers this one and a margin, aligned with its south-west corner.

        Parameters
        ----------
        step : float
            Cell size in degrees. For a periodic grid it is rounded to a divisor of 360.
        margin : float
            Margin on each side, in degrees of latitude. The east-west margin covers the same
            distance, but never makes a regional grid periodic.

        Returns
        -------
        GridSpec
            The cell centres.
        """
        region = self.region
        if self.is_periodic:
            step = 360 / max(round(360 / step), 2)
        row_count = count_steps(region.north - region.south, step)
        column_count = count_steps(region.east - region.west, step)
        row_halo = math.ceil(margin / step)
        column_halo = 0
        if not self.is_periodic:
            max_scale = compute_longitude_scale(max(-region.south, region.north))
            max_column_halo = int(360 / step - column_count - 1) // 2
            column_halo = max(min(math.ceil(row_halo * max_scale), max_column_halo), 0)
        lon = Axis(region.west + (0.5 - column_halo) * step, step, column_count + 2 * column_halo)
        lat = Axis(region.south + (0.5 - row_halo) * step, step, row_count + 2 * row_halo)
        return GridSpec(lon, lat)

    def coarsen(self, factor: int) -> GridSpec:
        """Cover the same region with larger cells.

        Parameters
        ----------
        factor : int
            Approximate ratio of the new cell size to the current one.

        Returns
        -------
        GridSpec
            A uniform grid of at least 2×2 cells, or an equal grid if `factor` is 1.
        """
        return GridSpec(self.lon.coarsen(factor), self.lat.coarsen(factor))

    def get_coordinates(self, window: Window) -> tuple[Array, Array]:
        """Return the node coordinates of a window.

        Parameters
        ----------
        window : Window
            Indices into this grid.

        Returns
        -------
        lon : (column_count,) array
            Ascending longitudes in degrees, not wrapped.
        lat : (row_count,) array
            Ascending latitudes in degrees.
        """
        return self.lon.to_degrees(window.columns), self.lat.to_degrees(window.rows)

    def to_indices(self, lon: ArrayLike, lat: ArrayLike) -> tuple[Array, Array]:
        """Convert coordinates to fractional indices.

        Parameters
        ----------
        lon, lat : array_like
            Coordinates in degrees. Longitudes are wrapped to within 180 of the grid's centre.

        Returns
        -------
        rows, columns : float array
            Indices with the shapes of `lat` and `lon`; integers at the nodes.
        """
        centre_lon = float(self.lon.to_degrees((self.lon.size - 1) / 2))
        return self.lat.to_index(lat), self.lon.to_index(wrap_longitude(lon, centre_lon))

    def find_cells(self, lon: ArrayLike, lat: ArrayLike) -> tuple[Array, Array]:
        """Find the nearest node to each point.

        Parameters
        ----------
        lon, lat : array_like
            Coordinates in degrees; longitudes may be in any range.

        Returns
        -------
        rows, columns : int64 array
            Indices with the shapes of `lat` and `lon`, clipped to the grid.
        """
        rows, columns = map(round_to_index, self.to_indices(lon, lat))
        return rows.clip(0, self.lat.size - 1), columns.clip(0, self.lon.size - 1)

    def contains_points(self, lon: ArrayLike, lat: ArrayLike) -> Array:
        """Test whether points lie within the outer cell edges, inclusive.

        Parameters
        ----------
        lon, lat : array_like
            Coordinates in degrees; longitudes may be in any range.

        Returns
        -------
        bool array
            The broadcast shape of `lon` and `lat`. False for NaN.
        """
        return self.contains_indices(*self.to_indices(lon, lat))

    def contains_indices(self, rows: Array, columns: Array) -> Array:
        """Test whether fractional indices lie within the outer cell edges, inclusive.

        Parameters
        ----------
        rows, columns : float array
            Fractional indices; columns are not wrapped.

        Returns
        -------
        bool array
            The broadcast shape of `rows` and `columns`. False for NaN.
        """
        has_row = abs(rows - (self.lat.size - 1) / 2) <= self.lat.size / 2 + 1e-6
        has_column = abs(columns - (self.lon.size - 1) / 2) <= self.lon.size / 2 + 1e-6
        return has_row & has_column


def round_to_index(position: Array) -> Array:
    """Round fractional indices to int64. Ties round up, with a tolerance of 1e-6 cells."""
    return np.floor(position + 0.500001).astype(np.int64)
