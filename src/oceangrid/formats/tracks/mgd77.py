"""MGD77: fixed-width records of 120 characters, of type 5 (1998 revision) or the older type 3."""

import codecs
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oceangrid.errors import InputError
from oceangrid.formats.decoding import decode_bytes, validate_decoded
from oceangrid.formats.tracks.base import RawTracks, TrackFile, TrackFormat
from oceangrid.formats.tracks.mgd77_records import Mgd77Records, compute_utc_times
from oceangrid.numerics.jit import Array, jit_kernel

_RECORD_LENGTH = 120
_MIN_RECORD_LENGTH = 108  # without the trailing fields, if they are blank
_HEADER_LINE_LENGTH = 80
_HEADER_LENGTH = 24 * _HEADER_LINE_LENGTH
_FIRST_LINE = re.compile(rb"[14].{8}MGD77|[35].{8}[-+ \d]{99}")


def is_mgd77(file: TrackFile, head: bytes) -> bool:
    """Return whether `head` starts with a header or a record of this format."""
    return bool(_FIRST_LINE.match(head.removeprefix(codecs.BOM_UTF8).lstrip()))


@jit_kernel
def _parse_integers(characters: Array, nines_are_missing: bool, values: Array) -> int:
    """Parse one fixed-width field of every record.

    Parameters
    ----------
    characters : (record_count, width) uint8 array
        The field's ASCII codes.
    nines_are_missing : bool
        Whether nines across the whole width, after an optional sign, mean a missing value.
    values : (record_count,) float array
        Output, without the implied decimal point; NaN where blank or missing.

    Returns
    -------
    int
        Index of the first record with a character that is no digit, sign or blank; else -1.
    """
    for record in range(len(characters)):
        value = 0.0
        sign = 1.0
        digit_count = 0
        is_nines = nines_are_missing
        for index in range(characters.shape[1]):
            character = characters[record, index]
            is_sign = character == ord("+") or character == ord("-")
            value *= 10
            if ord("0") <= character <= ord("9"):
                value += character - ord("0")
                digit_count += 1
            elif character == ord("-"):
                sign = -1.0
            elif not is_sign and character != ord(" "):
                return record
            is_nines &= character == ord("9") or (is_sign and index == 0)
        values[record] = np.nan if is_nines or digit_count == 0 else sign * value
    return -1


@dataclass(frozen=True, eq=False)
class _Records:
    """The data records of a file, as a (record_count, 120) array of bytes."""

    file: TrackFile
    line_numbers: Array
    characters: Array

    def parse_field(self, first: int, last: int, nines_are_missing: bool = True) -> Array:
        """Return the integers in the columns `first` to `last`, counted from 1."""
        characters = self.characters[:, first - 1 : last].copy()
        values = np.empty(len(characters))
        if (index := _parse_integers(characters, nines_are_missing, values)) >= 0:
            text = decode_bytes(characters[index].tobytes(), self.file.encoding)
            raise InputError(
                f"{self.file.path}, line {self.line_numbers[index]}: {text!r} is not a number."
            )
        return values

    def parse_code(self, first: int, last: int) -> Array:
        """Return a code of one or two digits; it matches no valid code if it is not numeric."""
        digits = self.characters[:, first - 1 : last].astype(int) - ord("0")
        return digits @ 10 ** np.arange(last - first, -1, -1)

    def parse_cruises(self) -> pd.api.extensions.ExtensionArray:
        """Return the survey id of each record."""
        codes, ids = pd.factorize(self.characters[:, 1:9].copy().view(np.uint64)[:, 0])
        names = [
            validate_decoded(
                decode_bytes(name.tobytes(), self.file.encoding).strip(),
                f"{self.file.path}, line {self.line_numbers[np.argmax(codes == code)]}",
            )
            for code, name in enumerate(ids)
        ]
        return pd.Categorical(names).take(codes)


def read_mgd77(file: TrackFile) -> RawTracks:
    """Read the records of a file, indexed by line."""
    records = _read_records(file)
    parse_field = records.parse_field
    is_old = records.characters[:, 0] == ord("3")
    year = parse_field(13, 16)
    zone = parse_field(10, 12)
    if is_old.any():
        short_year = parse_field(15, 16, nines_are_missing=False)
        year = np.where(is_old, short_year + np.where(short_year < 39, 2000, 1900), year)
        # Sources disagree on whether the old time zone is in hours or in hundredths of an hour.
        old_zone = parse_field(10, 14)
        zone = np.where(is_old, np.where(abs(old_zone) > 14, old_zone / 100, old_zone), zone)
    date = 10_000 * year + 100 * parse_field(17, 18) + parse_field(19, 20)
    clock = 100 * parse_field(21, 22) + parse_field(23, 27) / 1000
    return Mgd77Records(
        index=records.line_numbers,
        lon=parse_field(36, 44) / 1e5,
        lat=parse_field(28, 35) / 1e5,
        time=compute_utc_times(date, clock, zone),
        cruise=records.parse_cruises(),
        depth=parse_field(52, 57) / 10,
        travel_time=parse_field(46, 51) / 1e4,
        correction_code=records.parse_code(58, 59),
        depth_type_code=records.parse_code(60, 60),
        gravity=parse_field(104, 108) / 10,
        navigation_code=np.where(is_old, 0, records.parse_code(120, 120)),
    ).to_raw_tracks(file.path)


def _read_records(file: TrackFile) -> _Records:
    with file.path.open() as stream:
        lines = stream.read().removeprefix(codecs.BOM_UTF8).splitlines()
    if (
        len(lines) == 1 and len(tape := lines[0]) > _HEADER_LENGTH
    ):  # a tape image has no line breaks
        offsets = range(_HEADER_LENGTH, len(tape), _RECORD_LENGTH)
        lines = [tape[offset : offset + _RECORD_LENGTH] for offset in offsets]
    line_numbers = []
    records = []
    for number, line in enumerate(lines, 1):
        stripped = line.rstrip(b" \t\x1a")
        if _MIN_RECORD_LENGTH <= len(stripped) <= _RECORD_LENGTH and line[:1] in b"35":
            line_numbers.append(number)
            records.append(stripped.ljust(_RECORD_LENGTH))
        elif stripped and not _is_header_line(decode_bytes(stripped, file.encoding)):
            raise InputError(
                f"{file.path}, line {number}: neither an MGD77 header line nor a record of "
                f"{_RECORD_LENGTH} characters. The file may be cut off or damaged."
            )
    if not records:
        raise InputError(f"{file.path} is an MGD77 header without records.")
    characters = np.frombuffer(b"".join(records), np.uint8).reshape(-1, _RECORD_LENGTH)
    return _Records(file, np.array(line_numbers), characters)


def _is_header_line(line: str) -> bool:
    """Return whether `line` ends in a header's line number. Non-ASCII text can alter its length."""
    has_length = len(line) == _HEADER_LINE_LENGTH or not line.isascii()
    return has_length and "01" <= line[-2:] <= "24"


FORMAT = TrackFormat("MGD77", is_mgd77, read_mgd77, sidecar_suffixes=(".h77",))
