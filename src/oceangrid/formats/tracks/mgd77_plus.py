"""MGD77+: GMT's netCDF form of one MGD77 cruise."""

import numpy as np
import pandas as pd
import xarray as xr

from oceangrid.errors import InputError
from oceangrid.formats.netcdf_file import is_netcdf, open_netcdf
from oceangrid.formats.tracks.base import RawTracks, TrackFile, TrackFormat
from oceangrid.formats.tracks.mgd77_records import Mgd77Records
from oceangrid.numerics.jit import Array
from oceangrid.progress import log

# Variable: its bit in MGD77_flags, which `gmt mgd77manage` sets from an errata (E77) table.
_FLAG_BITS = {"time": 0, "lat": 3, "lon": 4, "twt": 6, "depth": 7, "faa": 18}


def read_mgd77_plus(file: TrackFile) -> RawTracks:
    """Read the records, with the scale corrections and flags of an errata table applied."""
    path = file.path
    with open_netcdf(path, path.read_head()) as dataset:
        if "Survey_Identifier" not in dataset.attrs or not {"lon", "lat"} <= set(dataset.variables):
            raise InputError(
                f"{path} is netCDF or HDF5, but not an MGD77+ cruise. Export its points as CSV or "
                "Parquet, or pass them as a DataFrame."
            )
        record_count = max(dataset[name].size for name in ("lon", "lat"))
        fields = {
            name: _read_field(dataset, name, record_count, path)
            for name in (*_FLAG_BITS, "bcc", "btc", "nqc")
        }
        cruise = str(dataset.attrs["Survey_Identifier"]).strip()
    return Mgd77Records(
        index=pd.RangeIndex(1, record_count + 1),
        lon=fields["lon"],
        lat=fields["lat"],
        time=pd.to_datetime(np.rint(1000 * fields["time"]), unit="ms", utc=True),
        cruise=pd.Categorical([cruise]).repeat(record_count),
        depth=fields["depth"],
        # A flagged depth must not come back through its travel time.
        travel_time=np.where(_get_flags(dataset, "depth"), np.nan, fields["twt"]),
        correction_code=fields["bcc"],
        depth_type_code=fields["btc"],
        gravity=fields["faa"],
        navigation_code=fields["nqc"],
    ).to_raw_tracks(path)


def _get_flags(dataset: xr.Dataset, name: str) -> Array:
    if "MGD77_flags" not in dataset or name not in _FLAG_BITS:
        return np.array(False)
    flags = dataset["MGD77_flags"].load().fillna(0).values.astype(np.int64)
    return (flags >> _FLAG_BITS[name] & 1).astype(bool)


def _read_field(dataset: xr.Dataset, name: str, record_count: int, path: object) -> Array:
    """Return one value per record. The file stores a constant field as a scalar."""
    if name not in dataset.variables:
        return np.full(record_count, np.nan)
    attrs = dataset[name].attrs
    values = np.broadcast_to(dataset[name].values, record_count).astype(float)
    values = values * attrs.get("corr_factor", 1) + attrs.get("corr_offset", 0)
    if flagged_count := np.count_nonzero(is_flagged := _get_flags(dataset, name)):
        log.warning(
            "%s: %d values of %s are flagged as bad, and are not read.", path, flagged_count, name
        )
    return np.where(is_flagged, np.nan, values)


FORMAT = TrackFormat(
    "MGD77+", lambda file, head: is_netcdf(head), read_mgd77_plus, sidecar_suffixes=(".e77",)
)
