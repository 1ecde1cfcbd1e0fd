"""The last stage: level each partition, store its points, and reduce them to cell records."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oceangrid.grid.region import Region
from oceangrid.ingestion.batch import FLAG_NAMES, PointBatch
from oceangrid.ingestion.levelling import Levelling, tabulate_corrections
from oceangrid.ingestion.measurements import Measurements
from oceangrid.ingestion.partition_reader import PartitionReader
from oceangrid.ingestion.state import IngestionState, ScreenedPartition
from oceangrid.schema import QualityFlag
from oceangrid.storage.partitions import open_partitions
from oceangrid.storage.path import StoragePath
from oceangrid.storage.tables import PartitionedTable, write_table
from oceangrid.tracks.measurements.records import (
    REFERENCE_SOURCE_ID,
    LevelledPoints,
    assign_source_ids,
    reduce_points,
)

OUTSIDE_REGION = "outside the region"
_SOURCE_TYPES = {
    "source_id": "uint32",
    "name": "str",
    "kind": "str",
    "count": "Int64",
    "flag": "str",
}

type PointObserver = Callable[[PointBatch], Any]


@dataclass(frozen=True, eq=False)
class Destination:
    """Where the measurements are stored.

    Attributes
    ----------
    directory : StoragePath
        Receives tracks.parquet, measurements.parquet and sources.parquet.
    corrections : StoragePath or None
        Receives the flags and corrections that a new model keeps for its cruises.
    observer : callable or None
        Applied on the workers to the levelled points of each partition.
    """

    directory: StoragePath
    corrections: StoragePath | None = None
    observer: PointObserver | None = None


class _StoredPartition(NamedTuple):
    record_box: Region
    counts: pd.Series  # of the used points, by source id
    observation: Any


@dataclass(frozen=True, eq=False)
class _PartitionWriter:
    reader: PartitionReader
    levelling: Levelling
    destination: Destination

    def __call__(self, partition: ScreenedPartition) -> _StoredPartition:
        destination = self.destination
        points = self.reader.read_screened(partition)
        is_owned = self.reader.get_owned_mask(points, partition.box)
        points, method_columns = self.levelling.level_points(points, partition.box)
        points = points[is_owned]

        def write(directory: StoragePath, table: pd.DataFrame) -> None:
            write_table(PartitionedTable(directory).get_partition_path(partition.index), table)

        if destination.corrections:
            is_levelled = self.levelling.get_levelled_mask(points)
            write(destination.corrections, tabulate_corrections(points, is_levelled))
        write(destination.directory / "tracks.parquet", self._tabulate(points, method_columns))
        records = self._reduce(points[~np.isnan(points.correction)])
        write(destination.directory / "measurements.parquet", records)
        box = Region(0, 0, -91, -91)  # no window intersects it
        if len(records):
            lon, lat = records.lon.to_numpy(), records.lat.to_numpy()
            box = Region(*map(float, (lon.min(), lon.max(), lat[0], lat[-1])))
        observation = destination.observer(points) if destination.observer else None
        return _StoredPartition(box, records.groupby("source_id")["count"].sum(), observation)

    @cached_property
    def _withheld_labels(self) -> pd.Index:
        annotations = self.levelling.annotations
        labels = annotations.index[annotations.withheld]
        labels.get_indexer([0])  # builds the hash table, which is not safe among threads
        return labels

    def _tabulate(self, points: PointBatch, method_columns: pd.DataFrame) -> pd.DataFrame:
        """Build a partition of tracks.parquet. All partitions have the same columns."""
        inputs = self.reader.inputs
        is_needed = {
            "number": False,
            "uncertainty": points.parts.has_uncertainty.any(),
            "priority": points.parts.priority.any(),
            "water_level": inputs.water_level is not None and inputs.task.quantity == "elevation",
        }
        table = points.to_table("file", "priority").rename(columns={"value": inputs.task.quantity})
        table = table.drop(columns=[name for name, is_kept in is_needed.items() if not is_kept])
        annotations = self.levelling.annotations
        table["withheld"] = self._withheld_labels.get_indexer(table.index) >= 0
        if "zone" in annotations:
            table["zone"] = annotations.zone
        if not self.levelling.method.uses_measurement_layer:
            edited = method_columns.reindex(table.index, columns=["edited"]).edited
            table["edited"] = edited.eq(True)
        return table

    def _reduce(self, points: PointBatch) -> pd.DataFrame:
        parts = points.parts
        levelled = LevelledPoints(
            points.lon,
            points.lat,
            value=points.value - points.correction,
            uncertainty=points.uncertainty,
            noise=np.fmax(points.noise, 0),
            shared_variance=points.expand("shared_variance"),
            source_id=points.expand("source_id"),
            priority=points.expand("priority"),
            spacing_km=points.expand(parts.spacing_km.where(parts.is_swath).to_numpy()),
        )
        return reduce_points(levelled, self.reader.inputs.task, self.reader.inputs.spec).to_table()


def _list_sources(state: IngestionState, ids: dict[str, int], counts: pd.Series) -> pd.DataFrame:
    tracks = state.parts.drop_duplicates("track").set_index("track")
    rows: list[tuple[Any, ...]] = []
    if state.job.inputs.reference_source:
        rows.append((REFERENCE_SOURCE_ID, "reference", "reference", pd.NA, QualityFlag.ACCEPTED))
    for name, source_id in ids.items():
        kind, flag = "survey", OUTSIDE_REGION
        if name in tracks.index:
            kind = "survey" if tracks.is_raster[name] else "track"
            flag = FLAG_NAMES[tracks.flag[name]]
        rows.append((source_id, name, kind, counts.get(source_id, 0), flag))
    return pd.DataFrame(rows, columns=list(_SOURCE_TYPES)).astype(_SOURCE_TYPES)


def store_measurements(
    state: IngestionState, levelling: Levelling, destination: Destination
) -> tuple[Measurements, list[Any]]:
    """Store all measurements. Return them, and the observer's result for each partition."""
    ids = assign_source_ids([*state.parts.track, *state.skipped_rasters])
    parts = state.parts.assign(source_id=state.parts.track.map(ids).astype(np.uint32))
    reader = replace(PartitionReader.from_state(state), parts=parts)
    writer = _PartitionWriter(reader, levelling, destination)
    executor = state.job.executor.with_low_priority()  # a model may be trained meanwhile
    results = executor.map_partitions(writer, state.screened, "Storing measurements")
    tracks, records = (destination.directory / f"{n}.parquet" for n in ("tracks", "measurements"))
    counts = pd.Series()
    if results:
        for directory in filter(None, [tracks, destination.corrections]):
            PartitionedTable(directory).write_index([p.box for p in state.screened])
        PartitionedTable(records).write_index([result.record_box for result in results])
        counts = pd.concat([result.counts for result in results]).groupby(level=0).sum()
    sources = _list_sources(state, ids, counts)
    write_table(destination.directory / "sources.parquet", sources)
    measurements = Measurements(open_partitions(tracks), open_partitions(records), sources)
    return measurements, [result.observation for result in results]
