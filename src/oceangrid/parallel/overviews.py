"""Overviews: block means of a large grid, for maps and previews."""

import math
from dataclasses import astuple
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import build_coordinates
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.parallel.executor import Executor
from oceangrid.storage.path import StoragePath
from oceangrid.storage.zarr_arrays import ArrayLayout, StoredArray, create_group

FIRST_FACTOR = 8  # grid cells along the side of a cell of the first overview
FACTOR_RATIO = 4  # between consecutive overviews
MIN_OVERVIEW_SIDE = 4096  # a grid with a longer side has overviews
_MAX_COARSEST_SIDE = 2048
_CHUNK_SIZE = 256
_BLOCK_SIZE = 4 * _CHUNK_SIZE  # a task writes whole chunks


def list_overview_factors(spec: GridSpec) -> list[int]:
    """Return the coarsening factor of each overview of a grid, finest first."""
    side = max(spec.shape)
    factors = [FIRST_FACTOR] if side > MIN_OVERVIEW_SIDE else []
    while factors and side > _MAX_COARSEST_SIDE * factors[-1]:
        factors.append(factors[-1] * FACTOR_RATIO)
    return factors


def build_overview_spec(spec: GridSpec, factor: int) -> GridSpec:
    """Return the spec of blocks from the south-west corner. The last block may be partial."""

    def coarsen_axis(axis: Axis) -> Axis:
        first = float(axis.to_degrees((factor - 1) / 2))
        return Axis(first, axis.step * factor, math.ceil(axis.size / factor))

    return GridSpec(coarsen_axis(spec.lon), coarsen_axis(spec.lat))


@jit_kernel
def compute_block_means(values: Array, factor: int) -> Array:
    """Average blocks of cells, ignoring NaN.

    Parameters
    ----------
    values : (row_count, column_count) float32 array
        Cell values, in any unit.
    factor : int
        Side length of a block, in cells. Blocks at the upper edges may be partial.

    Returns
    -------
    means : (ceil(row_count / factor), ceil(column_count / factor)) float32 array
        In the unit of `values`; NaN where a block has no finite cell.
    """
    row_count, column_count = values.shape
    means = np.empty((math.ceil(row_count / factor), math.ceil(column_count / factor)), np.float32)
    for block_row in range(len(means)):
        totals = np.zeros(column_count, np.float32)
        counts = np.zeros(column_count, np.float32)
        for row in values[block_row * factor : (block_row + 1) * factor]:
            for column in range(column_count):
                is_valid = row[column] == row[column]
                totals[column] += row[column] if is_valid else np.float32(0)
                counts[column] += np.float32(is_valid)
        for block_column in range(means.shape[1]):
            total = 0.0
            count = 0.0
            start = block_column * factor
            for column in range(start, min(start + factor, column_count)):
                total += totals[column]
                count += counts[column]
            means[block_row, block_column] = total / count if count else np.nan
    return means


def _write_block(source: StoragePath, target: StoragePath, item: tuple[str, Window]) -> None:
    name, window = item
    source_window = Window(*(FACTOR_RATIO * edge for edge in astuple(window)))
    means = compute_block_means(StoredArray(source / name)[source_window.slices], FACTOR_RATIO)
    StoredArray(target / name)[window.slices] = means


def write_coarser_overviews(
    executor: Executor, directory: StoragePath, spec: GridSpec, attrs: dict[str, dict[str, Any]]
) -> None:
    """Write each overview after the first from the previous one. `attrs` is by variable name."""
    for factor in list_overview_factors(spec)[1:]:
        group = directory / str(factor)
        overview_spec = build_overview_spec(spec, factor)
        sizes = dict(zip(("lat", "lon"), overview_spec.shape, strict=True))
        layouts = [
            ArrayLayout(name, sizes, np.float32, (_CHUNK_SIZE, _CHUNK_SIZE), attrs=attrs[name])
            for name in attrs
        ]
        create_group(group, build_coordinates(overview_spec), {}, layouts)
        write_block = partial(_write_block, directory / str(factor // FACTOR_RATIO), group)
        blocks = overview_spec.window.split(_BLOCK_SIZE, _BLOCK_SIZE)
        executor.map_items(write_block, list(product(attrs, blocks)), "Overviews")
