"""Gravity refinement with a multilayer perceptron (doi:10.1038/s41598-025-04619-8).

Modules that import torch are imported inside functions, so that parsing a recipe does not.
"""

import math
from collections.abc import Collection
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from oceangrid.grid.coast import is_near_coast
from oceangrid.grid.lazy import LazyGrid
from oceangrid.methods.base import (
    CostEstimate,
    Estimate,
    GridRoles,
    MethodParameters,
    MethodState,
    Settings,
)
from oceangrid.methods.calibration import fit_constant_interval
from oceangrid.methods.context import PredictionContext, TileContext
from oceangrid.methods.mlp.features import (
    CHANNEL_NAMES,
    PATCH_SHAPE,
    PATCH_SIZE,
    PatchExtractor,
    gather_patches,
)
from oceangrid.methods.mlp.parameters import MlpParameters, Zone, ZoneParameters
from oceangrid.methods.paper_method import PaperMethod
from oceangrid.methods.training.dataset import open_sample_store
from oceangrid.numerics.grouping import group_by_block
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE
from oceangrid.parallel.executor import Executor, Workspace
from oceangrid.progress import log
from oceangrid.tasks import GRAVITY, Task
from oceangrid.tracks.levelling import fit_reference_levelling
from oceangrid.tracks.preparation import apply_corrections
from oceangrid.tracks.sigma_clipping import find_signed_outliers, summarise_differences

if TYPE_CHECKING:
    from oceangrid.methods.mlp.network import Perceptron
    from oceangrid.methods.training.inference import NetworkConfig, NetworkFit

COASTAL: Zone = "coastal"
OFFSHORE: Zone = "offshore"
POOLED: Zone = "pooled"
_PREDICTION_BLOCK_SIZE = 512  # nodes
_SECONDS_PER_WEIGHT = 6e-12  # core-seconds per patch in bfloat16


