"""Temporary storage of a job's points, from which a task reads the points of its partition.

A batch is written once, sorted by the cells of a small grid over its own extent, before the
partitions are known. A partition then reads only the byte ranges of the cells that it reaches.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from oceangrid.errors import OutputError
from oceangrid.grid.region import Region
from oceangrid.ingestion.batch import PointBatch, is_constant
from oceangrid.ingestion.partitions import get_halo_mask
from oceangrid.numerics.jit import Array
from oceangrid.storage.path import StoragePath

_MAX_SIDE = 64  # cells
_POINTS_PER_CELL = 512
_BATCH_LABEL_STRIDE = 2**32  # between the first labels of consecutive batches


@dataclass(frozen=True, eq=False)
class SpilledBatch:
    """A `file` of consecutive columns with these `dtypes`, and the `constants` among the columns.

    `bounds` has the first point of each cell of a square grid over `extent`, and then the count.
    `has_lines` says whether the order of the points matters.
    """

    file: StoragePath
    dtypes: dict[str, np.dtype[Any]]
    constants: dict[str, Any]
    extent: Region
    bounds: Array
    has_lines: bool

    @classmethod
    def write(cls, points: PointBatch, file: StoragePath) -> Self:
        """Write `points`, of which there is at least one, to `file`."""
        side = min(math.isqrt(len(points) // _POINTS_PER_CELL) + 1, _MAX_SIDE)
        extent = Region(points.lon.min(), points.lon.max(), points.lat.min(), points.lat.max())
        extent = extent.pad_degrees(1e-6)
        rows = (points.lat - extent.south) * (side / (extent.north - extent.south))
        columns = (points.lon - extent.west) * (side / (extent.east - extent.west))
        cells = rows.astype(np.uint16) * np.uint16(side) + columns.astype(np.uint16)
        order = np.argsort(cells, kind="stable")
        arrays = {
            name: array
            for name, array in points.columns.items()
            if not is_constant(array) or name == "lon"
        }
        dtypes = {name: array.dtype for name, array in arrays.items()}
        file.write_chunks(array.take(order).view(np.uint8).data for array in arrays.values())
        constants = {name: array[0] for name, array in points.columns.items() if name not in arrays}
        bounds = np.searchsorted(cells.take(order), np.arange(side**2 + 1, dtype=np.uint16))
        return cls(file, dtypes, constants, extent, bounds, not points.parts.is_swath.all())

    def read(self, box: Region) -> PointBatch | None:
        """Read the points in `box` and its halo; None if the batch is far from it."""
        extent = self.extent
        side = math.isqrt(len(self.bounds) - 1)
        width = (extent.east - extent.west) / side
        height = (extent.north - extent.south) / side
        rows, columns = np.indices((side, side)).reshape(2, -1) + 0.5
        centres = extent.west + width * columns, extent.south + height * rows
        is_reached = get_halo_mask(box, *centres, (0.51 * width, 0.51 * height))
        edges = np.flatnonzero(np.diff(is_reached, prepend=False, append=False))
        ranges = self.bounds[edges].reshape(-1, 2)
        if not len(ranges := ranges[ranges[:, 1] > ranges[:, 0]]):
            return None
        arrays = {}
        offset = 0
        for name, dtype in self.dtypes.items():
            with self.file.translate_read_errors(OutputError):
                chunks = self.file.read_ranges(*(offset + dtype.itemsize * ranges).T.tolist())
            arrays[name] = np.concatenate([np.frombuffer(chunk, dtype) for chunk in chunks])
            offset += dtype.itemsize * int(self.bounds[-1])
        points = PointBatch(pd.DataFrame(), **arrays, **self.constants)
        rows = np.flatnonzero(get_halo_mask(box, points.lon, points.lat))
        return points[
            rows[np.argsort(points.label[rows], kind="stable")] if self.has_lines else rows
        ]


@dataclass(frozen=True, eq=False)
class StoredBatch:
    """The batch with `index`, whose parts start at `first_part` among those of the job."""

    content: PointBatch | SpilledBatch
    index: int
    first_part: int

    def renumber(self, points: PointBatch) -> PointBatch:
        """Convert the parts and labels of some of this batch's `points` to those of the job."""
        label = points.label + np.int64(self.index * _BATCH_LABEL_STRIDE)
        return replace(points, part=points.part + self.first_part, label=label)


def read_points(batches: list[StoredBatch], parts: pd.DataFrame, box: Region) -> PointBatch | None:
    """Read the points in `box` and its halo, with lines in order. A batch in memory is whole."""
    selections = []
    for batch in batches:
        content = batch.content
        if points := content if isinstance(content, PointBatch) else content.read(box):
            selections.append(batch.renumber(points))
    return PointBatch.concatenate(selections, parts) if selections else None
