"""The classical methods: each is a base surface, with stationary kriging of the residuals."""

from collections.abc import Collection
from typing import Any, ClassVar

from pydantic import Field

from oceangrid.methods.base import GridRoles
from oceangrid.methods.context import PredictionContext
from oceangrid.methods.remove_restore.base_surfaces import (
    BaseSurface,
    GravityGeologicBase,
    ReferenceBase,
    RegionalBase,
    SmithSandwellBase,
    fit_density_contrast,
)
from oceangrid.methods.remove_restore.method import RemoveRestoreMethod, TrainingData
from oceangrid.parallel.executor import Workspace
from oceangrid.tasks import BATHYMETRY, Task
from oceangrid.tracks.points import PointValues


class Kriging(RemoveRestoreMethod):
    """Kriging of the residuals to the reference or, without one, of the measurements."""

    name: ClassVar[str] = "kriging"

    def get_grid_roles(self, task: Task, given: Collection[str]) -> GridRoles:
        if task == BATHYMETRY:
            return GridRoles((), ("reference",), ("tid",))
        return GridRoles(("reference",))

    @classmethod
    def parse_flat_base(cls, record: dict[str, Any]) -> BaseSurface:
        return RegionalBase()

    def fit_base(
        self, context: PredictionContext, data: TrainingData, workspace: Workspace
    ) -> BaseSurface:
        return ReferenceBase() if "reference" in context.grids else RegionalBase()


class Ggm(RemoveRestoreMethod):
    """The gravity-geologic method: a slab that explains gravity, plus a regional surface."""

    name: ClassVar[str] = "ggm"
    tasks: ClassVar[tuple[Task, ...]] = (BATHYMETRY,)

    density: float | None = Field(
        default=None,
        gt=0,
        description="Density contrast in kg/m³; by default the best on inner folds.",
    )

    def get_grid_roles(self, task: Task, given: Collection[str]) -> GridRoles:
        return GridRoles(("gravity",))

    @classmethod
    def parse_flat_base(cls, record: dict[str, Any]) -> BaseSurface:
        return GravityGeologicBase(density=record["density"])

    def fit_base(
        self, context: PredictionContext, data: TrainingData, workspace: Workspace
    ) -> BaseSurface:
        points = PointValues.from_table(data.medians)
        density = self.density or fit_density_contrast(context, points, self.seed)
        return GravityGeologicBase(density=density)


class SmithSandwell(RemoveRestoreMethod):
    """Low-passed soundings, plus band-passed and downward-continued gravity at a local scale."""

    name: ClassVar[str] = "smith-sandwell"
    tasks: ClassVar[tuple[Task, ...]] = (BATHYMETRY,)

    def get_grid_roles(self, task: Task, given: Collection[str]) -> GridRoles:
        return GridRoles(("gravity",))

    def get_halo_degrees(self, spacing: float) -> float:
        return super().get_halo_degrees(spacing) + 1.0  # for the low-pass filter

    @classmethod
    def parse_flat_base(cls, record: dict[str, Any]) -> BaseSurface:
        return SmithSandwellBase()

    def fit_base(
        self, context: PredictionContext, data: TrainingData, workspace: Workspace
    ) -> BaseSurface:
        return SmithSandwellBase()
