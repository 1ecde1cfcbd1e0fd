"""Decoding of bytes into text, for every reader."""

import codecs
import io
from typing import IO

from oceangrid.errors import InputError, ParameterError

# An undecodable byte becomes this character. It is harmless except in a unit or an id.
REPLACEMENT_CHARACTER = "\ufffd"


def parse_encoding(text: str) -> str:
    """Return Python's canonical name of the text encoding `text`, or raise ParameterError."""
    try:
        "".encode(text)
    except LookupError, TypeError, ValueError:
        raise ParameterError(
            f'Invalid encoding={text!r}: expected a text encoding such as "utf-8", "cp1252" or '
            '"utf-16".'
        ) from None
    return codecs.lookup(text).name


def open_text(stream: IO[bytes], encoding: str | None) -> io.TextIOWrapper:
    """Decode `stream`, by default as UTF-8 with an optional BOM, with universal newlines."""
    return io.TextIOWrapper(
        stream, "utf-8-sig" if encoding in (None, "utf-8") else encoding, "replace"
    )


def decode_bytes(data: bytes, encoding: str | None) -> str:
    """Decode `data` as `open_text` does."""
    return open_text(io.BytesIO(data), encoding).read()


def validate_decoded(text: str, position: str) -> str:
    """Return `text`, a unit or an id at `position` (file and line), unless it lost a byte."""
    if REPLACEMENT_CHARACTER in text:
        raise InputError(
            f"{position}: {text!r} has a byte that cannot be decoded. Set the file's `encoding`, "
            'such as encoding = "cp1252" for a Windows file; the default is UTF-8.'
        )
    return text
