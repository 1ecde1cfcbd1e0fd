"""Windowed reads of a Dataset's variables that compute each Dask chunk once for all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr

from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.numerics.jit import Array

_CACHE_BYTES = 512 * 2**20
_MIN_CACHED_CHUNK_COUNT = 4  # a window with a halo touches this many


@dataclass(frozen=True, eq=False)
class DatasetLayers:
    """The variables of a Dataset as lazy grids.

    One task of a predicted Dataset yields all variables of a tile, so reading them one by one
    would repeat the prediction.
    """

    dataset: xr.Dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dataset,)  # without the cache

    @cached_property
    def _chunked(self) -> xr.Dataset:
        """The variables that are Dask arrays on (lat, lon), with common chunks."""
        names = [
            name
            for name, array in self.dataset.items()
            if array.chunks and array.dims == ("lat", "lon")
        ]
        return self.dataset[names].unify_chunks()

    @cached_property
    def _compute_chunk(self) -> Callable[[int, int], xr.Dataset]:
        chunked = self._chunked
        row_edges, column_edges = self._chunk_edges
        chunk_cell_count = max(chunked.chunks["lat"]) * max(chunked.chunks["lon"])
        cell_bytes = sum(array.dtype.itemsize for array in chunked.values())

        @lru_cache(max(_CACHE_BYTES // (chunk_cell_count * cell_bytes), _MIN_CACHED_CHUNK_COUNT))
        def compute_chunk(row: int, column: int) -> xr.Dataset:
            rows = slice(*row_edges[row : row + 2])
            columns = slice(*column_edges[column : column + 2])
            return chunked.isel(lat=rows, lon=columns).compute(scheduler="synchronous")

        return compute_chunk

    @cached_property
    def _chunk_edges(self) -> list[Array]:
        return [np.cumsum([0, *self._chunked.chunks[dim]]) for dim in ("lat", "lon")]

    def _read_window(self, name: str, window: Window) -> Array:
        rows, columns = (
            _split_at_edges(part, edges)
            for part, edges in zip(window.slices, self._chunk_edges, strict=True)
        )
        return np.block(
            [
                [
                    self._compute_chunk(row, column)[name].values[row_slice, column_slice]
                    for column, column_slice in columns
                ]
                for row, row_slice in rows
            ]
        )

    def open_layer(self, name: str) -> LazyGrid:
        """Open the variable `name` on ascending longitudes and latitudes."""
        array = self.dataset[name]
        grid = to_lazy_grid(array, name)
        spec = grid.spec
        is_in_order = (
            name in self._chunked
            and spec.shape == array.shape
            and np.allclose(spec.lon.values, array.lon, rtol=0, atol=spec.lon.step / 4)
            and np.allclose(spec.lat.values, array.lat, rtol=0, atol=spec.lat.step / 4)
        )
        if not is_in_order:
            return grid
        return replace(grid, values=ComputedValues(partial(self._read_window, name)))


def _split_at_edges(part: slice, edges: Array) -> list[tuple[int, slice]]:
    """Return the index of each chunk that `part` overlaps, and the slice within that chunk."""
    first, last = np.searchsorted(edges, [part.start, part.stop - 1], "right") - 1
    return [
        (index, slice(max(part.start - edges[index], 0), part.stop - edges[index]))
        for index in range(first, last + 1)
    ]
