"""Reading of a partition's points on a worker."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oceangrid.grid.region import Region
from oceangrid.ingestion.batch import FLAG_CODES, PointBatch
from oceangrid.ingestion.grids import GridInputs
from oceangrid.ingestion.normalisation import normalise_points
from oceangrid.ingestion.partitions import get_partition_mask
from oceangrid.ingestion.spill import StoredBatch, read_points
from oceangrid.ingestion.state import IngestionState, ScreenedPartition
from oceangrid.numerics.jit import Array
from oceangrid.schema import QualityFlag


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """Reads the points of a partition and its halo, as far as the stages have decided on them."""

    inputs: GridInputs
    batches: list[StoredBatch]
    parts: pd.DataFrame

    @classmethod
    def from_state(cls, state: IngestionState) -> PartitionReader:
        return cls(state.job.inputs.copy_for_workers(), state.batches, state.parts)

    def read_normalised(self, box: Region) -> PointBatch | None:
        """Read the points before screening; None if there are none."""
        points = read_points(self.batches, self.parts, box)
        return points and normalise_points(points, self.inputs)

    def read_screened(self, partition: ScreenedPartition) -> PointBatch:
        """Read the points with their `flag` and `reference`."""
        points = self.read_normalised(partition.box)
        assert points is not None
        content = partition.findings
        data = content if isinstance(content, bytes) else content.read_bytes()
        reference = np.frombuffer(data, np.float32, len(points))
        return replace(
            points, reference=reference, flag=np.frombuffer(data, np.int8)[-len(points) :]
        )

    def get_owned_mask(self, points: PointBatch, box: Region) -> Array:
        """Mask the points in `box`, but for those in the job's margin that the reference lacks."""
        is_owned = get_partition_mask(box, points.lon, points.lat)
        rows = np.flatnonzero(points.flag == FLAG_CODES[QualityFlag.NO_REFERENCE])
        is_owned[rows] &= self.inputs.spec.contains_points(points.lon[rows], points.lat[rows])
        return is_owned
