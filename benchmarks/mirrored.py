"""Dense inputs of any size, made by mirroring a real multibeam grid in both directions."""

import math
from dataclasses import dataclass
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr
from harness import get_data_directory

import oceangrid as og
from oceangrid.grid import tid
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec

CELLS_PER_DEGREE = 240
_GRAVITY_FACTOR = 4  # gravity is given at 1′
_BAND_ROW_COUNT = 480
_SURVEY_STEP_DEGREES = 1 / 2000  # 56 m
_SURVEY_REFERENCE_FACTOR = 8
_SWATH_ROW_COUNT = 36  # soundings across a swath
_GAP_ROW_COUNT = 8
_LINES_PER_SURVEY_FILE = 16


def mirror_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """Reflect non-negative `indices` into the range from 0 to `size`."""
    folded = indices % (2 * size)
    return np.minimum(folded, 2 * size - 1 - folded)


def mirror_values(values: np.ndarray, rows: np.ndarray, column_count: int) -> np.ndarray:
    """Return some `rows` of the endless mirror image of `values`."""
    columns = mirror_indices(np.arange(column_count), values.shape[1])
    return values[mirror_indices(rows, len(values))][:, columns]


def write_mirrored_grid(path: Path, spec: GridSpec, values: np.ndarray, units: str | None) -> None:
    """Write `values`, mirrored to fill `spec`, as contiguous netCDF like GEBCO's."""
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"lat": spec.lat.size, "lon": spec.lon.size}
        file.create_variable("lat", ("lat",), data=spec.lat.values)
        file.create_variable("lon", ("lon",), data=spec.lon.values)
        variable = file.create_variable(path.stem, ("lat", "lon"), values.dtype)
        if units:
            variable.attrs["units"] = units
        for start in range(0, spec.lat.size, _BAND_ROW_COUNT):
            rows = np.arange(start, min(start + _BAND_ROW_COUNT, spec.lat.size))
            variable[start : rows[-1] + 1] = mirror_values(values, rows, spec.lon.size)


def choose_square_region(cell_count: float) -> Region:
    """Return a square on the equator with at least `cell_count` cells of 15″."""
    half_side = math.ceil(math.sqrt(cell_count) / CELLS_PER_DEGREE * 2) / 4
    return Region(0, 2 * half_side, -half_side, half_side)


@dataclass(frozen=True)
class MirroredArea:
    """The Hatteras margin at 15″, with 27% of its cells on simulated transits, filling `region`."""

    area: xr.Dataset
    region: Region

    @classmethod
    def open(cls, region: Region) -> MirroredArea:
        return cls(xr.load_dataset(get_data_directory() / "multibeam" / "hatteras.nc"), region)

    @property
    def spec(self) -> GridSpec:
        return GridSpec.from_region(self.region, 1 / CELLS_PER_DEGREE)

    def read_layer(self, name: str) -> np.ndarray:
        row_count, column_count = self.spec.shape
        return mirror_values(self.area[name].values, np.arange(row_count), column_count)

    def write_grids(self, directory: Path) -> None:
        """Write reference.nc, tid.nc and gravity.nc."""
        area = self.area
        codes = area.tid.where(area.line > 0, tid.PREDICTED).values.astype(np.int8)
        reference = area.compilation.values.round().astype(np.int16)
        gravity = area.gravity.coarsen(lat=_GRAVITY_FACTOR, lon=_GRAVITY_FACTOR).mean().values
        gravity_spec = GridSpec.from_region(self.region, _GRAVITY_FACTOR / CELLS_PER_DEGREE)
        write_mirrored_grid(directory / "reference.nc", self.spec, reference, "m")
        write_mirrored_grid(directory / "tid.nc", self.spec, codes, None)
        write_mirrored_grid(directory / "gravity.nc", gravity_spec, gravity, "mGal")

    def list_soundings(self) -> pd.DataFrame:
        """List the measured cells. Each transit of each mirror image is a cruise."""
        lines = self.read_layer("line")
        rows, columns = np.nonzero(lines)
        row_count, column_count = self.area.line.shape
        keys = (rows // row_count * 1000 + columns // column_count) * 1000 + lines[rows, columns]
        points = {
            "lon": self.spec.lon.values[columns],
            "lat": self.spec.lat.values[rows],
            "elevation": self.read_layer("elevation")[rows, columns].astype(float),
            "cruise": keys,
        }
        return pd.DataFrame(points).sort_values("cruise", kind="stable").astype({"cruise": "str"})

    def compute_gap_rmse(self, grid: xr.DataArray) -> float:
        """Compute the RMSE of `grid` against the multibeam in the unmeasured cells, in m."""
        errors = (grid.values - self.read_layer("elevation"))[self.read_layer("line") == 0]
        return float(np.sqrt(np.nanmean(errors**2)))


def write_mirrored_gebco(directory: Path, region: Region) -> pd.DataFrame:
    """Write the grids of a real GEBCO tile off Sri Lanka, and return its measured cells."""
    tile = xr.load_dataset(get_data_directory() / "hindcast" / "gebco2023_sri_lanka.nc")
    codes = tile.tid.values
    layers = {
        "elevation": tile.compilation,
        "line": tile.tid.copy(data=tid.is_measured(codes).astype(np.int8)),
    }
    area = MirroredArea(tile.assign(layers), region)
    area.write_grids(directory)
    write_mirrored_grid(directory / "tid.nc", area.spec, codes, None)
    return area.list_soundings()


def write_mirrored_survey(directory: Path, point_count: float) -> Region:
    """Write a survey of the Balanus seamount's relief, in parallel swaths, and the coarse grids.

    Return its region.
    """
    seamount = xr.load_dataset(get_data_directory() / "multibeam" / "balanus.nc").elevation
    period = _SWATH_ROW_COUNT + _GAP_ROW_COUNT
    side = math.sqrt(point_count * period / _SWATH_ROW_COUNT) * _SURVEY_STEP_DEGREES
    side = math.ceil(side * 10) / 10
    region = Region(0, side, 0, side)
    spec = GridSpec.from_region(region, _SURVEY_STEP_DEGREES)
    factor = _SURVEY_REFERENCE_FACTOR
    coarse = seamount.coarsen(lat=factor, lon=factor, boundary="trim").mean()
    truth = seamount.values[: coarse.lat.size * factor, : coarse.lon.size * factor]
    gravity = og.read_grid(get_data_directory() / "global" / "egm2008_gravity_5m.nc")
    gravity = gravity.interp(lon=coarse.lon, lat=coarse.lat)
    write_mirrored_grid(directory / "reference.nc", spec.coarsen(factor), coarse.values, "m")
    write_mirrored_grid(directory / "gravity.nc", spec.coarsen(factor), gravity.values, "mGal")

    (directory / "survey").mkdir()
    for start in range(0, spec.lat.size, period * _LINES_PER_SURVEY_FILE):
        rows = np.arange(start, min(start + period * _LINES_PER_SURVEY_FILE, spec.lat.size))
        rows = rows[rows % period < _SWATH_ROW_COUNT]
        lon, lat = np.meshgrid(spec.lon.values, spec.lat.values[rows])
        values = mirror_values(truth, rows, spec.lon.size).astype(float)
        table = pd.DataFrame({"lon": lon.ravel(), "lat": lat.ravel(), "elevation": values.ravel()})
        table.dropna().to_parquet(directory / "survey" / f"row{start:05}.parquet", index=False)
    return region
