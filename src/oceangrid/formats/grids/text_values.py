"""The body of a text grid whose header gives its axes: numbers separated by white space."""

import tempfile
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from oceangrid.errors import InputError
from oceangrid.formats.decoding import decode_bytes, open_text
from oceangrid.formats.grids.base import GridFile
from oceangrid.numerics.jit import Array

_BATCH_CHARACTERS = 2**23


class NodeRange(NamedTuple):
    """The first and last node of an axis in stored order, and the number of nodes."""

    first: float
    last: float
    size: int


@dataclass(frozen=True)
class TextGridLayout:
    """A parsed header. Each node has `numbers_per_node` numbers, of which the last is its value."""

    header_characters: int
    y: NodeRange
    x: NodeRange
    missing_value: float
    numbers_per_node: int = 1


def decode_head(file: GridFile) -> str:
    """Return the start of `file` as text."""
    return decode_bytes(file.head, file.encoding)


def find_word_offset(text: str, word_index: int) -> int:
    """Return the offset in `text` of the word at `word_index`, counted from 0."""
    return len(text) - len(text.split(maxsplit=word_index)[-1])


def read_text_values(file: GridFile, layout: TextGridLayout) -> xr.Dataset:
    """Read the values as variable `z`, backed by a temporary file to bound memory."""
    stride = layout.numbers_per_node
    expected_count = layout.y.size * layout.x.size * stride
    with tempfile.TemporaryFile() as backing, open_text(file.path.open(), file.encoding) as stream:
        stream.read(layout.header_characters)
        number_count = 0
        remainder = ""
        while (batch := stream.read(_BATCH_CHARACTERS)) or remainder:
            text = (remainder + batch).replace(",", ".")
            end = (max(map(text.rfind, "\n \t")) + 1 if batch else 0) or len(text)
            numbers = _parse_numbers(text[:end], file)
            remainder = text[end:]
            values = numbers[(stride - 1 - number_count) % stride :: stride]
            values = np.where(values == layout.missing_value, np.nan, values)
            with np.errstate(over="ignore"):
                backing.write(values.astype(np.float32).tobytes())
            number_count += len(numbers)
        if number_count != expected_count:
            raise InputError(
                f"{file.path} has {number_count:,} values where its header declares "
                f"{expected_count:,}. It may be cut off, or not a grid."
            )
        backing.flush()
        grid = np.memmap(backing, np.float32, "r", shape=(layout.y.size, layout.x.size))
    coords = {"y": np.linspace(*layout.y), "x": np.linspace(*layout.x)}
    return xr.Dataset({"z": (("y", "x"), grid)}, coords)


def _parse_numbers(text: str, file: GridFile) -> Array:
    try:
        return np.array(text.replace("\x1a", "").split(), float)
    except ValueError as error:
        raise InputError(f"{file.path} has a value that is not a number: {error}.") from None
