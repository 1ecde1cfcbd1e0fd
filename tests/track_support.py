"""Builders of point tables and grids for the tests of quality control."""

import numpy as np
import pandas as pd
from support import make_grid

from oceangrid.config.sources import ScreeningConfig
from oceangrid.grid.region import parse_region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.ingestion.grids import GridInputs
from oceangrid.ingestion.levelling import NO_ANNOTATIONS, JointLevelling
from oceangrid.ingestion.pipeline import run_ingestion
from oceangrid.ingestion.reduction import Destination, store_measurements
from oceangrid.ingestion.sources import PointSelection, SourceLoader
from oceangrid.ingestion.splits import SourceFile
from oceangrid.ingestion.state import IngestionJob
from oceangrid.methods.hybrid.method import Hybrid
from oceangrid.parallel.executor import SerialExecutor
from oceangrid.storage.scratch import ScratchDirectory
from oceangrid.tasks import BATHYMETRY

ORIGIN_LON = 10.0
ORIGIN_LAT = 1.0
KM_PER_DEGREE = 111.2
GLOBE = GridSpec.from_region(parse_region("global"), 1)


def make_table(name, east_km, north_km, elevation, noise=0.0, **columns):
    """Build a reader's table. `elevation` is a function of the position in km from the origin."""
    east_km, north_km = (np.ravel(axis) for axis in np.broadcast_arrays(east_km, north_km))
    rng = np.random.default_rng(list(name.encode()))
    values = elevation(east_km, north_km) + rng.normal(0, noise, len(east_km))
    table = {
        "lon": ORIGIN_LON + east_km / KM_PER_DEGREE,
        "lat": ORIGIN_LAT + north_km / KM_PER_DEGREE,
        "time": pd.NaT,
        "cruise": name,
        "elevation": values,
    }
    return pd.DataFrame(table | columns)


def make_line(name, elevation, heading=0.0, half_km=100, count=201, east_km=0.0, **options):
    """Build a straight track whose midpoint is `east_km` from the origin."""
    along_km = np.linspace(-half_km, half_km, count)
    positions = east_km + along_km * np.sin(heading), along_km * np.cos(heading)
    return make_table(name, *positions, elevation, **options)


def make_raster(name, elevation, half_km=2.0, count=61, east_km=0.0, **options):
    """Build a square survey, row by row."""
    axis_km = np.linspace(-half_km, half_km, count)
    return make_table(name, east_km + axis_km, axis_km[:, None], elevation, **options)


def make_local_grid(function, half_km=222.4, count=121, name="grid.nc"):
    """Build a lazy grid of a function of the position in km from the origin."""
    axis = np.linspace(-half_km, half_km, count) / KM_PER_DEGREE

    def evaluate(lon, lat):
        east_km = (lon - ORIGIN_LON) * KM_PER_DEGREE
        return function(east_km, (lat - ORIGIN_LAT) * KM_PER_DEGREE) + 0.0 * east_km

    return to_lazy_grid(make_grid(evaluate, ORIGIN_LON + axis, ORIGIN_LAT + axis), name)


def make_constant(value):
    return lambda east_km, north_km: value + 0.0 * east_km


def evaluate_hills(east_km, north_km):
    return -4000 + 60 * np.sin(east_km / 3) * np.cos(north_km / 4) + 200 * np.sin(north_km / 50)


def evaluate_bump(east_km, north_km, radius_km):
    return np.exp(-(east_km**2 + north_km**2) / radius_km**2)


def screen_tables(tables, task=BATHYMETRY, force=(), **grids):
    """Ingest each table as a file, and return all points with the measurement as `value`."""
    with ScratchDirectory() as scratch:
        files = []
        for index, table in enumerate(tables):
            path = scratch.path / f"{index}.parquet"
            path.write_bytes(table.to_parquet(index=False))
            files.append(SourceFile(path, priority=int(np.max(table.get("priority", 0)))))
        loader = SourceLoader(PointSelection(task, GLOBE, ScreeningConfig(force=force)), files)
        inputs = GridInputs(task, GLOBE, grids, 0)
        job = IngestionJob(inputs, loader, SerialExecutor(), scratch.path, validates_inputs=False)
        levelling = JointLevelling(inputs, Hybrid(), NO_ANNOTATIONS)
        store_measurements(run_ingestion(job), levelling, Destination(scratch.path))
        points = pd.read_parquet((scratch.path / "tracks.parquet").url)
    return points.rename(columns={task.quantity: "value"}).sort_index()


def get_flags_by_cruise(points):
    return points.groupby("cruise").flag.agg(set).to_dict()
