"""Train the networks end to end, through the kriging solve, on the simulated gaps."""

import itertools
import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from oceangrid.methods.gaussian_process.channels import count_channels
from oceangrid.methods.gaussian_process.intervals import fit_interval_factors
from oceangrid.methods.gaussian_process.model import (
    Backend,
    LocalInputs,
    ProcessModel,
    build_local_inputs,
    scale_drift,
    set_noise_fraction,
    standardise_channels,
)
from oceangrid.methods.gaussian_process.sampling import unpack_patches
from oceangrid.methods.gaussian_process.state import ProcessSettings, ProcessState, Weights
from oceangrid.methods.training.adamw import FunctionalAdamW
from oceangrid.methods.training.dataset import Batch, SampleStream
from oceangrid.methods.training.devices import find_device, limit_threads
from oceangrid.methods.training.loop import (
    TrainingConfig,
    export_weights,
    seed_training,
    train_network,
)
from oceangrid.numerics import block_pyramid, pyramid_search
from oceangrid.numerics.batched_kriging import compute_kriging_gradients, solve_kriging_systems
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Workspace

TORCH_BACKEND = Backend(torch, torch.matmul)
_EVALUATION_BATCH = 1000
_SCALING_SAMPLES = 4096
_CALIBRATION_SAMPLES = 20_000
_DEGREES_OF_FREEDOM = 12.0  # of the Student t likelihood
# Learning rate over the setting, and weight decay. The biases are the stationary model, and must
# move by whole units.
_GROUP_SETTINGS = {"bias": (10.0, 0.0), "drift": (3.0, 1.0), "covariance": (1.0, 3.0)}
_BIAS_STEPS = 250  # a shorter training raises the biases' rate in proportion
_EFFECTIVE_PARAMETER_FRACTION = 0.4  # of the drift's linear weights, which weight decay restrains
_WARMUP_STEPS = 10


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The samples, the inner fold of each, and the size of the data that they were drawn from."""

    stream: SampleStream
    settings: ProcessSettings
    folds: Array
    cell_count: int
    search_radius: float
    workspace: Workspace


class KrigingSolve(torch.autograd.Function):
    """`solve_kriging_systems` as a differentiable function that returns its moments."""

    @staticmethod
    def forward(context: Any, points: Tensor, parameters: Tensor) -> Tensor:
        arrays = [tensor.detach().cpu().contiguous().numpy() for tensor in (points, parameters)]
        moments, solutions = solve_kriging_systems(*arrays)
        context.arrays = (*arrays, solutions)
        return torch.from_numpy(moments).to(points.device)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        points, parameters, solutions = context.arrays
        moment_gradient = upstream[0].cpu().contiguous().numpy()
        gradients = compute_kriging_gradients(points, parameters, solutions, moment_gradient)
        return tuple(torch.from_numpy(gradient).to(upstream[0].device) for gradient in gradients)


class GapErrors(NamedTuple):
    """The error and predictive variance of the samples that have neighbours, and their distance."""

    errors: Tensor
    variances: Tensor
    distances: Array


class ProcessNetwork(nn.Module):
    """Holds the trainable weights, and predicts the targets of a batch."""

    def __init__(
        self, state: ProcessState, weights: Weights, search_radius: float, device: torch.device
    ) -> None:
        super().__init__()
        self.state = state
        self.search_radius = search_radius
        self.initial_weights = weights
        self.device = device
        self.constants = {name: self._to_tensor(array.copy()) for name, array in weights.items()}
        suffixes = ("_input", "_shift", "_output", "_linear", "_bias")
        self.trained = nn.ParameterDict(
            {name: tensor for name, tensor in self.constants.items() if name.endswith(suffixes)}
        )

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def load_weights(self, weights: Weights) -> None:
        """Replace the trainable weights."""
        self.trained.load_state_dict(
            {name: self._to_tensor(weights[name]) for name in self.trained}
        )

    def forward(self, patches: Array, members: Array) -> GapErrors:
        """Predict each patch's target with one ensemble member."""
        state = self.state
        patches = torch.from_numpy(patches).float().numpy()  # NumPy widens float16 slowly
        neighbourhoods, tensors = unpack_patches(state, patches)
        channels = neighbourhoods.points[block_pyramid.FIRST_EXTRA :]
        scalars = standardise_channels(self.initial_weights, channels)
        local = build_local_inputs(state, neighbourhoods, scalars[:, -1], tensors)
        identity = np.eye(len(self.initial_weights["member_weights"]), dtype=np.float32)
        weights = self.constants | dict(self.trained)
        model = ProcessModel(state, weights, TORCH_BACKEND, self._to_tensor(identity[:, members]))

        points = self._to_tensor(neighbourhoods.points)
        residuals = points[block_pyramid.VALUE] / state.value_scale
        if len(scalars):
            band_drift, low_pass_drift = model.compute_drift(self._to_tensor(scalars).flatten(1))
            residuals = residuals - (band_drift + low_pass_drift).reshape(residuals.shape)
        local_tensors = LocalInputs(*map(self._to_tensor, local))
        systems = model.build_systems(local_tensors, points, residuals, self.search_radius)
        estimates, variances = KrigingSolve.apply(systems.points, systems.parameters)
        errors = estimates + systems.centre - residuals[-1]
        distances = neighbourhoods.summary[pyramid_search.NEAREST]
        is_valid = distances < 0.7 * self.search_radius
        valid = self._to_tensor(np.flatnonzero(is_valid))
        return GapErrors(errors[valid], variances[valid], distances[is_valid])


