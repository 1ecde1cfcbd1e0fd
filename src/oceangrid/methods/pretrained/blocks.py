"""Training blocks: a compilation and the depths that were surveyed later, on the lattice."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region
from oceangrid.grid.window import Window
from oceangrid.methods.pretrained.features import FEATURE_HALO
from oceangrid.methods.pretrained.lattice import (
    ALIGNMENT,
    FINEST_SPACING,
    Lattice,
    compute_zone_positions,
)
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Executor
from oceangrid.storage.path import StoragePath
from oceangrid.storage.zarr_arrays import StoredArray, create_array, create_group

CORE_SIDE = 200  # cells; each later depth is in the core of one block
BLOCK_HALO = FEATURE_HALO + ALIGNMENT + 2
BLOCK_SIDE = CORE_SIDE + 2 * BLOCK_HALO
FULL_COVERAGE = 0.75
MIN_LATER_CELL_COUNT = 100
_MAX_GAP_COVERAGE = 0.02

# Opens the grids "compilation" and "tid", either "later" or both "newer" and "newer_tid", and
# optionally "gravity" and "base". It must be picklable.
type GridOpener = Callable[[], Mapping[str, LazyGrid]]


class Block(NamedTuple):
    """Square float32 arrays of `BLOCK_SIDE` cells, which are NaN where a grid has no value.

    Attributes
    ----------
    compilation : array
        The older release, in m.
    coverage : array
        The fraction of each cell that it took from soundings.
    later : array
        Elevations in m that were measured after it, in its gaps and in the block's core.
    base : array
        The predicted grid that the compilation was fitted onto, in m.
    gravity : array
        The free-air anomaly, in mGal.
    aspects : array
        The width of each cell over its height.
    """

    compilation: Array
    coverage: Array
    later: Array
    base: Array
    gravity: Array
    aspects: Array


class BlockLocation(NamedTuple):
    """The `core` of a block on a `lattice`, and its source."""

    open_grids: GridOpener
    lattice: Lattice
    core: Window


def list_block_locations(open_grids: GridOpener, region: Region) -> list[BlockLocation]:
    """Divide `region` into blocks, each on the lattice of its central latitude."""
    locations = []
    south, north = (round(lat / FINEST_SPACING) for lat in (region.south, region.north))
    for row in range(south, north, CORE_SIDE):
        row_stop = min(row + CORE_SIDE, north)
        centre = np.array([(row + row_stop) / 2 * FINEST_SPACING])
        lattice = Lattice(0, math.floor(compute_zone_positions(centre)[0] + 0.25))
        west, east = (round(lon / lattice.spec.lon.step) for lon in (region.west, region.east))
        cores = Window(row, row_stop, west, east).split(CORE_SIDE, CORE_SIDE)
        locations += [BlockLocation(open_grids, lattice, core) for core in cores]
    return locations


def _read_later(grids: Mapping[str, LazyGrid], lattice: Lattice, window: Window) -> Array:
    """Read the elevations of the cells that the later source has fully measured."""
    if "newer" in grids:
        coverage = lattice.read_coverage(grids["newer_tid"], window)
        values = lattice.read(grids["newer"], window)
    else:
        coverage, values = (
            lattice.read(grids["later"].map_values(function), window, "linear")
            for function in (np.isfinite, np.nan_to_num)
        )
        values /= np.maximum(coverage, FULL_COVERAGE)
    return np.where(coverage >= FULL_COVERAGE, values, np.nan)


def read_block(location: BlockLocation) -> Block:
    """Read one block with its halo."""
    open_grids, lattice, core = location
    grids = open_grids()
    row = core.row_start - BLOCK_HALO
    column = core.column_start - BLOCK_HALO
    window = Window(row, row + BLOCK_SIDE, column, column + BLOCK_SIDE)
    empty = np.full(window.shape, np.nan, np.float32)
    compilation, base, gravity = (
        lattice.read(grids[name], window) if name in grids else empty
        for name in ("compilation", "base", "gravity")
    )
    coverage = lattice.read_coverage(grids["tid"], window)
    later = empty.copy()
    later[core.get_slices_in(window)] = _read_later(grids, lattice, core)
    later[~((coverage <= _MAX_GAP_COVERAGE) & (compilation < 0) & (later < 0))] = np.nan
    aspects = np.broadcast_to(lattice.compute_aspects(window)[:, None], window.shape)
    return Block(compilation, coverage, later, base, gravity, aspects.astype(np.float32))


def _store_block(array: StoredArray, item: tuple[int, BlockLocation]) -> int:
    """Write a block that has enough later cells, and return their number."""
    index, location = item
    block = read_block(location)
    later_count = int(np.isfinite(block.later).sum())
    if later_count >= MIN_LATER_CELL_COUNT:
        array[index] = np.stack(block)
    return later_count


@dataclass(frozen=True, eq=False)
class BlockStore:
    """Blocks in a Zarr `array`, of which those with `MIN_LATER_CELL_COUNT` cells are written."""

    array: StoredArray
    later_counts: Array

    @classmethod
    def ingest(
        cls, locations: Sequence[BlockLocation], executor: Executor, path: StoragePath
    ) -> Self:
        """Read the blocks at `locations` into a new Zarr group at `path`."""
        shape = (len(locations), len(Block._fields), BLOCK_SIDE, BLOCK_SIDE)
        sizes = dict(zip(("block", "field", "y", "x"), shape, strict=True))
        create_group(path, {}, {})
        create_array(path, "blocks", sizes, np.float32, (1, *shape[1:]))
        array = StoredArray(path / "blocks")
        items = list(enumerate(locations))
        counts = executor.map_items(partial(_store_block, array), items, "Ingesting blocks")
        return cls(array, np.array(counts))

    @property
    def indices(self) -> Array:
        """The indices of the blocks that can be read."""
        return np.flatnonzero(self.later_counts >= MIN_LATER_CELL_COUNT)

    def read(self, index: int) -> Block:
        """Read one block."""
        return Block(*self.array[index])
