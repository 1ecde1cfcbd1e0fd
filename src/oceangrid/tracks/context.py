"""The arrays and grids that the screening tests share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.water_level import subtract_water_level
from oceangrid.numerics.jit import Array
from oceangrid.tasks import BATHYMETRY, Task
from oceangrid.tracks.noise import compute_prior_std


@dataclass(frozen=True, eq=False)
class ScreeningContext:
    """A point table with `value` and `reference`, and the job's grids by role.

    All elevations are heights above the water surface, so a lake is screened as the sea is.
    """

    points: pd.DataFrame
    task: Task
    grids: Mapping[str, LazyGrid]

    @classmethod
    def from_elevations(
        cls,
        points: pd.DataFrame,
        task: Task,
        grids: Mapping[str, LazyGrid],
        water_level: LazyGrid | None,
    ) -> Self:
        """Subtract `water_level` from the elevation grid, and from soundings."""
        if water_level:
            role = task.elevation_role
            grids = {**grids, role: subtract_water_level(grids[role], water_level)}
        if (level := points.get("water_level")) is not None:
            points = points.assign(value=points.value - level, reference=points.reference - level)
        return cls(points, task, grids)

    @cached_property
    def lon(self) -> Array:
        return self.points.lon.to_numpy()

    @cached_property
    def lat(self) -> Array:
        return self.points.lat.to_numpy()

    @cached_property
    def value(self) -> Array:
        return self.points.value.to_numpy(float)

    @cached_property
    def reference(self) -> Array:
        """The reference at each point: 0 without one, and for soundings 0 where it has land."""
        reference = np.nan_to_num(self.points.reference.to_numpy(float))
        return np.minimum(reference, 0) if self.task == BATHYMETRY else reference

    @cached_property
    def misfit(self) -> Array:
        return self.value - self.reference

    @cached_property
    def priority(self) -> Array:
        if "priority" not in self.points:
            return np.zeros(len(self.points), int)
        return self.points.priority.to_numpy()

    @cached_property
    def is_reference_evidence(self) -> Array:
        """Where the reference, whose priority is 0, may count against a point."""
        reference = self.points.reference.to_numpy(float)
        is_valid = reference < 0 if self.task == BATHYMETRY else np.isfinite(reference)
        return is_valid & (self.priority <= 0)

    def compute_std(self, rows: Array) -> Array:
        """Return the `uncertainty` of `rows` where it is given, and the prior elsewhere."""
        prior = compute_prior_std(self.task, self.value[rows])
        if "uncertainty" not in self.points:
            return prior
        uncertainty = self.points.uncertainty.to_numpy(float)[rows]
        return np.where(uncertainty > 0, uncertainty, prior)
