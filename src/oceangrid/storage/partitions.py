"""Tables of points in spatial partitions, each held in memory or in Parquet files."""

from dataclasses import dataclass, replace

import pandas as pd

from oceangrid.errors import OutputError
from oceangrid.grid.region import Region
from oceangrid.storage.path import StoragePath
from oceangrid.storage.tables import PartitionedTable, read_table, write_table


@dataclass(frozen=True, eq=False)
class Partition:
    """The rows of a table that lie in one `box`."""

    index: int
    box: Region
    content: pd.DataFrame | StoragePath

    def read(
        self, columns: list[str] | None = None, categorical: list[str] | None = None
    ) -> pd.DataFrame:
        """Return the rows with those `columns` that exist, of which some may be `categorical`."""
        if isinstance(self.content, StoragePath):
            return read_table(self.content, columns, categorical)
        table = self.content if columns is None else self.content.filter(columns)
        return table.astype(dict.fromkeys(categorical or [], "category"))


def open_partitions(directory: StoragePath) -> list[Partition]:
    """List the partitions of a stored table without reading them; none if there is no table."""
    table = PartitionedTable(directory)
    return [
        Partition(index, box, table.get_partition_path(index))
        for index, box in enumerate(table.boxes)
    ]


def load_partitions(partitions: list[Partition]) -> list[Partition]:
    """Read partitions into memory, so that they outlive their files."""
    return [replace(partition, content=partition.read()) for partition in partitions]


def save_partitions(partitions: list[Partition], directory: StoragePath) -> None:
    """Store partitions as one table, one at a time. Write nothing if there are none."""
    table = PartitionedTable(directory)
    for index, partition in enumerate(partitions):
        target = table.get_partition_path(index)
        if isinstance(partition.content, StoragePath):
            with partition.content.translate_read_errors(OutputError):
                target.write_bytes(partition.content.read_bytes())
        else:
            write_table(target, partition.read())
    if partitions:
        table.write_index([partition.box for partition in partitions])
