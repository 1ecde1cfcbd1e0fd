"""The link from a Dataset to the stored version or the predictor that its values came from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from oceangrid.errors import ParameterError
from oceangrid.storage.path import StoragePath
from oceangrid.storage.versions import Version

_ENCODING_KEY = "oceangrid_origin"

type OutputLike = str | os.PathLike[str] | StoragePath | xr.Dataset


@dataclass(frozen=True, eq=False)
class _SharedReference:
    """A reference that deep copies of a Dataset share: its target may contain open files."""

    target: object

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def attach_origin(dataset: xr.Dataset, origin: object) -> xr.Dataset:
    """Record `origin` in the encoding, which survives selection and loading, and is not saved."""
    dataset.encoding = dataset.encoding | {_ENCODING_KEY: _SharedReference(origin)}
    return dataset


def get_origin(dataset: xr.Dataset) -> object | None:
    """Return what `attach_origin` recorded, or None."""
    reference = dataset.encoding.get(_ENCODING_KEY)
    return reference.target if reference else None


def locate_version(
    source: OutputLike, storage_options: Mapping[str, Any] | None = None
) -> StoragePath:
    """Return the path `source`, or the directory of the version that a Dataset was opened from."""
    if isinstance(source, xr.Dataset):
        if not isinstance(origin := get_origin(source), Version):
            raise ParameterError(
                "Invalid Dataset: it belongs to no stored output. Expected the path of an output, "
                "or a Dataset from oceangrid.open."
            )
        source = origin.directory
    if not isinstance(source, str | os.PathLike | StoragePath):
        raise ParameterError(
            f"Invalid output of type {type(source).__name__}: expected a path, a URL or a Dataset."
        )
    return StoragePath.from_path(source).with_storage_options(storage_options)


def locate_output(
    source: OutputLike, storage_options: Mapping[str, Any] | None = None
) -> StoragePath:
    """Return the path `source`, or the root of the output that a Dataset was opened from."""
    path = locate_version(source, storage_options)
    return path.parent.parent if isinstance(source, xr.Dataset) else path