class Mlp(PaperMethod):
    """Predicts the residual to the reference from differences to the 64 nodes around a point."""

    name: ClassVar[str] = "mlp"
    parameters_type: ClassVar[type[MethodParameters]] = MlpParameters
    citations: ClassVar[tuple[str, ...]] = (
        "Refining satellite altimetry-derived gravity anomaly model with shipborne gravity using "
        "multilayer perceptron neural networks. doi:10.1038/s41598-025-04619-8.",
    )
    tasks: ClassVar[tuple[Task, ...]] = (GRAVITY,)
    prediction_settings: ClassVar[tuple[str, ...]] = ("device", "precision")

    hidden: tuple[PositiveInt, ...] = Field(
        default=(512, 1024, 2048, 1024, 512),
        min_length=1,
        description="Number of units in each hidden tanh layer.",
    )
    epochs: int = Field(default=200, ge=1, description="Maximum number of epochs.")
    batch: int = Field(default=64, ge=1, description="Batch size, in points.")
    learning_rate: float = Field(default=1e-4, gt=0, description="Learning rate of Adam.")
    alpha: float = Field(
        default=0.01, ge=0, description="L2 penalty, as defined by scikit-learn's `MLPRegressor`."
    )
    tolerance: float = Field(
        default=1e-4,
        ge=0,
        description="Minimum decrease of the training loss that counts as an improvement.",
    )
    patience: int = Field(
        default=10,
        ge=0,
        description="Training stops after more than this many epochs in a row without improvement.",
    )
    node_minutes: float = Field(
        default=1.0, gt=0, description="Spacing of the 8×8 input nodes, in arc-minutes."
    )
    coast_minutes: float = Field(
        default=4.0, ge=0, description="Width of the coastal zone, in arc-minutes of latitude."
    )
    min_zone_points: int = Field(
        default=500,
        ge=1,
        description=(
            "Minimum number of training points per zone; below it, one network is trained on both."
        ),
    )
    without: tuple[Literal["gravity", "geoid", "bathymetry", "sediment"], ...] = Field(
        default=(), description="Input channels to set to zero, for ablation."
    )

    @property
    def _node_step(self) -> float:
        """The node spacing, in degrees."""
        return self.node_minutes / 60

    def get_grid_roles(self, task: Task, given: Collection[str]) -> GridRoles:
        derives_geoid = "geoid" not in given and ("mss" in given or "mdt" in given)
        geoid_roles = ("mss", "mdt") if derives_geoid else ("geoid",)
        required_roles = ("reference", *geoid_roles, "bathymetry", "sediment")
        return GridRoles(required_roles, incidental=("screen",))

    def get_halo_degrees(self, spacing: float) -> float:
        return (PATCH_SIZE * self.node_minutes + self.coast_minutes + 3) / 60 + 4 * spacing

    def estimate_cost(self, spacing: float, point_count: int) -> CostEstimate:
        """Estimate the cost of all `epochs`, although training may stop early."""
        weight_count = sum(map(math.prod, pairwise((math.prod(PATCH_SHAPE), *self.hidden))))
        cell_seconds = _SECONDS_PER_WEIGHT * weight_count
        fit_seconds = 5 * cell_seconds * self.epochs * min(point_count, self.max_samples)
        return self._scale_cost_for_precision(cell_seconds, fit_seconds)

    def estimate_sample_bytes(self, point_count: int) -> int:
        return min(point_count, self.max_samples) * math.prod(PATCH_SHAPE) * 4

    def prepare_training_points(
        self, points: pd.DataFrame, task: Task, grids: dict[str, LazyGrid]
    ) -> pd.DataFrame:
        """Remove a quadratic per cruise, then apply the 3σ rule, against `screen` or reference."""
        baseline = points.reference
        if "screen" in grids:
            lon, lat = points.lon.to_numpy(), points.lat.to_numpy()
            screen_values = grids["screen"].sample(lon, lat, filled=True)
            baseline = baseline.where(np.isnan(screen_values), screen_values)
        group_column = "cruise" if points.cruise.nunique() > 1 else "track"
        corrections = fit_reference_levelling(
            points.assign(reference=baseline), group_column, robust=False
        )
        points = apply_corrections(points, corrections)
        misfit = (points.value - baseline).to_numpy()
        return points.assign(misfit=misfit, edited=find_signed_outliers(misfit) & self.edit)

    def _is_coastal(self, context: PredictionContext, lon: Array, lat: Array) -> Array:
        return is_near_coast(context.ocean_mask, lon, lat, self.coast_minutes / 60 * KM_PER_DEGREE)

    def add_strata(
        self, context: PredictionContext, points: pd.DataFrame, executor: Executor
    ) -> pd.DataFrame:
        is_coastal = self._is_coastal(context, points.lon.to_numpy(), points.lat.to_numpy())
        zone = np.where(is_coastal, COASTAL, OFFSHORE)
        return points.assign(zone=zone, stratum=is_coastal.astype(int))

    def _select_input_grids(self, context: PredictionContext) -> dict[str, LazyGrid]:
        roles = self.get_grid_roles(GRAVITY, context.grids).required
        return {role: context.grids[role] for role in roles}

    def _build_network_config(self) -> NetworkConfig[Perceptron]:
        from oceangrid.methods.mlp.network import PerceptronFactory
        from oceangrid.methods.training.inference import NetworkConfig

        mask = np.array([name not in self.without for name in CHANNEL_NAMES], np.float32)
        return NetworkConfig(PerceptronFactory(self.hidden), mask, self.device, self.precision)

    def fit(
        self, context: PredictionContext, points: pd.DataFrame, workspace: Workspace
    ) -> MethodState[MlpParameters]:
        misfit = points.misfit.to_numpy()
        editing_rows = [
            summarise_differences("as measured", misfit + points.correction.to_numpy()),
            summarise_differences("after the quadratic", misfit),
            summarise_differences("after 3σ", misfit[~points.edited]),
        ]
        points = self.select_training_points(points)
        networks = {}
        arrays: dict[str, Array] = {}
        errors = pd.Series(np.nan, points.index)
        for zone, zone_points in self._split_by_zone(points).items():
            fit = self._fit_network(context, zone_points, workspace)
            networks[zone] = ZoneParameters(
                history=fit.history, bfloat16_allowed=fit.bfloat16_allowed
            )
            arrays |= {f"{zone} {name}": array for name, array in fit.arrays.items()}
            errors[zone_points.index] = fit.errors
        accuracy_rows = [
            summarise_differences(str(zone), zone_errors.to_numpy())
            for zone, zone_errors in errors.groupby(points.zone)
        ]
        parameters = MlpParameters(
            networks=networks,
            # There are no validation points, so the interval is that of the reference.
            half_width=fit_constant_interval(points.residual.to_numpy()).widths[0],
            tables={"editing": editing_rows, "training accuracy": accuracy_rows},
        )
        return MethodState(parameters, arrays)

    def _split_by_zone(self, points: pd.DataFrame) -> dict[Zone, pd.DataFrame]:
        """Split `points` by zone, or pool them if a zone has fewer than `min_zone_points`."""
        zones = {zone: points[points.zone == zone] for zone in (COASTAL, OFFSHORE)}
        point_counts = [len(zone_points) for zone_points in zones.values()]
        if min(point_counts) >= self.min_zone_points:
            return zones
        log.info(
            "Training one network on %d coastal and %d offshore points (min_zone_points=%d)",
            *point_counts,
            self.min_zone_points,
        )
        return {POOLED: points}

    def _fit_network(
        self, context: PredictionContext, points: pd.DataFrame, workspace: Workspace
    ) -> NetworkFit:
        from oceangrid.methods.mlp.network import fit_perceptron
        from oceangrid.methods.training.loop import TrainingConfig

        residual = points.residual.to_numpy()
        training_config = TrainingConfig(
            max_epoch_count=self.epochs,
            batch_size=self.batch,
            patience=self.patience,
            seed=self.seed,
            checkpoint=workspace.get_checkpoint_path(self.model_dump(), residual),
            tolerance=self.tolerance,
            keep_best=False,
        )
        gather = partial(gather_patches, self._select_input_grids(context), self._node_step)
        rows = points.lat.to_numpy() / self._node_step
        columns = points.lon.to_numpy() / self._node_step
        with open_sample_store(
            workspace, gather, rows, columns, PATCH_SHAPE, "float32", self.seed
        ) as stream:
            return fit_perceptron(
                stream,
                residual,
                self._build_network_config(),
                training_config,
                learning_rate=self.learning_rate,
                alpha=self.alpha,
            )

    def predict(
        self, state: MethodState[MlpParameters], context: PredictionContext, tile: TileContext
    ) -> Estimate:
        rows, columns = np.nonzero(tile.is_ocean)
        column_lon, row_lat = context.spec.get_coordinates(tile.window)
        lon, lat = column_lon[columns], row_lat[rows]
        zone_masks = {POOLED: np.ones(len(rows), bool)}
        if POOLED not in state.parameters.networks:
            is_coastal = self._is_coastal(context, lon, lat)
            zone_masks = {COASTAL: is_coastal, OFFSHORE: ~is_coastal}
        gravity = tile.reference.copy()
        for zone, mask in zone_masks.items():
            residual = self._predict_residual(state, context, zone, lon[mask], lat[mask])
            gravity[rows[mask], columns[mask]] += residual
        return Estimate(gravity, state.parameters.half_width)

    def _predict_residual(
        self,
        state: MethodState[MlpParameters],
        context: PredictionContext,
        zone: Zone,
        lon: Array,
        lat: Array,
    ) -> Array:
        """Predict the residual, in mGal, at `lon` and `lat` with the network of `zone`."""
        from oceangrid.methods.mlp.network import INFERENCE_BATCH_SIZE
        from oceangrid.methods.training.inference import load_runner

        bfloat16_allowed = state.parameters.networks[zone].bfloat16_allowed
        runner = load_runner(state, self._build_network_config(), bfloat16_allowed, f"{zone} ")
        grids = self._select_input_grids(context)
        step = self._node_step
        rows, columns = lat / step, lon / step
        residual = np.empty(len(rows), np.float32)
        for group in group_by_block(rows.astype(int), columns.astype(int), _PREDICTION_BLOCK_SIZE):
            extractor = PatchExtractor.from_points(grids, step, rows[group], columns[group])
            residual[group] = runner.predict_patches(
                extractor.extract_patches, len(group), INFERENCE_BATCH_SIZE
            )
        return residual

    def describe_fit(self, state: MethodState[MlpParameters]) -> str:
        inputs = ", ".join(name for name in CHANNEL_NAMES if name not in self.without)
        clipping = ", and points beyond 3σ were excluded from training" if self.edit else ""
        networks = "; ".join(
            f"{zone}, {len(network.history)} epochs"
            for zone, network in state.parameters.networks.items()
        )
        return (
            f"Each cruise was corrected with a quadratic{clipping}. Multilayer perceptrons with "
            f"tanh layers of {'-'.join(map(str, self.hidden))} units ({networks}) predicted the "
            f"residual to the reference from differences in {inputs} to the 64 nodes around each "
            "point. The uncertainty is constant, estimated from the misfit of the reference."
        )

    def extract_network_inputs(
        self, context: PredictionContext, lon: Array, lat: Array
    ) -> dict[str, Array]:
        step = self._node_step
        patch = gather_patches(self._select_input_grids(context), step, lat / step, lon / step)[0]
        return {f"Δ {name}": patch[..., index] for index, name in enumerate(CHANNEL_NAMES)}

    def list_ablations(self) -> dict[str, Settings]:
        return {
            "position, gravity, geoid, depth, sediment": {"without": ()},
            "position, gravity, geoid": {"without": ("bathymetry", "sediment")},
            "position, gravity, geoid, depth": {"without": ("sediment",)},
            "position, gravity, geoid, sediment": {"without": ("bathymetry",)},
        }
