"""MGD77T, as NCEI and GMT write it: ragged rows of delimited text."""

import codecs
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oceangrid.errors import InputError
from oceangrid.formats.decoding import decode_bytes, validate_decoded
from oceangrid.formats.text.fields import MISSING_TEXTS
from oceangrid.formats.text.table import SUMMARY_LABEL
from oceangrid.formats.tracks.base import RawTracks, TrackFile, TrackFormat
from oceangrid.formats.tracks.mgd77_records import Mgd77Records, compute_utc_times
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.progress import log

_STANDARD_LABELS = (
    *("SURVEY_ID", "TIMEZONE", "DATE", "TIME", "LAT", "LON", "POS_TYPE", "NAV_QUALCO", "BAT_TTIME"),
    *("CORR_DEPTH", "BAT_CPCO", "BAT_TYPCO", "BAT_QUALCO", "MAG_TOT", "MAG_TOT2", "MAG_RES"),
    *("MAG_RESSEN", "MAG_DICORR", "MAG_SDEPTH", "MAG_QUALCO", "GRA_OBS", "EOTVOS", "FREEAIR"),
    *("GRA_QUALCO", "LINEID", "POINTID"),
)
# Field of `Mgd77Records`, or part of the time: its label.
_FIELD_LABELS = {
    "zone": "TIMEZONE",
    "date": "DATE",
    "clock": "TIME",
    "lat": "LAT",
    "lon": "LON",
    "navigation_code": "NAV_QUALCO",
    "travel_time": "BAT_TTIME",
    "depth": "CORR_DEPTH",
    "correction_code": "BAT_CPCO",
    "depth_type_code": "BAT_TYPCO",
    "depth_quality_code": "BAT_QUALCO",
    "gravity": "FREEAIR",
    "gravity_quality_code": "GRA_QUALCO",
}
_HEAD_BYTES = 8192
_ROW = re.compile(rb"(?m)^[^\t\n]*(\t)[-+\d.]*\t\d{8}\t[\d.]*\t[-+\d.]+\t[-+\d.]+")
_NON_DATA_LINE = re.compile(r"(?i)\s*#|.*(SURVEY[_ ]ID|MGD77T)")
_MAX_SUMMARY_ROW_COUNT = 8  # such as "Total", at the end of a spreadsheet
_ID_SLOT = -2
_MIN_COLUMN_COUNT = 6  # up to the longitude
_MAX_DECIMAL_COUNT = 22
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_DECIMAL_COUNT + 1)
_LINE_FEED = ord("\n")


def _transcode(data: bytes, encoding: str | None) -> bytes:
    """Return `data` as UTF-8 without a BOM, for the byte-level parser."""
    return decode_bytes(data, encoding).encode() if encoding else data.removeprefix(codecs.BOM_UTF8)


@dataclass(frozen=True)
class _Layout:
    """The separator, the offset of the header line, and the label of each column."""

    separator: str = "\t"
    header_offset: int = -1
    labels: tuple[str, ...] = _STANDARD_LABELS

    def find_column(self, label: str) -> int:
        """Return the index of the column `label`; -1 if there is none."""
        return self.labels.index(label) if label in self.labels else -1


def _find_header(head: bytes) -> _Layout | None:
    """Return the layout that a line of this format's labels gives, or None.

    Labels are only suggested by the specification, so they override the standard order only if
    they are standard ones, as in a table whose columns were deleted or moved.
    """
    for line in re.finditer(rb"(?im)(?:^|(?<=\r))[^\r\n]*SURVEY[_ ]ID[^\r\n]*", head):
        text = decode_bytes(line[0], None).upper()
        separator = max("\t,;|", key=text.count)
        labels = tuple(label.strip('"# ').replace(" ", "_") for label in text.split(separator))
        is_standard_start = labels[:2] in (("SURVEY_ID", "TIMEZONE"), ("SURVEY_ID", "FORMAT_77"))
        has_codes = any(
            label.startswith(("BAT_", "GRA_", "NAV_"))
            for label in labels
            if label in _STANDARD_LABELS
        )
        has_values = {"CORR_DEPTH", "FREEAIR", "BAT_TTIME"} & set(labels)
        if {"LAT", "LON"} <= set(labels) and has_values and (is_standard_start or has_codes):
            return _Layout(separator, line.start(), labels)
        if is_standard_start:
            return _Layout(separator, line.start())
    return None


