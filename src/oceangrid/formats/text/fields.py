"""Splitting of a line into fields, and parsing of numbers and angles."""

import csv
import re

import numpy as np
import pandas as pd

SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING_TEXTS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUP_SPACE = "[ '’\u00a0\u202f]"
_GROUPED_NUMBER = (
    r"[-+]?\d{1,3}(?:(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+"
    rf"|(?:{_GROUP_SPACE}\d{{3}})+(?:[.,]\d+)?)"
)
_DECIMAL = r"\d+(?:[.,]\d*)?"
# An undecodable byte in an angle is a degree sign or a prime.
_SYMBOL = r"""[\s°º˚'’′"”″\ufffd]"""
_ANGLE = (
    rf"(?P<prefix>[NSEWnsew])?\s*(?P<sign>[-+−])?(?P<degrees>{_DECIMAL})"
    rf"(?:(?:[-:d]|{_SYMBOL})+(?P<minutes>{_DECIMAL})"
    rf"(?:m\s*(?P<lettered_seconds>{_DECIMAL})s|m|(?:[-:]|{_SYMBOL})+(?P<seconds>{_DECIMAL}))?)?"
    rf"{_SYMBOL}*(?:-?(?P<suffix>[NSEWnsew]))?"
)
_ANGLE_PATTERN = re.compile(_ANGLE)


def split_fields(line: str, separator: str) -> tuple[str, ...]:
    """Return the stripped fields of one record. The separator " " means any white space."""
    line = line.strip().replace("\t", " ") if separator == " " else line.rstrip("\n")
    if '"' not in line:
        fields = line.split(None if separator == " " else separator)
    else:
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:  # a quoted line break, split by the wrong separator
            fields = [line]
    return tuple(field.strip() for field in fields)


def is_number(text: str) -> bool:
    """Return whether `text` is a decimal number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(text))


def is_number_or_angle(text: str) -> bool:
    """Return whether `text` is a number, or has the form of an angle, such as 48-21-07.2N."""
    return bool(_NUMBER.fullmatch(text) or _ANGLE_PATTERN.fullmatch(text))


def remove_digit_grouping(texts: pd.Series) -> pd.Series:
    """Remove thousands separators where they are unambiguous: 2,803.1, 2.803,1 and 2 803."""
    if not (is_grouped := texts.str.fullmatch(_GROUPED_NUMBER)).any():
        return texts
    plain = texts[is_grouped].str.replace(rf"{_GROUP_SPACE}|[.,](?=.*[.,])", "", regex=True)
    return texts.mask(is_grouped, plain)


def parse_angles(texts: pd.Series, hemispheres: str) -> pd.Series:
    """Return degrees from degrees, minutes and seconds; NaN where a text is no valid angle.

    `hemispheres` is "NS" or "EW": the letters that are allowed, the positive one first.
    """
    parts = texts.str.extract(f"^{_ANGLE}$").fillna("")
    parts["seconds"] += parts.lettered_seconds
    degrees, minutes, seconds = (
        pd.to_numeric(parts[name].str.replace(",", "."), errors="coerce")
        for name in ("degrees", "minutes", "seconds")
    )
    letter = (parts.prefix + parts.suffix).str.upper()
    is_signed = parts.sign.isin(["-", "−"])
    is_invalid = ~letter.isin(["", *hemispheres]) | (is_signed & (letter == hemispheres[0]))
    is_invalid |= (minutes > 60) | (seconds > 60) | (minutes.notna() & (degrees % 1 > 0))
    sign = np.where(is_signed | (letter == hemispheres[1]), -1, 1)
    return (sign * (degrees + minutes.fillna(0) / 60 + seconds.fillna(0) / 3600)).mask(is_invalid)