def _fit_scaling(
    state: ProcessState, weights: Weights, patches: Array
) -> tuple[ProcessState, Weights]:
    """Estimate the value scale, and the standardisation of the channels and the features."""
    neighbourhoods, tensors = unpack_patches(state, patches)
    points = neighbourhoods.points
    has_neighbour = points[block_pyramid.COUNT, 0] > 0
    differences = points[block_pyramid.VALUE, -1] - points[block_pyramid.VALUE, 0]
    if has_neighbour.any():
        spread = 0.8 * float(np.sqrt(np.mean(differences[has_neighbour] ** 2)))
        state = state.model_copy(update={"value_scale": max(spread, 1e-3 * state.value_scale)})
        # Differences that do not grow with distance are noise, which training then starts from.
        order = np.argsort(neighbourhoods.summary[pyramid_search.NEAREST, has_neighbour])
        shortest = differences[has_neighbour][order[: len(order) // 5 + 1]]
        ratio = float(np.mean(shortest**2)) * (0.8 / state.value_scale) ** 2
        weights = set_noise_fraction(weights, min(1.1 * ratio, 1) ** 2)

    counts = count_channels(state.layout)
    channels = np.ma.masked_invalid(points[block_pyramid.FIRST_EXTRA :, -1].astype(float))
    offsets = channels.mean(axis=1).filled(0)
    offsets[: counts.bands] = 0
    # The low-pass is stored relative to the target, so its scale comes from the neighbours.
    channels[counts.inputs :] = points[block_pyramid.FIRST_EXTRA + counts.inputs :, 0]
    spreads = np.sqrt(((channels - offsets[:, None]) ** 2).mean(axis=1).filled(0))
    is_variable = spreads > 1e-3 * abs(offsets) + 1e-3
    scaling = {
        "channel_offsets": offsets.astype(np.float32),
        "channel_factors": (is_variable / np.maximum(spreads, 1e-3)).astype(np.float32),
    }
    scalars = standardise_channels(scaling, points[block_pyramid.FIRST_EXTRA :, -1])
    features = build_local_inputs(state, neighbourhoods, scalars, tensors).features
    limits = np.quantile(features, [0.001, 0.999], axis=1, keepdims=True)
    scaling["feature_limits"] = limits.astype(np.float32)
    scaling["feature_offsets"] = features.mean(axis=1, keepdims=True)
    scaling["feature_factors"] = 1 / (features.std(axis=1, keepdims=True) + np.float32(0.02))
    return state, weights | scaling


def _compute_loss(prediction: GapErrors) -> Tensor:
    """Return a Student t likelihood, weighted by the standard deviation to favour the RMSE."""
    errors, variances, _ = prediction
    tails = torch.log1p(errors * errors / (variances * _DEGREES_OF_FREEDOM))
    losses = 0.5 * torch.log(variances) + 0.5 * (_DEGREES_OF_FREEDOM + 1) * tails
    weights = variances.detach().sqrt()
    return (weights * losses).sum() / weights.sum().clamp(min=1e-12)


def _compute_drift_shrinkage(
    weights: Weights, cell_count: int, without_drift: float, with_drift: float
) -> float:
    """Return a James-Stein factor for the drift, from the squared errors without and with it.

    The factor is 0 where the drift explains no more than its parameters would of pure noise.
    """
    if with_drift >= without_drift:
        return 0.0
    parameter_count = _EFFECTIVE_PARAMETER_FRACTION * weights["drift_linear"].size
    return max(1 - parameter_count / (cell_count * (1 - with_drift / without_drift)), 0)


def _build_optimiser(network: ProcessNetwork, rate: float, step_count: int) -> FunctionalAdamW:
    """Build AdamW with each group's peak learning rate under "peak_lr"."""
    members: dict[str, list[Tensor]] = {name: [] for name in _GROUP_SETTINGS}
    for name, value in network.trained.items():
        members["bias" if name.endswith("_bias") else name.partition("_")[0]].append(value)
    groups: list[dict[str, Any]] = [
        {"params": members[name], "peak_lr": rate * ratio, "weight_decay": decay}
        for name, (ratio, decay) in _GROUP_SETTINGS.items()
    ]
    groups[0]["peak_lr"] *= min(max(_BIAS_STEPS / step_count, 1), 4)
    return FunctionalAdamW(groups, betas=(0.9, 0.98))


def train_process(
    job: TrainingJob, state: ProcessState, weights: Weights
) -> tuple[ProcessState, Weights]:
    """Train from the prior `state` and `weights`, and calibrate on the members' holdout folds."""
    settings = job.settings
    stream = job.stream
    first_batch = next(stream.iterate_batches(_SCALING_SAMPLES))
    state, weights = _fit_scaling(state, weights, first_batch.patches)
    steps_per_epoch = math.ceil(stream.size / settings.batch)
    max_steps = settings.count_steps(job.cell_count)
    epoch_count = settings.epochs or max(max_steps // steps_per_epoch, 1)
    step_count = epoch_count * steps_per_epoch
    device = find_device("cpu" if settings.device == "auto" else settings.device)

    with seed_training(settings.seed), limit_threads(1):
        network = ProcessNetwork(state, weights, job.search_radius, device)
        optimiser = _build_optimiser(network, settings.learning_rate, step_count)

        def compute_batch_loss(_: nn.Module, batch: Batch) -> Tensor:
            # The optimiser's own step count is restored from a checkpoint.
            step = int(optimiser.state[network.trained["covariance_bias"]]["step"])
            fraction = min((step + 1) / _WARMUP_STEPS, 1, 2 * (1 - step / step_count))
            for group in optimiser.param_groups:
                group["lr"] = fraction * group["peak_lr"]
            shifts = torch.randint(1, max(settings.members, 2), (len(batch.ids),)).numpy()
            members = (job.folds[batch.ids] + shifts) % settings.members
            return _compute_loss(network(batch.patches, members))

        def predict_holdout(sample_count: int) -> list[GapErrors]:
            batch_count = math.ceil(sample_count / _EVALUATION_BATCH)
            batches = itertools.islice(stream.iterate_batches(_EVALUATION_BATCH), batch_count)
            return [network(batch.patches, job.folds[batch.ids]) for batch in batches]

        def compute_holdout_loss(_: nn.Module, __: float) -> float:
            return float(_compute_loss(predict_holdout(_EVALUATION_BATCH)[0]))

        identity = [asdict(settings), state.model_dump()]
        config = TrainingConfig(
            max_epoch_count=epoch_count,
            batch_size=settings.batch,
            patience=epoch_count,
            seed=settings.seed,
            checkpoint=job.workspace.get_checkpoint_path(identity, first_batch.patches),
            keep_best=False,
            max_gradient_norm=1.0,
        )
        history = train_network(
            network, optimiser, stream, compute_batch_loss, compute_holdout_loss, config
        )
        with torch.no_grad():
            trained = weights | {
                name: array.copy() for name, array in export_weights(network.trained).items()
            }
            squares = []
            for factor in (0, 1):
                network.load_weights(scale_drift(trained, factor))
                errors = torch.cat([part.errors for part in predict_holdout(_SCALING_SAMPLES)])
                squares.append(float(errors.square().sum()))
            trained = scale_drift(
                trained, _compute_drift_shrinkage(trained, job.cell_count, *squares)
            )
            network.load_weights(trained)
            holdout = predict_holdout(_CALIBRATION_SAMPLES)
    scores = torch.cat([part.errors / part.variances.sqrt() for part in holdout]).cpu().numpy()
    distances_km = state.cell_km * np.concatenate([part.distances for part in holdout])
    update: dict[str, Any] = {"sample_count": stream.size, "history": history}
    if len(scores):
        update["distances_km"], update["interval_factors"] = fit_interval_factors(
            scores, distances_km
        )
    return state.model_copy(update=update), trained
