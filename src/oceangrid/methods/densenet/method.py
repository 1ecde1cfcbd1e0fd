"""Elevation from four gravity components with a DenseNet, or with its plain CNN baseline.

From "Enhanced Bathymetric Inversion for Tectonic Features via Multi-Gravity-Component DenseNet".
Modules that import torch are imported inside functions, so that parsing a recipe does not.
"""

import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from oceangrid.errors import InputError
from oceangrid.grid.derived_fields import DERIVED_ROLES
from oceangrid.grid.filters import apply_gaussian_blur, get_blur_radius
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.base import (
    CostEstimate,
    Estimate,
    GridRoles,
    MethodParameters,
    MethodState,
    Settings,
    TrainingHistory,
)
from oceangrid.methods.calibration import fit_constant_interval
from oceangrid.methods.context import PredictionContext, TileContext
from oceangrid.methods.densenet import features
from oceangrid.methods.paper_method import PaperMethod, PaperParameters
from oceangrid.methods.training.dataset import SampleStream, open_sample_store
from oceangrid.numerics.grouping import group_by_block
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale
from oceangrid.parallel.distributed_sampling import sample_in_parallel
from oceangrid.parallel.executor import Executor, Workspace
from oceangrid.tasks import BATHYMETRY, Task
from oceangrid.tracks.preparation import apply_corrections
from oceangrid.tracks.sigma_clipping import find_absolute_outliers, summarise_differences
from oceangrid.validation.splits import Split, select_holdout_mask

if TYPE_CHECKING:
    from oceangrid.methods.densenet.network import Regressor
    from oceangrid.methods.training.inference import NetworkConfig, NetworkFit

CURVATURE_THRESHOLDS = (0.01, 0.05, 0.1)  # between flat, gentle slope, slope and steep slope
VALIDATION_FRACTION = 15 / 80  # of the points outside the test set
_PREDICTION_BLOCK_SIZE = 1024  # output cells
_CHECKPOINT_FORMAT = 2  # a format-1 checkpoint has other layers, and must not be resumed


class DenseNetParameters(PaperParameters):
    """The fitted values of `densenet` and `cnn`.

    Attributes
    ----------
    history : list of dict
        The training loss and the validation loss of each epoch.
    bfloat16_allowed : bool
        Whether the network passed the bfloat16 tolerance test.
    curvature_scale : float
        The maximum absolute Laplacian of the reference at the points, in m/km².
    """

    history: TrainingHistory
    bfloat16_allowed: bool = Field(alias="reducible")
    curvature_scale: float

    def get_histories(self) -> dict[str, TrainingHistory]:
        return {"network": self.history}


