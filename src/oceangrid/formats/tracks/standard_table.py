"""Conversion of a file's recognised columns to the standard track table."""

from typing import Any

import numpy as np
import pandas as pd

from oceangrid.errors import InputError
from oceangrid.formats.columns import NUMERIC_ROLES
from oceangrid.formats.tracks.base import RawTracks, TrackFile
from oceangrid.formats.tracks.positions import CRS_HINT, convert_positions
from oceangrid.formats.tracks.times import parse_times
from oceangrid.formats.tracks.values import ValueColumns
from oceangrid.numerics.jit import Array
from oceangrid.progress import log

QUANTITIES = ("elevation", "gravity")
COLUMNS = ("lon", "lat", "time", "cruise", *QUANTITIES)
_FALSE_TEXTS = ("0", "0.0", "false", "f", "no", "n")


def build_standard_table(
    raw: RawTracks, file: TrackFile, quantity: str | None, source: str, row_word: str = "line"
) -> pd.DataFrame:
    """Return `raw` with standard names, units and types. Messages cite `source` and `row_word`."""
    frame = raw.frame
    if missing := [role for role in ("lon", "lat") if role not in frame]:
        raise InputError(f"{source} has no {' or '.join(missing)} column. Name it in `columns`.")
    try:
        numbers = {
            role: frame[role].to_numpy(float, na_value=np.nan)
            for role in NUMERIC_ROLES
            if role in frame
        }
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} has a value that is not a number: {error}.") from None
    lon, lat = numbers["lon"], numbers["lat"]
    lacks_position = np.isnan(lon + lat)
    if raw.labels is not None:
        labels = (raw.labels["lon"], raw.labels["lat"])
        lon, lat = convert_positions(lon, lat, labels, file.crs, source)
    if len(invalid := np.flatnonzero(~lacks_position & ~((abs(lat) <= 90) & (abs(lon) <= 360)))):
        x, y = (numbers[role][invalid[0]] for role in ("lon", "lat"))
        cause = f"is outside the domain of crs={file.crs!r}."
        if file.crs is None:
            cause = f"is not on the globe. Positions are degrees, longitude first. {CRS_HINT}"
        raise InputError(
            f"{source}, {row_word} {frame.index[invalid[0]]}: {x:.9g}, {y:.9g} {cause}"
        )
    if "active" in frame:
        _mask_inactive(numbers, frame.active, source)
    columns: dict[str, Any] = dict.fromkeys(COLUMNS, np.broadcast_to(np.nan, len(frame))) | {
        "lon": lon,
        "lat": lat,
        "time": parse_times(frame, source, row_word).array,
        "cruise": _get_cruise_names(frame, file.cruise),
    }
    columns |= ValueColumns(numbers, raw.labels, file, source).convert(quantity)
    if "doubted" in frame:
        columns["doubted"] = frame.doubted.eq(True).to_numpy()
    table = pd.DataFrame(columns, frame.index, copy=False)
    if not lacks_position.any():
        return table
    if lost_count := table.loc[lacks_position, list(QUANTITIES)].notna().any(axis=1).sum():
        log.warning("%s: %d values have no position, and are left out.", source, lost_count)
    return table[~lacks_position]


def _mask_inactive(numbers: dict[str, Array], active: pd.Series, source: str) -> None:
    """Mask the values of rows that the file marks as withdrawn, as NOS surveys do."""
    codes, labels = pd.factorize(active)
    is_false = [str(label).strip().lower() in _FALSE_TEXTS for label in labels]
    is_inactive = np.array([*is_false, False])[codes]
    if count := np.count_nonzero(is_inactive):
        log.warning(
            "%s: %d rows are marked inactive, and their values are not read.", source, count
        )
        for role in numbers.keys() - {"lon", "lat"}:
            numbers[role] = np.where(is_inactive, np.nan, numbers[role])


def _get_cruise_names(frame: pd.DataFrame, default: str) -> pd.Categorical:
    """Return the cruise column, with `default` where it is empty or absent."""
    if "cruise" not in frame:
        return pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [default])
    codes, ids = pd.factorize(frame.cruise)
    texts = pd.Series(np.asarray(ids)).convert_dtypes().astype(str).str.strip()
    return pd.Categorical([*(text or default for text in texts), default]).take(codes)
