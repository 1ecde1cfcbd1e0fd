"""The interface of a track format."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass

import pandas as pd

from oceangrid.formats.columns import ColumnSelection
from oceangrid.formats.crs import is_projected
from oceangrid.formats.splits import FileSplit
from oceangrid.storage.path import StoragePath


@dataclass(frozen=True)
class TrackFile:
    """A file of points, and the user's settings for it.

    Parameters
    ----------
    path : StoragePath
        The file or archive.
    columns : mapping, optional
        Label or index of the column for each role.
    units : str, optional
        Unit of the values. It overrides that of a column's label.
    cruise : str
        Cruise name for the rows that have none.
    split : FileSplit, optional
        The only part of the file to read.
    crs : str, optional
        CRS of the positions. The default is WGS 84 longitude and latitude.
    uncertainty : float or str, optional
        One standard deviation in m or mGal, or the label of the column that contains it.
    encoding : str, optional
        Text encoding. The default is UTF-8.
    """

    path: StoragePath
    columns: ColumnSelection = None
    units: str | None = None
    cruise: str = ""
    split: FileSplit | None = None
    _: KW_ONLY
    crs: str | None = None
    uncertainty: float | str | None = None
    encoding: str | None = None

    @property
    def selection(self) -> ColumnSelection:
        """`columns`, with the column that `uncertainty` names."""
        if isinstance(self.uncertainty, str):
            return {**(self.columns or {}), "uncertainty": self.uncertainty}
        return self.columns

    @property
    def is_projected(self) -> bool:
        return self.crs is not None and is_projected(self.crs)


@dataclass(frozen=True, eq=False)
class RawTracks:
    """The recognised columns of one file, before conversion.

    Parameters
    ----------
    frame : pandas.DataFrame
        Columns named by role (lon, lat, depth, elevation, gravity, value, time, date, cruise,
        uncertainty, elevation_uncertainty, active, doubted), indexed by line or row number.
    labels : dict or None
        The file's label for each role, from which units are parsed. None if the format fixes
        its units as degrees, m and mGal and marks its missing values itself.
    """

    frame: pd.DataFrame
    labels: dict[str, str] | None


@dataclass(frozen=True)
class TrackFormat:
    """A track format. To add one, write a module that defines it and list it in `registry`.

    Parameters
    ----------
    name : str
        Name for messages.
    detector : callable
        Returns whether a `TrackFile`, given its first bytes, has this format.
    reader : callable
        Reads a `TrackFile`, or only its `split`. Archives are unpacked beforehand.
    splitter : callable, optional
        Divides a file into splits of about the given number of bytes. None if the format is not
        splittable.
    sidecar_suffixes : tuple of str
        Lower-case suffixes of accompanying files, which directories and archives skip.
    """

    name: str
    detector: Callable[[TrackFile, bytes], bool]
    reader: Callable[[TrackFile], RawTracks]
    splitter: Callable[[StoragePath, int], Iterable[FileSplit]] | None = None
    sidecar_suffixes: tuple[str, ...] = ()
