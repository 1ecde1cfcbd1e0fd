"""The interface of a grid format."""

from collections.abc import Callable
from dataclasses import dataclass

import xarray as xr

from oceangrid.storage.path import StoragePath

# Dataset attributes through which a reader names variables that apply by default.
DEFAULT_VARIABLE_KEY = "oceangrid_default"
UNCERTAINTY_VARIABLE_KEY = "oceangrid_uncertainty"
# A variable attribute with a second name for the variable, such as "band2".
ALIAS_KEY = "oceangrid_alias"
# A dataset attribute that is true if coordinates without a CRS must not be taken for degrees.
REQUIRES_CRS_KEY = "oceangrid_requires_crs"


@dataclass(frozen=True)
class GridFile:
    """A grid file or directory.

    Parameters
    ----------
    path : StoragePath
        Its location; an `ArchiveMember` if it was unpacked.
    head : bytes
        The first bytes of a file; empty for a directory.
    encoding : str or None
        Text encoding; None for UTF-8.
    """

    path: StoragePath
    head: bytes
    encoding: str | None = None


@dataclass(frozen=True)
class GridFormat:
    """A grid format. To add one, write a module that defines it and list it in `registry`.

    Parameters
    ----------
    name : str
        Name for messages.
    detector : callable
        Returns whether a `GridFile` has this format. It is cheap, and raises nothing for files of
        other formats.
    reader : callable
        Opens a `GridFile` as a lazy, picklable dataset: two-dimensional variables on
        one-dimensional coordinates, with CF attributes for units, sign and CRS.
    suffixes : tuple of str
        Lower-case suffixes that select the format's files from an archive.
    can_contain_points : bool
        Whether a file of this format may contain a point table instead of a grid.
    """

    name: str
    detector: Callable[[GridFile], bool]
    reader: Callable[[GridFile], xr.Dataset]
    suffixes: tuple[str, ...] = ()
    can_contain_points: bool = False
