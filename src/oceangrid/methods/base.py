"""The extension interface of methods. Importing or constructing a method does not import torch."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.methods.context import PredictionContext, ShipData, TileContext
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Executor, Workspace
from oceangrid.tasks import BATHYMETRY, GRAVITY, Task
from oceangrid.tracks.preparation import apply_levelling, apply_reference_levelling

DEVICE_PATTERN = r"^(auto|cpu|mps|cuda(:\d+)?)$"

type Settings = dict[str, Any]
type TrainingHistory = list[dict[str, float]]


class StoredParameters(BaseModel):
    """Fitted values that are stored as JSON. Field aliases are the stored keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True
    )


class MethodParameters(StoredParameters):
    """All that a method has fitted, except arrays. It is stored under `facts` in model.json."""

    def get_histories(self) -> dict[str, TrainingHistory]:
        """Return the training curve of each network, by name: `loss` and `check` per epoch."""
        return {}

    def get_tables(self) -> dict[str, list[dict[str, Any]]]:
        """Return the rows of each table that reports show for this fit, by title."""
        return {}

    def get_correlation_length_km(self) -> float:
        """Return the integral of the squared correlation of the errors over distance, in km."""
        return 0.0

    def list_incidental_roles(self) -> list[str]:
        """List the incidental grid roles that the fit used, and that prediction needs too."""
        return []

    def get_expected_ratio(self) -> float | None:
        """Return the RMSE ratio to a compilation in the prior's hindcast; None without a prior."""
        return None

    def get_reference_shift(self) -> tuple[float, float]:
        """Return how far the fit moved the reference, in degrees east and north."""
        return 0.0, 0.0

    def depends_on_all_points(self) -> bool:
        """Return whether a point anywhere in the region can change every tile."""
        return False


@dataclass(frozen=True, eq=False)
class MethodState[Parameters: MethodParameters]:
    """The result of fitting: typed `parameters`, and named `arrays` such as network weights."""

    parameters: Parameters
    arrays: dict[str, Array] = field(default_factory=dict)


class Estimate(NamedTuple):
    """A tile's `values` and the `half_width` of their 95% interval, both in m or mGal."""

    values: Array
    half_width: Array | float


class CostEstimate(NamedTuple):
    """The cost of a method on the benchmark machine.

    Attributes
    ----------
    cell, working : float
        Core-seconds per sea cell of the output grid, and per sea cell of the working grid.
    measured, kriged : float
        Core-seconds to read a measured cell, and to krige one of ship data to its centre.
    near : tuple of (float, float)
        Radii in cells, each with the core-seconds per unmeasured cell within it of a measurement.
    fit : float
        Seconds for one fit.
    """

    cell: float = 0.0
    working: float = 0.0
    measured: float = 0.0
    kriged: float = 0.0
    near: tuple[tuple[float, float], ...] = ()
    fit: float = 0.0


