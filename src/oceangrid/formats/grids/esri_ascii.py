"""Esri ASCII grids, and GeoClaw's variant.

GDAL's driver is not used: without an error, it reads a malformed value as 0 and puts a grid with
GeoClaw's header at the origin.
"""

import re

import xarray as xr

from oceangrid.errors import InputError
from oceangrid.formats.grids.base import GridFile, GridFormat
from oceangrid.formats.grids.text_values import (
    NodeRange,
    TextGridLayout,
    decode_head,
    read_text_values,
)

_KEY = (
    r"ncols|nrows|m[xy]|[xy]ll(?:corner|cent(?:er|re))?|[xy]lower|cellsize|d[xy]|nodata(?:_value)?"
)
_VALUES = r"(?:[-+]?[.,\d]+(?:e[-+]?\d+)?|nan)(?:[ \t]+[.\d][-+.\de]*)?"
# GeoClaw allows the value before the key, and two cell sizes.
_HEADER_LINE = re.compile(
    rf"(?i)\s*(?:(?P<key>{_KEY})[ \t=]+(?P<values>{_VALUES})"
    rf"|(?P<leading_values>{_VALUES})[ \t]+(?P<trailing_key>{_KEY}))[ \t]*\n"
)
_KEY_ALIASES = {"mx": "ncols", "my": "nrows", "nodata": "nodata_value"}
_DEFAULT_NODATA = -9999


def _parse_header(head: str) -> tuple[dict[str, list[float]], int]:
    """Return the header's values by lower-case key, and its length in characters."""
    header = {}
    offset = 0
    while line := _HEADER_LINE.match(head, offset):
        key = (line["key"] or line["trailing_key"]).lower()
        values = (line["values"] or line["leading_values"]).replace(",", ".")
        header[_KEY_ALIASES.get(key, key)] = [float(value) for value in values.split()]
        offset = line.end()
    return header, offset


def is_esri_ascii(file: GridFile) -> bool:
    """Return whether `file` starts with a line of this format's header."""
    return bool(_HEADER_LINE.match(decode_head(file)))


def open_esri_ascii(file: GridFile) -> xr.Dataset:
    """Read the grid. Its origin is a cell's corner or centre, and its first row is the northern."""
    header, header_characters = _parse_header(decode_head(file))
    ranges = {}
    for axis, count_key, step_index in (("x", "ncols", 0), ("y", "nrows", -1)):
        origin_key = next((key for key in header if key.startswith(f"{axis}l")), None)
        steps = header.get(f"d{axis}") or header.get("cellsize")
        if origin_key is None or steps is None or count_key not in header:
            raise InputError(
                f"{file.path} has an incomplete Esri ASCII header: expected {count_key}, "
                f"{axis}llcorner and cellsize; found {', '.join(header)}."
            )
        step = steps[step_index]
        size = int(header[count_key][0])
        first = header[origin_key][0] + (step / 2 if origin_key.endswith("corner") else 0)
        ranges[axis] = NodeRange(first, first + step * (size - 1), size)
    south, north, row_count = ranges["y"]
    missing_value = header.get("nodata_value", [_DEFAULT_NODATA])[0]
    rows = NodeRange(north, south, row_count)
    return read_text_values(
        file, TextGridLayout(header_characters, rows, ranges["x"], missing_value)
    )


FORMAT = GridFormat("Esri ASCII", is_esri_ascii, open_esri_ascii, suffixes=(".asc", ".tt3", ".tt2"))
