"""A bounded sample of a job's grids: at the nodes of a few tiles, and under the points in them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.water_level import sample_water_level
from oceangrid.ingestion.grids import GridInputs
from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.sphere import to_cartesian, wrap_longitude
from oceangrid.tasks import BATHYMETRY, CODE_ROLES, Task

MAX_TILE_DEGREES = 2.0
MAX_TILE_CELLS = 1024  # along one side, of the finest grid
TILE_NODE_COUNT = 16  # along one side
BLOCK_NODE_COUNT = 4  # along one side
_MAX_LATTICE_TILE_COUNT = 4  # along one side of the region
_MAX_PROBE_TILE_COUNT = 12
_MAX_PROBE_CRUISE_COUNT = 200
_MIN_CRUISE_BUDGET = 300  # points
_PROBE_BUDGET = 5000  # points, shared by the cruises if they are few

type TileIndex = tuple[int, int]


@dataclass(frozen=True, eq=False)
class InputSample:
    """Grid values in tiles of a global lattice, so that overlapping jobs share tiles.

    Soundings, and elevations of water, are relative to its surface: a lake is checked as the sea.

    Attributes
    ----------
    nodes : pandas.DataFrame
        `lon`, `lat`, a `block` key, and one column per role with the cell means (codes: the nearest
        value). It is NaN where the grid is empty or ends.
    points : pandas.DataFrame
        The probe points in those tiles: `lon`, `lat`, `cruise`, `value`, `is_forced`, and
        one column per role.
    """

    task: Task
    grids: Mapping[str, LazyGrid]
    nodes: pd.DataFrame
    points: pd.DataFrame

    @classmethod
    def from_inputs(cls, inputs: GridInputs, probe: pd.DataFrame | None) -> Self:
        """Read tiles that are spread over the region and over the `probe` points."""
        task = inputs.task
        spec = inputs.spec
        grids = inputs.grids
        tile_degrees = _choose_tile_degrees(spec, grids)
        points = _prepare_probe(spec, probe)
        point_rows = np.floor(points.lat.to_numpy() / tile_degrees).astype(int)
        point_columns = np.floor(points.lon.to_numpy() / tile_degrees).astype(int)
        spread = np.linspace(0, len(points) - 1, min(len(points), _MAX_PROBE_TILE_COUNT)).astype(
            int
        )
        tiles = set(zip(point_rows[spread].tolist(), point_columns[spread].tolist(), strict=True))
        tiles |= _list_lattice_tiles(spec, tile_degrees)
        node_tables, point_tables = [], []
        for row, column in sorted(tiles):
            node_tables.append(_read_tile(grids, (row, column), tile_degrees))
            inside = points[(point_rows == row) & (point_columns == column)]
            point_tables.append(_sample_grids(grids, inside))
        nodes = pd.concat(node_tables, ignore_index=True)
        points = pd.concat(point_tables)
        level = sample_water_level(inputs.water_level, points.lon, points.lat)
        if task == BATHYMETRY:
            points["value"] -= level
        if inputs.water_level:
            points[task.elevation_role] -= level
            is_water = nodes.filter(CODE_ROLES).iloc[:, 0] != 0
            level = sample_water_level(inputs.water_level, nodes.lon, nodes.lat)
            nodes[task.elevation_role] -= is_water * level
        if task == BATHYMETRY:
            points = _select_soundings(points)
        return cls(task, grids, nodes, points)

    @cached_property
    def cruise_extents_km(self) -> pd.Series:
        """The diagonal of the bounding box of each cruise's `points`, in km."""
        xyz = pd.DataFrame(to_cartesian(self.points.lon, self.points.lat))
        by_cruise = xyz.groupby(self.points.cruise.to_numpy())
        return np.sqrt(((by_cruise.max() - by_cruise.min()) ** 2).sum(axis=1))

    def describe_grid(self, role: str) -> str:
        """Name the grid in `role`, for an error message."""
        return f"{role} grid {self.grids[role].name}"