@dataclass(frozen=True)
class GridRoles:
    """The input grids of a method, by role.

    Attributes
    ----------
    required : tuple of str
        Roles that must be given.
    optional : tuple of str
        Roles used if given. A trained model needs those that it was trained with.
    incidental : tuple of str
        Roles used if given, which may differ between training and prediction.
    polar : tuple of str
        Roles whose grids may end before a pole, as altimetry does.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    incidental: tuple[str, ...] = ()
    polar: tuple[str, ...] = ()


class Method(BaseModel):
    """An estimator of a grid from measurements. Its fields are the settings under `[model]`.

    Attributes
    ----------
    name : str
        The value of `method` in a recipe.
    parameters_type : type
        The MethodParameters subclass that `fit` returns.
    citations : tuple of str
        References for the report.
    tasks : tuple of Task
        The tasks that it supports.
    refit : bool
        Whether, by default, it is fitted again to all points after validation.
    uses_measurement_layer : bool
        Whether its result honours the measurements, the reference's measured cells included.
    min_tile_size : int
        The smallest default tile side, in cells. Small tiles balance costly methods better.
    efficient_tile_size : int
        The tile side, in cells, at which reading the halo is a small part of a tile's time.
    prediction_settings : tuple of str
        The settings that a recipe may change on a trained model.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]
    parameters_type: ClassVar[type[MethodParameters]]
    citations: ClassVar[tuple[str, ...]] = ()
    tasks: ClassVar[tuple[Task, ...]] = (BATHYMETRY, GRAVITY)
    refit: ClassVar[bool] = True
    uses_measurement_layer: ClassVar[bool] = False
    min_tile_size: ClassVar[int] = 256
    efficient_tile_size: ClassVar[int] = 1536
    prediction_settings: ClassVar[tuple[str, ...]] = ("device",)

    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Random seed of the folds, sample order and initial weights.",
    )
    device: str = Field(
        default="auto",
        pattern=DEVICE_PATTERN,
        description='The torch device: "auto", "cpu", "cuda", "cuda:N" or "mps".',
    )

    @abstractmethod
    def get_grid_roles(self, task: Task, given: Collection[str]) -> GridRoles:
        """Return the grids that the method reads.

        Parameters
        ----------
        task : Task
            Bathymetry or gravity.
        given : collection of str
            The roles that the job supplies.
        """

    @abstractmethod
    def get_halo_degrees(self, spacing: float) -> float:
        """Return how far from a cell the method reads grids, in degrees of latitude.

        Parameters
        ----------
        spacing : float
            Cell size of the output, in degrees.
        """

    @abstractmethod
    def estimate_cost(self, spacing: float, point_count: int) -> CostEstimate:
        """Estimate the time to fit and to predict, for the dry run.

        Parameters
        ----------
        spacing : float
            Cell size of the output, in degrees.
        point_count : int
            Number of training points; of measured cells, if `uses_measurement_layer`.
        """

    @abstractmethod
    def fit(
        self, context: PredictionContext, points: pd.DataFrame, workspace: Workspace
    ) -> MethodState:
        """Fit the method.

        Parameters
        ----------
        context : PredictionContext
            The output grid and the input grids.
        points : pandas.DataFrame
            Training points from `prepare_training_points`; see docs/architecture.md.
        workspace : Workspace
            The executor, and directories for samples and checkpoints.

        Returns
        -------
        MethodState
            Its parameters are a `parameters_type`.
        """

    @abstractmethod
    def predict(
        self, state: MethodState, context: PredictionContext, tile: TileContext
    ) -> Estimate:
        """Predict one tile. No value may depend on the tile's extent.

        Parameters
        ----------
        state : MethodState
            The result of `fit`.
        context : PredictionContext
            The context that `condition_on_points` has received.
        tile : TileContext
            A window with at least one sea cell.

        Returns
        -------
        Estimate
            Arrays of the window's shape. Values on land are ignored.
        """

    @abstractmethod
    def describe_fit(self, state: MethodState) -> str:
        """Describe what `fit` did, in sentences for the report's methods section."""

    def get_influence_radius_km(self, state: MethodState, spec: GridSpec) -> float:
        """Return the distance within which a point can change any layer of a cell."""
        return 0.0

    def weight_own_model(self, state: MethodState, weight: float) -> MethodState:
        """Apply the job's own model with a `weight` in [0, 1], in which predictions are linear.

        At 0 the result is the reference and its prior, with the measurements honoured locally.
        A method that cannot do this returns `state` itself.
        """
        return state

    def needs_measurements(self, task: Task, given: Collection[str]) -> bool:
        """Return whether a job with the `given` grid roles has no result without measurements."""
        return True

    def estimate_sample_bytes(self, point_count: int) -> int:
        """Return an upper bound on the size of the sample store for `point_count` points."""
        return 0

    def prepare_training_points(
        self, points: pd.DataFrame, task: Task, grids: dict[str, LazyGrid]
    ) -> pd.DataFrame:
        """Level accepted points. A column `edited` marks those that `fit` will not use."""
        return apply_levelling(points, task)

    def prepare_validation_points(
        self, points: pd.DataFrame, task: Task, grids: dict[str, LazyGrid]
    ) -> pd.DataFrame:
        """Level accepted points for scoring: against a grid, independently of other tracks."""
        return apply_reference_levelling(points, task)

    def add_strata(
        self, context: PredictionContext, points: pd.DataFrame, executor: Executor
    ) -> pd.DataFrame:
        """Add the columns by which scores are broken down, and a `stratum` for splits."""
        return points

    def condition_on_points(
        self, state: MethodState, context: PredictionContext, ship_data: ShipData
    ) -> ShipData:
        """Cache in `context` what all tiles need from `ship_data`, and return the data to use."""
        return ship_data

    @classmethod
    def parse_parameters(cls, record: dict[str, Any]) -> MethodParameters:
        """Parse the stored `facts` of a model.json, migrating those of an earlier format."""
        return cls.parameters_type.model_validate(record)

    def extract_network_inputs(
        self, context: PredictionContext, lon: Array, lat: Array
    ) -> dict[str, Array]:
        """Return the network's input patch at one point (degrees) by channel, for a figure."""
        return {}

    def configure_for_split(self, split: str) -> Self:
        """Return the method with the inner sampling that suits the outer `split`."""
        return self

    def list_variants(self) -> dict[str, Settings]:
        """List other prediction settings that are scored beside the method's own, by label."""
        return {}

    def list_ablations(self) -> dict[str, Settings]:
        """List the settings of each row of the input-ablation table, by label."""
        return {}