def is_mgd77t(file: TrackFile, head: bytes) -> bool:
    """Return whether `head` has this format's column labels, or starts with one of its rows."""
    head = _transcode(head, file.encoding)
    return bool(_find_header(head) or _ROW.match(head.lstrip()))


@jit_kernel
def _parse_lines(
    text: Array, separator: int, slots: Array, values: Array, offsets: Array, irregular: Array
) -> None:
    """Parse the numeric fields of every line.

    Parameters
    ----------
    text : (byte_count,) uint8 array
        The file, ending in a line feed.
    separator : int
        Byte that separates fields.
    slots : (column_count,) int array
        Row of `values` for each column; -1 for a column that is skipped, and -2 for the id.
    values : (field_count, line_count) float array
        Output, in the file's units. It is left unchanged for empty and absent fields.
    offsets : (line_count, 3) int array
        Output: offsets of each line's start, and of the start and end of its survey id.
    irregular : (line_count,) bool array
        Output: whether a line is too short, or has a field that is not a plain decimal number.
    """
    offset = 0
    powers = _POWERS_OF_TEN
    min_column_count = min(len(slots), _MIN_COLUMN_COUNT)
    for line in range(len(offsets)):
        offsets[line, :] = offset
        column = 0
        is_irregular = False
        byte = text[offset]
        while True:
            if column >= len(slots) or slots[column] < 0:
                field_start = offset
                while byte != separator and byte != _LINE_FEED:
                    offset += 1
                    byte = text[offset]
                if column < len(slots) and slots[column] == _ID_SLOT:
                    offsets[line, 1] = field_start
                    offsets[line, 2] = offset
            elif byte != separator:
                digit_count = 0
                point_index = -1
                mantissa = 0.0
                sign = 1.0
                while byte != separator and byte != _LINE_FEED:
                    if ord("0") <= byte <= ord("9"):
                        mantissa = 10 * mantissa + (byte - ord("0"))
                        digit_count += 1
                    elif (byte == ord(".") or byte == ord(",")) and point_index < 0:
                        point_index = digit_count
                    elif (byte == ord("-") or byte == ord("+")) and digit_count == 0:
                        sign = -1.0 if byte == ord("-") else 1.0
                    elif byte != ord(" ") and byte != ord('"') and byte != ord("\r"):
                        is_irregular = True
                    offset += 1
                    byte = text[offset]
                decimal_count = 0 if point_index < 0 else digit_count - point_index
                if decimal_count > _MAX_DECIMAL_COUNT:
                    is_irregular = True
                elif digit_count:
                    values[slots[column], line] = sign * mantissa / powers[decimal_count]
            offset += 1
            column += 1
            if byte == _LINE_FEED:
                break
            byte = text[offset]
        irregular[line] = is_irregular or column < min_column_count


@jit_kernel
def _find_id_changes(text: Array, id_spans: Array) -> Array:
    """Find the lines whose survey id differs from that of the line before.

    Parameters
    ----------
    text : (byte_count,) uint8 array
        The file.
    id_spans : (line_count, 2) int array
        Start and end offset of each id.

    Returns
    -------
    (line_count,) bool array
        True for the first line, too.
    """
    is_changed = np.ones(len(id_spans), np.bool_)
    for line in range(1, len(id_spans)):
        start = id_spans[line, 0]
        previous_start = id_spans[line - 1, 0]
        length = id_spans[line, 1] - start
        differs = length != id_spans[line - 1, 1] - previous_start
        for index in range(0 if differs else length):
            differs |= text[start + index] != text[previous_start + index]
        is_changed[line] = differs
    return is_changed


