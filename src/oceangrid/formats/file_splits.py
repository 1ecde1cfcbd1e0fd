"""Division of a large track file into splits that are read independently."""

from oceangrid.formats.archives import is_archive
from oceangrid.formats.splits import FileSplit
from oceangrid.formats.tracks.base import TrackFile
from oceangrid.formats.tracks.registry import find_track_format
from oceangrid.storage.path import StoragePath


def find_file_splits(path: StoragePath, size: int) -> list[FileSplit]:
    """Return splits of about `size` bytes; none for an archive, or a format without a splitter."""
    with path.translate_read_errors():
        if is_archive(head := path.read_head()):
            return []
        splitter = find_track_format(TrackFile(path), head).splitter
        return list(splitter(path, size)) if splitter else []
