"""Block medians and cell records from stored points, which are all that format 1 stores."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.working_grid import build_working_spec
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import SerialExecutor
from oceangrid.storage.partitions import Partition
from oceangrid.tasks import Task
from oceangrid.tracks.measurements.records import SourceRecords, reduce_sample
from oceangrid.tracks.medians import compute_block_medians
from oceangrid.tracks.partitioned_points import PartitionedPointSource, open_point_source
from oceangrid.tracks.points import PointSource, PointValues
from oceangrid.tracks.preparation import apply_corrections


def hash_track_names(names: Iterable[str]) -> Array:
    """Hash each name to a uint32 that is the same in any job."""
    return pd.util.hash_array(np.array(list(names), object)).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class BlockMedians(PointValues):
    """Block medians with the hash of their `track` and its `noise`, in m or mGal."""

    track: Array
    noise: Array

    @classmethod
    def from_points(cls, points: pd.DataFrame, spec: GridSpec) -> Self:
        """Compute the block medians of the levelled points that lie on `spec`."""
        points = points[spec.contains_points(points.lon, points.lat)]
        if points.empty:
            return cls.concatenate([])
        medians = compute_block_medians(points, spec).astype({"value": "f4", "noise": "f4"})
        codes, names = pd.factorize(medians.track)
        return cls.from_table(medians.assign(track=hash_track_names(names)[codes]))


def _read_used_points(task: Task, partition: Partition) -> pd.DataFrame:
    """Read the points that the grid uses, with their levelled `value`."""
    if "value" in (points := partition.read()):  # a sample, which is levelled already
        return points
    used = points[points.correction.notna()].rename(columns={task.quantity: "value"})
    return apply_corrections(used, used.correction.to_numpy())


def reduce_stored_tracks(task: Task, spec: GridSpec, partition: Partition) -> SourceRecords:
    """Reduce one partition of points to the cells of `spec`."""
    return reduce_sample(_read_used_points(task, partition), task, spec)


def _load_block_medians(task: Task, spec: GridSpec, partition: Partition) -> BlockMedians:
    return BlockMedians.from_points(_read_used_points(task, partition), spec)


def index_block_medians(
    tracks: list[Partition], task: Task, spec: GridSpec
) -> tuple[PointSource[BlockMedians], BlockMedians]:
    """Return the block medians on the working grid of the output `spec`, and a subsample."""
    load = partial(_load_block_medians, task, build_working_spec(spec))
    return open_point_source(PartitionedPointSource(BlockMedians, tracks, load), SerialExecutor())
