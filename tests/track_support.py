"""Builders of point tables and grids for the tests of quality control."""

import numpy as np
import pandas as pd
from support import make_grid

from oceangrid.grid.region import parse_region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.screening import ScreeningConfig, screen_points
from oceangrid.tracks.selection import select_points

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


def select_tables(tables, task=BATHYMETRY):
    return select_points(tables, task, GLOBE)


def screen_tables(tables, task=BATHYMETRY, force=(), **grids):
    return screen_points(select_tables(tables, task), task, grids, ScreeningConfig(force=force))


def get_flags_by_cruise(points):
    return points.groupby("cruise").flag.agg(set).to_dict()
