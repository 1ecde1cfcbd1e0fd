"""ICGEM .gdf grids."""

import xarray as xr

from oceangrid.formats.decoding import validate_decoded
from oceangrid.formats.grids.base import GridFile, GridFormat
from oceangrid.formats.grids.text_values import (
    NodeRange,
    TextGridLayout,
    decode_head,
    read_text_values,
)

_HEADER_END = "end_of_head"


def open_icgem(file: GridFile) -> xr.Dataset:
    """Read the grid, named after its functional. The printed positions are too coarse to use."""
    head = decode_head(file)
    header_text, _, remainder = head.partition(_HEADER_END)
    lines = [line.split() for line in header_text.split("\n")]
    header = {words[0].lower(): words[1] for words in lines if len(words) > 1}
    body = remainder.partition("\n")[2]
    layout = TextGridLayout(
        header_characters=len(head) - len(body),
        y=NodeRange(
            float(header["latlimit_north"]),
            float(header["latlimit_south"]),
            int(header["latitude_parallels"]),
        ),
        x=NodeRange(
            float(header["longlimit_west"]),
            float(header["longlimit_east"]),
            int(header["longitude_parallels"]),
        ),
        missing_value=float(header.get("gapvalue", "nan")),
        numbers_per_node=len(body.lstrip().partition("\n")[0].split()),
    )
    dataset = read_text_values(file, layout)
    for line_number, words in enumerate(lines, 1):
        if len(words) > 1 and words[0].lower() == "unit":
            dataset.z.attrs["units"] = validate_decoded(
                words[1], f"{file.path}, line {line_number}"
            )
    return dataset.rename(z=header.get("functional", "z"))


FORMAT = GridFormat(
    "ICGEM", lambda file: _HEADER_END in decode_head(file), open_icgem, suffixes=(".gdf",)
)
