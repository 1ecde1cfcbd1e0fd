"""Surfer text grids (DSAA).

GDAL's driver is not used: without an error, it reads a decimal comma as a separator.
"""

import xarray as xr

from oceangrid.formats.grids.base import GridFile, GridFormat
from oceangrid.formats.grids.text_values import (
    NodeRange,
    TextGridLayout,
    decode_head,
    find_word_offset,
    read_text_values,
)

_BLANK_VALUE = 1.70141e38
_HEADER_WORD_COUNT = 9


def is_surfer_text(file: GridFile) -> bool:
    """Return whether `file` starts with this format's signature."""
    return decode_head(file).lstrip().upper().startswith("DSAA")


def open_surfer_text(file: GridFile) -> xr.Dataset:
    """Read the grid, whose first row is the southern."""
    head = decode_head(file).replace(",", ".")
    column_count, row_count, west, east, south, north = map(float, head.split()[1:7])
    layout = TextGridLayout(
        header_characters=find_word_offset(head, _HEADER_WORD_COUNT),
        y=NodeRange(south, north, int(row_count)),
        x=NodeRange(west, east, int(column_count)),
        missing_value=_BLANK_VALUE,
    )
    return read_text_values(file, layout)


FORMAT = GridFormat("Surfer text", is_surfer_text, open_surfer_text, suffixes=(".grd",))
