"""Tracks in Parquet."""

from collections.abc import Iterator

import pandas as pd
import pyarrow.parquet

from oceangrid.formats.splits import FileSplit
from oceangrid.formats.tracks.base import RawTracks, TrackFile, TrackFormat
from oceangrid.formats.tracks.frames import select_frame_columns
from oceangrid.storage.path import StoragePath

_MIN_ROW_BYTES = 20  # gridded positions compress to far less, but take as much memory


def read_parquet(file: TrackFile) -> RawTracks:
    """Read the file or its split, indexed by row."""
    with file.path.open() as stream:
        if file.split is None:
            return select_frame_columns(pd.read_parquet(stream), file, file.path)
        frame = pyarrow.parquet.ParquetFile(stream).read_row_groups(file.split.span).to_pandas()
    raw = select_frame_columns(frame, file, file.path)
    return RawTracks(raw.frame.set_axis(raw.frame.index + file.split.skipped_count), raw.labels)


def split_parquet(path: StoragePath, size: int) -> Iterator[FileSplit]:
    """Yield runs of row groups of about `size` bytes, counting at least `_MIN_ROW_BYTES` a row."""
    with path.open() as stream:
        metadata = pyarrow.parquet.read_metadata(stream)
    file_bytes = max(path.size, _MIN_ROW_BYTES * metadata.num_rows)
    start = skipped_row_count = row_count = 0
    for stop in range(1, metadata.num_row_groups + 1):
        row_count += metadata.row_group(stop - 1).num_rows
        split_bytes = file_bytes * row_count // max(metadata.num_rows, 1)
        if split_bytes >= size / 2 or stop == metadata.num_row_groups:
            yield FileSplit(range(start, stop), skipped_row_count, split_bytes)
            start = stop
            skipped_row_count += row_count
            row_count = 0


FORMAT = TrackFormat(
    "Parquet", lambda file, head: head.startswith(b"PAR1"), read_parquet, split_parquet
)
