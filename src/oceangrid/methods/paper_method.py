"""The base class and stored parameters that the two published methods share."""

from typing import Any, ClassVar, Literal

import pandas as pd
from pydantic import Field

from oceangrid.errors import InputError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.methods.base import CostEstimate, Method, MethodParameters
from oceangrid.numerics.cpu import cpu_has_bfloat16
from oceangrid.tasks import Task

MIN_POINT_COUNT = 20
_FLOAT32_SLOWDOWN = 2.3  # run time in float32 relative to bfloat16
_FIT_OVERHEAD_SECONDS = 3


class PaperParameters(MethodParameters):
    """The fitted values of a `PaperMethod`.

    Attributes
    ----------
    half_width : float
        Half-width of the 95% interval of every cell, in m or mGal.
    tables : dict
        The rows of each table that describes the fit, by title.
    """

    half_width: float
    tables: dict[str, list[dict[str, Any]]]

    def get_tables(self) -> dict[str, list[dict[str, Any]]]:
        return self.tables


class PaperMethod(Method):
    """A large network that is trained once, on the points that pass its paper's 3σ rule."""

    refit: ClassVar[bool] = False
    min_tile_size: ClassVar[int] = 128
    efficient_tile_size: ClassVar[int] = 256

    edit: bool = Field(
        default=True, description="Exclude outliers from training with the paper's 3σ rule."
    )
    precision: Literal["auto", "float32"] = Field(
        default="auto",
        description=(
            '"auto" trains in bfloat16 on hardware that supports it natively, and predicts in '
            'bfloat16 if the model passes a tolerance test; "float32" never uses bfloat16.'
        ),
    )
    max_samples: int = Field(
        default=250_000,
        ge=100,
        description="Maximum number of training points; larger sets are subsampled at random.",
    )

    def prepare_validation_points(
        self, points: pd.DataFrame, task: Task, grids: dict[str, LazyGrid]
    ) -> pd.DataFrame:
        return self.prepare_training_points(points, task, grids)

    def _scale_cost_for_precision(self, cell_seconds: float, fit_seconds: float) -> CostEstimate:
        """Convert bfloat16 timings per cell and per fit to the precision that this host uses."""
        slowdown = 1 if self.precision == "auto" and cpu_has_bfloat16() else _FLOAT32_SLOWDOWN
        return CostEstimate(
            cell=slowdown * cell_seconds, fit=_FIT_OVERHEAD_SECONDS + slowdown * fit_seconds
        )

    def select_training_points(self, points: pd.DataFrame) -> pd.DataFrame:
        """Drop the sigma-clipped points, and subsample the rest to at most `max_samples`."""
        points = points[~points.edited]
        if len(points) < MIN_POINT_COUNT:
            raise InputError(
                f"Method {self.name!r} requires at least {MIN_POINT_COUNT} training points; "
                f"got {len(points)}."
            )
        if len(points) > self.max_samples:
            points = points.sample(self.max_samples, random_state=self.seed).sort_index()
        return points