def _choose_tile_degrees(spec: GridSpec, grids: Mapping[str, LazyGrid]) -> float:
    """Choose the largest power of two that suits the region and the finest grid."""
    region = spec.region
    limits = [MAX_TILE_DEGREES, max(region.east - region.west, region.north - region.south)]
    limits += [MAX_TILE_CELLS * min(g.spec.lat.step, g.spec.lon.step) for g in grids.values()]
    return 2.0 ** math.floor(math.log2(min(limits)) + 1e-9)


def _list_lattice_tiles(spec: GridSpec, tile_degrees: float) -> set[TileIndex]:
    """List evenly spaced tiles of the region; all of them if it is small."""
    fractions = (np.arange(_MAX_LATTICE_TILE_COUNT) + 0.5) / _MAX_LATTICE_TILE_COUNT
    region = spec.region
    rows, columns = (
        np.floor((low + fractions * (high - low)) / tile_degrees).astype(int).tolist()
        for low, high in ((region.south, region.north), (region.west, region.east))
    )
    return set(product(rows, columns))


def _prepare_probe(spec: GridSpec, probe: pd.DataFrame | None) -> pd.DataFrame:
    """Select a bounded number of points in the region: some of each of evenly spaced cruises."""
    if probe is None or probe.empty:
        probe = pd.DataFrame(0.0, [], ["lon", "lat", "value"]).assign(cruise="", is_forced=False)
    probe = probe[spec.contains_points(probe.lon, probe.lat)]  # the grids may end at the region
    cruises = group_by_key(pd.factorize(probe.cruise)[0])
    cruises = cruises[:: len(cruises) // _MAX_PROBE_CRUISE_COUNT + 1]
    budget = max(_MIN_CRUISE_BUDGET, _PROBE_BUDGET // max(len(cruises), 1))
    probe = probe.take([row for rows in cruises for row in rows[:: len(rows) // budget + 1]])
    points = probe[["lat", "value", "cruise", "is_forced"]].reset_index(drop=True)
    return points.assign(lon=wrap_longitude(probe.lon, spec.region.centre))


def _select_soundings(points: pd.DataFrame) -> pd.DataFrame:
    """Drop heights above the water. A cruise of nothing else may match a grid of depths."""
    is_dry = (points.value > 0).groupby(points.cruise).transform("mean") > 0.95
    points = points.assign(value=points.value.mask(is_dry, -points.value))
    return points[points.value < 0]


def _read_tile(grids: Mapping[str, LazyGrid], tile: TileIndex, tile_degrees: float) -> pd.DataFrame:
    step = tile_degrees / TILE_NODE_COUNT
    lat_axis, lon_axis = (Axis(i * tile_degrees + step / 2, step, TILE_NODE_COUNT) for i in tile)
    tile_spec = GridSpec(lon_axis, lat_axis)
    lon, lat = (axis.ravel() for axis in np.meshgrid(lon_axis.values, lat_axis.values))
    block_degrees = step * BLOCK_NODE_COUNT
    blocks = zip(lon % 360 // block_degrees, lat // block_degrees, strict=True)
    columns = {
        "lon": lon,
        "lat": lat,
        "block": [f"{block_degrees:g}/{x:.0f}/{y:.0f}" for x, y in blocks],
    }
    for role, grid in grids.items():
        is_covered = grid.spec.contains_points(lon, lat)
        values = np.full(len(lon), np.nan)
        if is_covered.any():
            method = "nearest" if role in CODE_ROLES else "linear"
            values = grid.resample(tile_spec, tile_spec.window, method, filled=False).ravel()
        if role in CODE_ROLES:
            values = np.nan_to_num(values)  # an empty code means land
        columns[role] = np.where(is_covered, values, np.nan).astype(float)
    return pd.DataFrame(columns)


def _sample_grids(grids: Mapping[str, LazyGrid], points: pd.DataFrame) -> pd.DataFrame:
    lon, lat = points.lon.to_numpy(), points.lat.to_numpy()
    columns = {}
    for role, grid in grids.items():
        is_code = role in CODE_ROLES
        values = grid.sample(lon, lat, "nearest" if is_code else "linear", filled=not is_code)
        columns[role] = np.nan_to_num(values) if is_code else values
    return points.assign(**columns)
