"""The stored measurements of a job: its points, their cell records, and their sources."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.methods.remove_restore.format1.stored_tracks import reduce_stored_tracks
from oceangrid.parallel.executor import Executor
from oceangrid.schema import QualityFlag
from oceangrid.storage.partitions import (
    Partition,
    load_partitions,
    open_partitions,
    save_partitions,
)
from oceangrid.storage.path import StoragePath
from oceangrid.storage.scratch import ScratchDirectory
from oceangrid.storage.tables import read_optional_table, write_table
from oceangrid.tasks import Task
from oceangrid.tracks.measurements.records import SourceRecords
from oceangrid.tracks.partitioned_points import PartitionedPointSource, open_point_source
from oceangrid.tracks.points import PointSource


def _load_records(rejected_ids: list[int], partition: Partition) -> SourceRecords:
    records = SourceRecords.from_table(partition.read([f.name for f in fields(SourceRecords)]))
    return records[~np.isin(records.source_id, rejected_ids)] if rejected_ids else records


@dataclass(frozen=True, eq=False)
class Measurements:
    """The partitions of `tracks` and of their `records`, and a table of the `sources`.

    The table has a row per source: `source_id`, `name`, `kind` ("track", "survey" or
    "reference"), `count` of accepted measurements, and a `flag` if the source is not used.
    Format 1 has neither records nor that table.
    """

    tracks: list[Partition]
    records: list[Partition]
    sources: pd.DataFrame | None
    scratch: ScratchDirectory | None = None  # which contains the files, and ends with this object

    @classmethod
    def open(cls, directory: StoragePath) -> Self:
        """Open the measurements of a version or saved model."""
        return cls(
            open_partitions(directory / "tracks.parquet"),
            open_partitions(directory / "measurements.parquet"),
            read_optional_table(directory / "sources.parquet"),
        )

    def save(self, directory: StoragePath) -> None:
        """Copy the measurements to `directory`."""
        save_partitions(self.tracks, directory / "tracks.parquet")
        save_partitions(self.records, directory / "measurements.parquet")
        if self.sources is not None:
            write_table(directory / "sources.parquet", self.sources)

    def load(self) -> Self:
        """Read the partitions into memory, so that they outlive their files."""
        tracks, records = map(load_partitions, (self.tracks, self.records))
        return replace(self, tracks=tracks, records=records)

    def open_records(
        self, task: Task, spec: GridSpec, executor: Executor
    ) -> tuple[PointSource[SourceRecords], SourceRecords]:
        """Return the records on `spec` of the sources without a flag, and an even subsample."""
        sources = self.sources
        rejected = (
            [] if sources is None else sources.source_id[sources.flag != QualityFlag.ACCEPTED]
        )
        load = partial(_load_records, list(rejected))
        source = PartitionedPointSource(SourceRecords, self.records, load)
        if not self.records:
            source = replace(
                source, partitions=self.tracks, load=partial(reduce_stored_tracks, task, spec)
            )
        return open_point_source(source, executor)
