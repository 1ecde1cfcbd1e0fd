"""Zarr groups, format 2 or 3."""

from oceangrid.formats.grids.base import GridFile, GridFormat
from oceangrid.storage.zarr_arrays import open_input_dataset


def is_zarr(file: GridFile) -> bool:
    """Return whether `file` is a directory, which has no head."""
    return not file.head


FORMAT = GridFormat("Zarr", is_zarr, lambda file: open_input_dataset(file.path))
