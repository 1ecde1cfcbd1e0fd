"""Parquet tables, and tables that are partitioned by region."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow
import pyarrow.parquet

from oceangrid.errors import OutputError
from oceangrid.grid.region import Region
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import PartitionIndex


def _parse_table(
    data: bytes, columns: list[str] | None = None, categorical: list[str] | None = None
) -> pd.DataFrame:
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=categorical)
    # Tasks already run in parallel, and Arrow's threads would only compete with them.
    table = file.read(columns, use_threads=False, use_pandas_metadata=True)
    return table.to_pandas(use_threads=False, split_blocks=columns is not None)


def read_table(
    file: StoragePath, columns: list[str] | None = None, categorical: list[str] | None = None
) -> pd.DataFrame:
    """Read a Parquet file that oceangrid wrote, or those of `columns` that it has."""
    with file.translate_read_errors(OutputError):
        return _parse_table(file.read_bytes(), columns, categorical)


def read_optional_table(file: StoragePath) -> pd.DataFrame | None:
    """Read a Parquet file that oceangrid wrote, or return None if it does not exist."""
    with file.translate_read_errors(OutputError):
        data = file.read_optional_bytes()
        return None if data is None else _parse_table(data)


def write_table(file: StoragePath, table: pd.DataFrame) -> StoragePath:
    """Write a table with its index, and return `file`. Categorical columns are read as text."""
    arrow_table = pyarrow.Table.from_pandas(table, preserve_index=True, nthreads=1)
    types = dict(zip(arrow_table.column_names, arrow_table.schema.types, strict=True))
    # These encodings are faster and smaller than dictionaries of numbers.
    encodings = {n: "DELTA_BINARY_PACKED" for n in types if pyarrow.types.is_integer(types[n])}
    encodings |= {n: "BYTE_STREAM_SPLIT" for n in types if pyarrow.types.is_floating(types[n])}
    stream = pyarrow.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(
        stream,
        arrow_table.schema,
        compression="lz4",
        use_dictionary=[name for name in types if name not in encodings],
        column_encoding=encodings,
        write_statistics=False,
        write_batch_size=2**15,
        store_schema=False,
    ) as writer:
        writer.write_table(arrow_table, max(len(table), 1))
        writer.add_key_value_metadata(arrow_table.schema.metadata)
    file.write_bytes(memoryview(stream.getvalue()))
    return file


@dataclass(frozen=True)
class PartitionedTable:
    """A directory of Parquet files, one per box, which pandas and Dask read as one table."""

    directory: StoragePath

    @property
    def _index_file(self) -> StoragePath:
        return self.directory / "_parts.json"  # Parquet readers skip names that start with "_"

    def get_partition_path(self, number: int) -> StoragePath:
        """Return the file of the partition with index `number`."""
        return self.directory / f"part-{number:05}.parquet"

    def write_index(self, boxes: list[Region]) -> None:
        """Record the box of each partition, after all partitions are written."""
        PartitionIndex.model_validate({"boxes": [b.bounds for b in boxes]}).write(self._index_file)

    @cached_property
    def boxes(self) -> list[Region]:
        """The box of each partition; empty if the table does not exist."""
        index = PartitionIndex.read_optional(self._index_file)
        return [Region(*bounds) for bounds in index.boxes] if index else []

    def _list_partitions(self) -> list[StoragePath]:
        return [self.get_partition_path(index) for index in range(len(self.boxes))]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return map(read_table, self._list_partitions())
