"""What the MGD77 formats share: times, and the meaning of their codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oceangrid.formats.tracks.base import RawTracks
from oceangrid.formats.tracks.values import NOMINAL_SPEED_RELATIVE_ERROR
from oceangrid.numerics.jit import Array
from oceangrid.progress import log

NOMINAL_SOUND_SPEED = 1500.0  # m/s
INTERPOLATION_RELATIVE_ERROR = 0.02  # assumed: the format does not record the distance spanned
_BAD_CODE = 4  # quality code 3, poor, is accepted
_MAX_SUSPECT_CODE = 6  # 5 and 6: suspected by the contributor and by the data centre
_INTERPOLATED_TYPE_CODE = 3
_NOMINAL_SPEED_CODE = 97


@dataclass(frozen=True, eq=False)
class Mgd77Records:
    """Fields of MGD77 records, with NaN where missing. Depth is in m and positive down."""

    index: Array | pd.Index
    lon: Array
    lat: Array
    time: pd.DatetimeIndex
    cruise: Any
    depth: Array
    travel_time: Array  # two-way, in s
    correction_code: Array
    depth_type_code: Array
    gravity: Array
    navigation_code: Array
    depth_quality_code: Array | None = None
    gravity_quality_code: Array | None = None

    def to_raw_tracks(self, source: object) -> RawTracks:
        """Mask bad values, mark suspect navigation, and weight depths that are not soundings."""
        is_derived = np.isnan(self.depth) & (self.travel_time > 0)
        elevation = -self.depth
        elevation[is_derived] = -NOMINAL_SOUND_SPEED / 2 * self.travel_time[is_derived]
        columns = {
            "lon": self.lon,
            "lat": self.lat,
            "time": self.time,
            "cruise": self.cruise,
            "elevation": self._mask_bad(elevation, self.depth_quality_code, "elevation", source),
            "gravity": self._mask_bad(self.gravity, self.gravity_quality_code, "gravity", source),
        }
        relative_error = self._estimate_relative_error(columns["elevation"], is_derived, source)
        if relative_error is not None:
            columns["elevation_uncertainty"] = relative_error * abs(elevation)
        is_suspect = (self.navigation_code > _BAD_CODE) & (
            self.navigation_code <= _MAX_SUSPECT_CODE
        )
        if is_suspect.any():
            columns["doubted"] = is_suspect
        return RawTracks(pd.DataFrame(columns, self.index, copy=False), None)

    def _mask_bad(self, values: Array, codes: Array | None, quantity: str, source: object) -> Array:
        is_bad = self.navigation_code == _BAD_CODE
        if codes is not None:
            is_bad |= (codes >= _BAD_CODE) & (codes <= _MAX_SUSPECT_CODE)
        if not is_bad.any():
            return values
        log.info("%s: %d rows have a bad quality code for %s", source, is_bad.sum(), quantity)
        return np.where(is_bad, np.nan, values)

    def _estimate_relative_error(
        self, elevation: Array, is_derived: Array, source: object
    ) -> Array | None:
        """Return standard deviations as fractions of depth; None if every depth is corrected."""
        relative_error = None
        has_depth = ~np.isnan(elevation)
        for mask, error, description in (
            (is_derived, NOMINAL_SPEED_RELATIVE_ERROR, "are computed from travel time at 1500 m/s"),
            (
                (self.correction_code == _NOMINAL_SPEED_CODE) & ~is_derived,
                NOMINAL_SPEED_RELATIVE_ERROR,
                "assume 1500 m/s (BAT_CPCO 97)",
            ),
            (
                self.depth_type_code == _INTERPOLATED_TYPE_CODE,
                INTERPOLATION_RELATIVE_ERROR,
                "are interpolated (BAT_TYPCO 3)",
            ),
        ):
            if count := np.count_nonzero(mask := mask & has_depth):
                message = "%s: %d depths %s, and get an uncertainty of %g%% of depth."
                log.warning(message, source, count, description, 100 * error)
                if relative_error is None:
                    relative_error = np.full(len(elevation), np.nan)
                relative_error[mask] = np.hypot(np.nan_to_num(relative_error[mask]), error)
        return relative_error


def compute_utc_times(date: Array, clock: Array, zone: Array) -> pd.DatetimeIndex:
    """Return times from YYYYMMDD, 100 × hour + minutes, and hours to add (0 if missing)."""
    codes, dates = pd.factorize(date, use_na_sentinel=False)
    texts = np.nan_to_num(dates).astype(np.int64).astype(str)
    days = pd.to_datetime(texts, format="%Y%m%d", errors="coerce").as_unit("us")
    minutes = clock - 40 * np.floor(clock / 100) + 60 * np.where(np.isnan(zone), 0, zone)
    is_unknown = ~((clock >= 0) & (clock <= 2400))
    minutes[is_unknown] = 0
    times = days.to_numpy()[codes] + (1000 * np.rint(minutes * 60_000).astype(np.int64)).view(
        "m8[us]"
    )
    times[is_unknown] = np.datetime64("NaT", "us")
    return pd.DatetimeIndex(times, tz="UTC")