def read_mgd77t(file: TrackFile) -> RawTracks:
    """Read the rows of a file, indexed by line. Gravity is FREEAIR, never derived from GRA_OBS."""
    path = file.path
    with path.open() as stream:
        data = _transcode(stream.read(), file.encoding)
    data = data if b"\n" in data else data.replace(b"\r", b"\n")
    has_final_newline = data.endswith(b"\n")
    data = data if has_final_newline else data + b"\n"
    layout = _find_header(data[:_HEAD_BYTES]) or _Layout()
    slot_by_label = {label: slot for slot, label in enumerate(_FIELD_LABELS.values())}
    slot_by_label["SURVEY_ID"] = _ID_SLOT
    slots = np.array([slot_by_label.get(label, -1) for label in layout.labels])
    line_count = data.count(b"\n")
    values = np.full((len(_FIELD_LABELS), line_count), np.nan)
    offsets = np.empty((line_count, 3), np.int64)
    irregular = np.empty(line_count, bool)
    text = np.frombuffer(data, np.uint8)
    _parse_lines(text, ord(layout.separator), slots, values, offsets, irregular)

    last_separator_count = data.count(layout.separator.encode(), offsets[-1, 0])
    if not has_final_newline and 0 < last_separator_count < layout.find_column("LON"):
        raise InputError(f"{path}, line {line_count}: the last row is cut off.")
    is_data = offsets[:, 0] > layout.header_offset
    last_lines = np.flatnonzero(offsets[:, 2] > offsets[:, 1])[-_MAX_SUMMARY_ROW_COUNT:]
    ids = [
        decode_bytes(data[start:stop], None).strip('" ') for start, stop in offsets[last_lines, 1:]
    ]
    for index, name in zip(last_lines, ids, strict=True):
        if re.fullmatch(SUMMARY_LABEL, name) and ids.count(name) == 1:
            log.warning("%s: the row %r on line %d is not read.", path, name, index + 1)
            is_data[index] = False
    for index in np.flatnonzero(irregular & is_data):
        start = offsets[index, 0]
        line = decode_bytes(data[start : data.index(b"\n", start)], None)
        position = f"{path}, line {index + 1}"
        is_data[index] = _parse_irregular_line(line, layout, values[:, index], position)
    indices = np.flatnonzero(is_data)
    if not len(indices):
        raise InputError(f"{path} is an MGD77T header. Give the .m77t file that goes with it.")
    is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
    rows = (
        slice(indices[0], indices[-1] + 1) if is_contiguous else indices
    )  # a slice copies nothing
    fields = dict(zip(_FIELD_LABELS, values[:, rows], strict=True))
    time = compute_utc_times(fields.pop("date"), fields.pop("clock"), fields.pop("zone"))
    cruises = _parse_cruises(data, offsets[rows, 1:], indices + 1, path)
    return Mgd77Records(index=indices + 1, time=time, cruise=cruises, **fields).to_raw_tracks(path)


def _parse_cruises(
    data: bytes, id_spans: Array, line_numbers: Array, path: object
) -> pd.Categorical:
    starts = np.flatnonzero(_find_id_changes(np.frombuffer(data, np.uint8), id_spans))
    names = [
        validate_decoded(decode_bytes(data[start:stop], None).strip('" '), f"{path}, line {number}")
        for (start, stop), number in zip(id_spans[starts], line_numbers[starts], strict=True)
    ]
    return pd.Categorical(names).repeat(np.diff(starts, append=len(id_spans)))


def _parse_irregular_line(line: str, layout: _Layout, values: Array, position: str) -> bool:
    """Fill `values` from a line that the kernel rejected, and return whether it is a data row."""
    fields = [field.strip('" \n\x1a') for field in line.split(layout.separator)]
    if _NON_DATA_LINE.match(line[:200]) or not any(fields):
        return False
    if len(fields) < 4:
        raise InputError(f"{position}: {len(fields)} columns. The file may be cut off or damaged.")
    for slot, column in enumerate(map(layout.find_column, _FIELD_LABELS.values())):
        field = fields[column] if 0 <= column < len(fields) else ""
        try:
            is_missing = field.lower() in MISSING_TEXTS
            values[slot] = np.nan if is_missing else float(field.replace("−", "-"))
        except ValueError:
            raise InputError(f"{position}: {field[:40]!r} is not a number.") from None
    return True


FORMAT = TrackFormat("MGD77T", is_mgd77t, read_mgd77t, sidecar_suffixes=(".h77t",))