class DenseNet(PaperMethod):
    """Predicts elevation from 16×16 cells of VGG, gravity, ξ, η, the reference and position."""

    name: ClassVar[str] = "densenet"
    parameters_type: ClassVar[type[MethodParameters]] = DenseNetParameters
    title: ClassVar[str] = "DenseNet"
    patch_seconds: ClassVar[float] = 2.7e-4  # core-seconds per patch in bfloat16
    citations: ClassVar[tuple[str, ...]] = (
        "Enhanced Bathymetric Inversion for Tectonic Features via Multi-Gravity-Component "
        "DenseNet: A Case Study of Rift Identification in the South China Sea.",
    )
    tasks: ClassVar[tuple[Task, ...]] = (BATHYMETRY,)
    prediction_settings: ClassVar[tuple[str, ...]] = ("device", "precision", "stride", "smoothing")

    epochs: int = Field(
        default=80,
        ge=1,
        description="Number of epochs; the weights with the lowest validation loss are kept.",
    )
    batch: int = Field(default=128, ge=1, description="Batch size, in patches.")
    learning_rate: float = Field(default=3e-4, gt=0, description="Learning rate of Adam.")
    clip: float = Field(
        default=1.0, ge=0, description="Maximum gradient norm; 0 disables gradient clipping."
    )
    averaging: float = Field(
        default=0.02,
        ge=0,
        lt=1,
        description=(
            "Update rate per step of the exponential moving average of the weights; 0 disables it."
        ),
    )
    sampling: Split | None = Field(
        default=None,
        description=(
            "Split that selects the validation points. Default: the `split` of `[validation]` if "
            "that is stratified or random, otherwise blocks."
        ),
    )
    stride: int | None = Field(
        default=None,
        ge=1,
        le=16,
        description=(
            "Distance between network evaluations, in cells; other cells are interpolated. "
            "Default: the largest value from 1 to 4 that spans at most 1′."
        ),
    )
    smoothing: float = Field(
        default=1.0,
        ge=0,
        le=8,
        description="Standard deviation of the Gaussian output filter, in cells; 0 disables it.",
    )
    without: tuple[Literal["vgg", "gravity", "xi", "eta"], ...] = Field(
        default=(), description="Input channels to set to zero, for ablation."
    )

    def _get_network_factory(self) -> Callable[[], Regressor]:
        from oceangrid.methods.densenet.network import build_densenet

        return build_densenet

    def _build_network_config(self) -> NetworkConfig[Regressor]:
        from oceangrid.methods.training.inference import NetworkConfig

        mask = np.array([name not in self.without for name in features.CHANNEL_NAMES], np.float32)
        return NetworkConfig(self._get_network_factory(), mask, self.device, self.precision)

    def get_grid_roles(self, task: Task, given: Collection[str]) -> GridRoles:
        return GridRoles(("reference", "gravity"), DERIVED_ROLES)

    def get_stride(self, spacing: float) -> int:
        """Return the `stride` setting, or its default for a cell size of `spacing` degrees."""
        return self.stride or int(np.clip(1 / 60 / spacing + 1e-6, 1, 4))

    def get_halo_degrees(self, spacing: float) -> float:
        interpolation_halo = 4 * self.get_stride(spacing) + 4
        halo_cells = features.CENTRE_INDEX + interpolation_halo + get_blur_radius(self.smoothing)
        return max(halo_cells * spacing, features.DERIVATION_HALO_DEGREES)

    def estimate_cost(self, spacing: float, point_count: int) -> CostEstimate:
        cell_seconds = self.patch_seconds / self.get_stride(spacing) ** 2
        fit_seconds = 2.4 * self.patch_seconds * self.epochs * min(point_count, self.max_samples)
        return self._scale_cost_for_precision(cell_seconds, fit_seconds)

    def estimate_sample_bytes(self, point_count: int) -> int:
        return min(point_count, self.max_samples) * math.prod(features.PATCH_SHAPE) * 4

    def configure_for_split(self, split: str) -> Self:
        default_sampling = split if split in ("stratified", "random") else "blocks"
        return self.model_copy(update={"sampling": self.sampling or default_sampling})

    def prepare_training_points(
        self, points: pd.DataFrame, task: Task, grids: dict[str, LazyGrid]
    ) -> pd.DataFrame:
        """Apply the 3σ rule to the absolute difference from the reference's nearest node."""
        lon, lat = points.lon.to_numpy(), points.lat.to_numpy()
        reference = grids["reference"].sample(lon, lat, "nearest", filled=True)
        misfit = points.value.to_numpy() - reference
        is_clipped = find_absolute_outliers(misfit) & self.edit
        return apply_corrections(points, 0.0).assign(misfit=misfit, edited=is_clipped)

    def add_strata(
        self, context: PredictionContext, points: pd.DataFrame, executor: Executor
    ) -> pd.DataFrame:
        """Classify points by the reference's absolute Laplacian, normalized by its maximum."""
        spec = context.spec
        step = spec.lat.step
        rows, columns = spec.find_cells(points.lon, points.lat)
        cells = pd.DataFrame(
            {"lon": spec.lon.to_degrees(columns), "lat": spec.lat.to_degrees(rows)}
        )
        stencil = step * np.array([[0, -1, 1, 0, 0], [0, 0, 0, -1, 1]])
        centre, west, east, south, north = sample_in_parallel(
            executor, context.grids["reference"], cells, "Curvature", offsets=stencil
        ).T
        east_term = (west + east - 2 * centre) * compute_longitude_scale(cells.lat) ** 2
        laplacian = abs(east_term + south + north - 2 * centre) / (step * KM_PER_DEGREE) ** 2
        scale = float(np.nanmax(laplacian)) or 1.0
        curvature = np.nan_to_num(laplacian / scale)
        stratum = np.digitize(curvature, CURVATURE_THRESHOLDS, right=True)
        return points.assign(curvature=curvature, curvature_scale=scale, stratum=stratum)

    def fit(
        self, context: PredictionContext, points: pd.DataFrame, workspace: Workspace
    ) -> MethodState[DenseNetParameters]:
        misfit = points.misfit.to_numpy()
        editing_rows = [
            summarise_differences("as measured", misfit),
            summarise_differences("after 3σ", misfit[~points.edited]),
        ]
        points = self.select_training_points(points)
        sampling = self.sampling or "blocks"
        is_validation = select_holdout_mask(points, sampling, VALIDATION_FRACTION, self.seed + 1)
        if not is_validation.any():
            raise InputError(
                f"Method {self.name!r} requires validation points, but sampling={sampling!r} "
                f"selects none of the {len(points)} training points. Add points at other locations."
            )
        fit = self._fit_network(context, points[~is_validation], points[is_validation], workspace)
        class_counts = pd.crosstab(
            points.stratum, np.where(is_validation, "validation", "training")
        )
        class_rows = class_counts.rename_axis("class").reset_index().to_dict("records")
        parameters = DenseNetParameters(
            history=fit.history,
            bfloat16_allowed=fit.bfloat16_allowed,
            half_width=fit_constant_interval(fit.errors).widths[0],
            curvature_scale=float(points.curvature_scale.iloc[0]),
            tables={"editing": editing_rows, "curvature classes": class_rows},
        )
        return MethodState(parameters, fit.arrays)

    def _fit_network(
        self,
        context: PredictionContext,
        training_points: pd.DataFrame,
        validation_points: pd.DataFrame,
        workspace: Workspace,
    ) -> NetworkFit:
        from oceangrid.methods.densenet.network import LabelledSamples, fit_regressor
        from oceangrid.methods.training.loop import TrainingConfig

        def open_stream(points: pd.DataFrame) -> AbstractContextManager[SampleStream]:
            gather = partial(features.gather_patches, context)
            rows, columns = context.spec.find_cells(points.lon, points.lat)
            return open_sample_store(
                workspace, gather, rows, columns, features.PATCH_SHAPE, "float32", self.seed
            )

        targets = training_points.value.to_numpy()
        checkpoint_key = [self.name, _CHECKPOINT_FORMAT, self.model_dump()]
        training_config = TrainingConfig(
            max_epoch_count=self.epochs,
            batch_size=self.batch,
            patience=self.epochs,
            seed=self.seed,
            checkpoint=workspace.get_checkpoint_path(checkpoint_key, targets),
            ema_rate=self.averaging,
            max_gradient_norm=self.clip,
        )
        with (
            open_stream(training_points) as training_stream,
            open_stream(validation_points) as validation_stream,
        ):
            return fit_regressor(
                LabelledSamples(training_stream, targets),
                LabelledSamples(validation_stream, validation_points.value.to_numpy()),
                self._build_network_config(),
                training_config,
                self.learning_rate,
            )

    def predict(
        self, state: MethodState[DenseNetParameters], context: PredictionContext, tile: TileContext
    ) -> Estimate:
        spec = context.spec
        stride = self.get_stride(spec.lat.step)
        blur_radius = get_blur_radius(self.smoothing)
        # The nodes start at the first cell of the output grid, so all tiles share them.
        lon, lat = (
            Axis(axis.first, axis.step * stride, math.ceil(axis.size / stride))
            for axis in (spec.lon, spec.lat)
        )
        node_spec = GridSpec(lon, lat)
        node_halo = math.ceil(blur_radius / stride) + 4 * (stride > 1)

        def predict_window(window: Window) -> Array:
            required_mask = tile.dilate_ocean_mask(node_spec, window, node_halo, node_halo)
            return self._predict_nodes(state, context, window, required_mask)

        node_grid = LazyGrid(node_spec, ComputedValues(predict_window), unbounded=True)
        elevation = node_grid.resample(spec, tile.window.pad(blur_radius, blur_radius))
        if blur_radius:
            shape = tile.window.shape
            elevation = apply_gaussian_blur(elevation, self.smoothing, np.ones(shape[0]), shape)
        return Estimate(elevation, state.parameters.half_width)

    def _predict_nodes(
        self,
        state: MethodState[DenseNetParameters],
        context: PredictionContext,
        window: Window,
        required_mask: Array,
    ) -> Array:
        """Predict elevation in m on a window of the strided nodes; 0 outside `required_mask`."""
        from oceangrid.methods.densenet import network
        from oceangrid.methods.training.inference import load_runner

        config = self._build_network_config()
        if network.has_format1_transitions(state.arrays):
            config = replace(config, build_network=network.build_format1_densenet)
        runner = load_runner(state, config, state.parameters.bfloat16_allowed)
        stride = self.get_stride(context.spec.lat.step)
        centre, scale = state.arrays["target"]
        elevation = np.zeros(window.shape, np.float32)
        rows, columns = np.nonzero(required_mask)
        for group in group_by_block(rows, columns, _PREDICTION_BLOCK_SIZE // stride):
            extractor = features.PatchExtractor.from_cells(
                context,
                (rows[group] + window.row_start) * stride,
                (columns[group] + window.column_start) * stride,
            )
            outputs = runner.predict_patches(extractor.extract_patches, len(group))
            elevation[rows[group], columns[group]] = centre + scale * outputs
        return elevation

    def describe_fit(self, state: MethodState[DenseNetParameters]) -> str:
        inputs = ", ".join(role for role in features.GRID_ROLES if role not in self.without)
        sentences = []
        if self.edit:
            sentences.append("Soundings beyond 3σ of the reference were excluded from training.")
        sentences.append(
            f"A {self.title} was trained for {len(state.parameters.history)} epochs to predict "
            f"depth from 16×16 cells of {inputs} and position, and the epoch with the lowest "
            "validation loss was kept."
        )
        if self.smoothing:
            sentences.append(f"The grid was Gaussian-filtered with σ = {self.smoothing:g} cells.")
        sentences.append("The uncertainty is constant, estimated from the validation points.")
        return " ".join(sentences)

    def extract_network_inputs(
        self, context: PredictionContext, lon: Array, lat: Array
    ) -> dict[str, Array]:
        patch = features.gather_patches(context, *context.spec.find_cells(lon, lat))[0]
        return dict(zip(features.CHANNEL_NAMES, np.moveaxis(patch, -1, 0), strict=True))

    def list_variants(self) -> dict[str, Settings]:
        return {"model unsmoothed": {"smoothing": 0}} if self.smoothing else {}

    def list_ablations(self) -> dict[str, Settings]:
        return {
            "GA + VGG + ξ + η": {"without": ()},
            "GA": {"without": ("vgg", "xi", "eta")},
            "GA + VGG": {"without": ("xi", "eta")},
            "GA + ξ + η": {"without": ("vgg",)},
            "ξ + η": {"without": ("vgg", "gravity")},
            "no gravity": {"without": ("vgg", "gravity", "xi", "eta")},
        }


class Cnn(DenseNet):
    """The DenseNet's inputs and training, with three convolutions in place of the dense blocks."""

    name: ClassVar[str] = "cnn"
    title: ClassVar[str] = "plain convolutional network"
    patch_seconds: ClassVar[float] = 1e-4

    def _get_network_factory(self) -> Callable[[], Regressor]:
        from oceangrid.methods.densenet.network import build_plain_cnn

        return build_plain_cnn
