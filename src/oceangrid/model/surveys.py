"""Gridded surveys, read window by window and reduced to records on the output grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oceangrid.formats.grids.survey import SurveyGrid
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.water_level import sample_water_level
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.storage.path import StoragePath
from oceangrid.tasks import BATHYMETRY, Task
from oceangrid.tracks.conventions import VerticalConvention, detect_convention
from oceangrid.tracks.measurements.coverage import estimate_survey_noise

WINDOW_CELL_COUNT = 1_000_000
NO_DATA_VALUE = -9999.0  # marks empty cells in many grids that do not declare it
_PROBE_WINDOW_COUNT = 4
_PROBE_NODE_COUNT = 500  # in each of those windows
_MIN_RELATIVE_ERROR = 0.0002  # of the depth, where the survey states no uncertainty
_MAX_LAND_ELEVATION_M = 9000.0
_OFFSHORE_ELEVATION_M = -20.0


@dataclass(frozen=True, eq=False)
class Survey:
    """A gridded survey of a job, with the `name` and `priority` of its file."""

    grid: SurveyGrid
    path: StoragePath
    name: str
    priority: int

    @cached_property
    def windows(self) -> list[Window]:
        """The windows in which the raster is read."""
        return self.grid.list_windows(WINDOW_CELL_COUNT)

    def read_nodes(self, window: Window) -> pd.DataFrame:
        """Read the nodes that have a value: columns lon, lat, value and uncertainty."""
        nodes = self.grid.read_nodes(window)
        columns = {name: getattr(nodes, name) for name in ("lon", "lat", "value", "uncertainty")}
        return pd.DataFrame(columns)[nodes.value != NO_DATA_VALUE]

    def read_probe(self) -> pd.DataFrame:
        """Read some nodes, with their `noise`, from a few windows across the whole survey."""
        probes = []
        for index in np.random.default_rng(0).permutation(len(self.windows)).tolist():
            if len(nodes := self.read_nodes(self.windows[index])):
                noise = estimate_survey_noise(*nodes[["lon", "lat", "value"]].to_numpy().T)
                probes.append(
                    nodes.iloc[:: len(nodes) // _PROBE_NODE_COUNT + 1].assign(noise=noise)
                )
            if len(probes) == _PROBE_WINDOW_COUNT:
                break
        probe = pd.concat(probes or [nodes.assign(noise=0.0)], ignore_index=True)
        return probe.assign(cruise=self.name, track=self.name)


def _is_depth_raster(values: Array, reference: Array) -> bool:
    """Return whether a survey, which may include land, is positive offshore or else everywhere."""
    if (is_offshore := reference < _OFFSHORE_ELEVATION_M).mean() > 0.05:
        return bool(np.mean(values[is_offshore] > 0) > 0.9)
    return bool(np.mean(values > 0) > 0.95)


def detect_survey_convention(
    probe: pd.DataFrame, reference: LazyGrid | None, water_level: LazyGrid | None
) -> VerticalConvention:
    """Detect the sign and datum of a bathymetric survey from its `probe`."""
    lon, lat, values = probe[["lon", "lat", "value"]].to_numpy().T
    elevation = reference.sample(lon, lat) if reference else np.full(len(probe), np.nan)
    level = sample_water_level(water_level, lon, lat)
    return detect_convention(values, elevation, level, _is_depth_raster)


@dataclass(frozen=True, eq=False)
class SurveyReader:
    """Reads the nodes of a survey that lie on `spec`, as points with a standard error."""

    survey: Survey
    task: Task
    spec: GridSpec
    noise: float
    convention: VerticalConvention
    water_level: LazyGrid | None

    def convert_values(self, nodes: pd.DataFrame) -> pd.DataFrame:
        """Convert `value` to an elevation, and add the `height` above the water surface."""
        level = sample_water_level(self.water_level, nodes.lon, nodes.lat)
        value = self.convention.to_elevation(nodes.value.to_numpy(), level)
        return nodes.assign(value=value, height=value - level)

    def read_points(self, window: Window) -> tuple[pd.DataFrame, int]:
        """Return the accepted points of one window, and the number of impossible values."""
        nodes = self.survey.read_nodes(window)
        nodes = self.convert_values(nodes[self.spec.contains_points(nodes.lon, nodes.lat)])
        # A survey of the coast may hold land too.
        maximum = _MAX_LAND_ELEVATION_M if self.task == BATHYMETRY else self.task.limits[1]
        is_possible = nodes.value.between(self.task.limits[0], maximum)
        points = nodes.assign(
            noise=np.maximum(self.noise, _MIN_RELATIVE_ERROR * abs(nodes.height)),
            track=pd.Categorical.from_codes(np.zeros(len(nodes), int), [self.survey.name]),
            priority=self.survey.priority,
        )
        return points[is_possible], int((~is_possible).sum())
