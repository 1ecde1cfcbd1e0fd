"""Parsing of the date and time columns of a table."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from oceangrid.errors import InputError
from oceangrid.progress import log

# A time of day without a date, or a missing value.
_NO_DATE = r"[\d:.]*\d:[\d:.]*(?i: ?[ap]m)?|(?i:nan|nat|n/?a|null|none|-+)?"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def parse_times(frame: pd.DataFrame, source: str, row_word: str) -> pd.Series:
    """Return UTC times. Plain numbers and times of day give NaT, and the rows keep their order."""
    parts = [frame[role] for role in ("date", "time") if role in frame]
    if parts and pd.api.types.is_datetime64_any_dtype(parts[-1]):
        zoned = parts[-1] if parts[-1].dt.tz else parts[-1].dt.tz_localize("UTC")
        return zoned.dt.tz_convert("UTC").dt.as_unit("us")
    if "date" in frame and _is_compact_date(frame.date):
        parts[0] = frame.date.astype("Int64").astype("string")
    if not parts or any(pd.api.types.is_numeric_dtype(part) for part in parts):
        if any(part.notna().any() for part in parts):
            log.warning("%s: times that are plain numbers are not read.", source)
        return pd.Series(pd.NaT, frame.index, "datetime64[us, UTC]")
    texts = parts[-1].astype("string").str.strip()
    if len(parts) == 2 and not texts.str.match(_ISO_DATE.pattern).any():
        texts = parts[0].astype("string").str.strip() + " " + texts
    texts = texts.mask(texts.str.fullmatch(_NO_DATE).fillna(True))
    present = texts.dropna()
    formats = _list_formats(present.iloc[0]) if len(present) else ["ISO8601"]
    readings = [pd.to_datetime(texts, format=f, utc=True, errors="coerce") for f in formats]
    complete = [times for times in readings if times.count() == len(present)]
    if not complete:
        invalid = texts[texts.notna() & max(readings, key=pd.Series.count).isna()]
        raise InputError(
            f"{source}, {row_word} {invalid.index[0]}: {invalid.iloc[0]!r} is not a time in the "
            "format of the first row. Write times as YYYY-MM-DDThh:mm:ss."
        )
    if not complete[0].equals(complete[-1]):
        raise InputError(
            f"{source}, {row_word} {present.index[0]}: {present.iloc[0]!r} could have the day or "
            "the month first. Write dates as YYYY-MM-DD."
        )
    return complete[0].dt.as_unit("us")


def _is_compact_date(dates: pd.Series) -> bool:
    """Return whether `dates` are numbers of the form YYYYMMDD."""
    if dates.dtype.kind not in "fiu":
        return False
    present = dates.dropna()
    return len(present) > 0 and bool(
        (present.between(1850_01_01, 2200_01_01) & (present % 1 == 0)).all()
    )


def _list_formats(example: str) -> list[str]:
    """Return the formats that `example` could have: two if day and month are both numbers."""
    if _ISO_DATE.match(example):
        return ["ISO8601"]
    if match := re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d|\d{4})( .*)?", example):
        clock = _guess_format(f"2000-01-02{match[3] or ''}", False) or ""
        year = "%y" if len(match[2]) == 2 else "%Y"
        clock = clock.removeprefix("%Y-%m-%d")
        if re.search(r"(?i)[ap]m$", example):
            clock = " %I:%M:%S %p" if example.count(":") == 2 else " %I:%M %p"
        return [match[1].join((*order, year)) + clock for order in (("%m", "%d"), ("%d", "%m"))]
    guesses = [_guess_format(example, day_first) for day_first in (False, True)]
    return [guess for guess in guesses if guess and not re.match(r"%Y.?%d", guess)] or ["mixed"]


def _guess_format(example: str, day_first: bool) -> str | None:
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(example, day_first)
