"""Run-length encoded masks, whose size depends on the number of runs and not on the grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from contourpy import contour_generator
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.grouping import expand_ranges
from oceangrid.numerics.jit import Array


def encode_runs(mask: Array, window: Window) -> Array:
    """Encode the `mask` of `window` as a (run_count, 3) array of row, column start and stop."""
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return np.c_[rows[::2] + window.row_start, columns.reshape(-1, 2) + window.column_start]


@dataclass(frozen=True, eq=False)
class RunLengthMask:
    """A set of cells as runs along rows, sorted by row and then by column.

    Attributes
    ----------
    spec : GridSpec
        The grid that the indices refer to.
    row, start, stop : (run_count,) int array
        Row and half-open column range of each run.
    """

    spec: GridSpec
    row: Array
    start: Array
    stop: Array

    @classmethod
    def concatenate(cls, spec: GridSpec, window_runs: list[Array]) -> Self:
        """Merge the results of `encode_runs` for disjoint windows of `spec`."""
        runs = np.concatenate(window_runs)
        return cls(spec, *runs[np.lexsort((runs[:, 1], runs[:, 0]))].T)

    def __getitem__(self, key: Array) -> RunLengthMask:
        return RunLengthMask(self.spec, self.row[key], self.start[key], self.stop[key])

    def _to_flat_index(self, row: Array, column: Array) -> Array:
        """Convert to row-major indices, with two padding columns that separate the rows."""
        return row * (self.spec.lon.size + 2) + column

    def label_components(self) -> Array:
        """Label each run with its eight-connected component, from 0; periodic grids wrap."""
        run_count = len(self.row)
        if not run_count:
            return np.empty(0, int)
        # A run at the west edge of a periodic grid is also queried just beyond the east edge.
        wrapped_runs = np.flatnonzero((self.start == 0) & self.spec.is_periodic)
        east_edge = np.full(len(wrapped_runs), self.spec.lon.size)
        query_runs = np.r_[np.arange(run_count), wrapped_runs]
        query_starts = np.r_[self.start, east_edge]
        query_stops = np.r_[self.stop, east_edge]
        starts = self._to_flat_index(self.row, self.start)
        stops = self._to_flat_index(self.row, self.stop)
        edges = []
        for row_offset in (-1, 0, 1):
            row = self.row[query_runs] + row_offset
            lower = np.searchsorted(stops, self._to_flat_index(row, query_starts))
            upper = np.searchsorted(starts, self._to_flat_index(row, query_stops), "right")
            query_indices, adjacent_runs = expand_ranges(lower, upper)
            edges.append([query_runs[query_indices], adjacent_runs])
        pairs = np.concatenate(edges, axis=1)
        graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (run_count, run_count))
        return connected_components(graph, directed=False)[1]

    def find_runs(self, lon: Array, lat: Array) -> Array:
        """Return the index of the run that contains each point (degrees), or -1."""
        cells = self._to_flat_index(*self.spec.find_cells(lon, lat))
        runs = np.searchsorted(self._to_flat_index(self.row, self.start), cells, "right") - 1
        stops = np.r_[self._to_flat_index(self.row, self.stop), 0]
        return np.where(cells < stops[runs], runs, -1)

    def to_polygons(self) -> list[list[list[list[float]]]]:
        """Convert to the coordinates of a GeoJSON MultiPolygon, split at the antimeridian."""
        window = Window.from_indices(self.row, np.r_[self.start, self.stop - 1])
        mask = np.zeros(window.shape)
        runs, columns = expand_ranges(self.start, self.stop)
        mask[self.row[runs] - window.row_start, columns - window.column_start] = 1
        lon, lat = self.spec.get_coordinates(window.pad(1, 1))
        longitude_offsets = 360 * np.floor((lon[1:-1] + 180) / 360)
        polygons = []
        for longitude_offset in np.unique(longitude_offsets):
            first, last = np.flatnonzero(longitude_offsets == longitude_offset)[[0, -1]]
            wrapped_lon = lon[first : last + 3] - longitude_offset
            padded_mask = np.pad(mask[:, first : last + 1], 1)
            generator = contour_generator(wrapped_lon, lat, padded_mask, fill_type="OuterOffset")
            for points, ring_offsets in zip(*generator.filled(0.5, 2), strict=True):
                vertices = np.clip(points, (-180, -90), (180, 90)).round(6)
                polygons.append([ring.tolist() for ring in np.split(vertices, ring_offsets[1:-1])])
        return polygons
