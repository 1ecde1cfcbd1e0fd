"""The gravity paper's multilayer perceptron, trained like scikit-learn's `MLPRegressor`."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oceangrid.methods.mlp.features import PATCH_SHAPE
from oceangrid.methods.training.dataset import Batch, SampleStream
from oceangrid.methods.training.devices import find_device
from oceangrid.methods.training.fused_activations import apply_tanh_inplace
from oceangrid.methods.training.inference import (
    InferenceRunner,
    NetworkConfig,
    NetworkFit,
    select_inference_precision,
)
from oceangrid.methods.training.loop import (
    TrainingConfig,
    export_weights,
    seed_training,
    train_network,
)
from oceangrid.numerics.jit import Array
from oceangrid.numerics.scaling import fit_standard_scaling

INFERENCE_BATCH_SIZE = 512
_SCALING_BATCH_SIZE = 4096


class Perceptron(nn.Module):
    """Tanh layers and a linear output. The first and last layers always run in float32."""

    def __init__(self, hidden_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = nn.Linear(math.prod(PATCH_SHAPE), hidden_sizes[0])
        self.body = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(hidden_sizes))
        self.head = nn.Linear(hidden_sizes[-1], 1)
        for layer in self.layers:  # Glorot initialization of both weights and biases
            bound = math.sqrt(6 / (layer.in_features + layer.out_features))
            nn.init.uniform_(layer.weight, -bound, bound)
            nn.init.uniform_(layer.bias, -bound, bound)

    @property
    def layers(self) -> list[nn.Linear]:
        """The linear layers, from input to output."""
        return [layer for layer in self.modules() if isinstance(layer, nn.Linear)]

    def forward(self, patches: Tensor, use_bfloat16: bool = False) -> Tensor:
        """Map (patch, y, x, channel) standardized differences to (patch,) residuals in mGal."""
        x = self.stem(patches.flatten(1)).tanh_()
        with torch.autocast(x.device.type, torch.bfloat16, use_bfloat16):
            for layer in self.body:
                x = apply_tanh_inplace(layer(x))
        return self.head(x.float())[:, 0]

    def compute_l2_penalty(self, alpha: float, batch_size: int) -> Tensor:
        """Compute scikit-learn's L2 term, whose gradient is a decay of `alpha` / `batch_size`."""
        norms = torch.stack([layer.weight.norm() for layer in self.layers])
        return alpha * norms.square().sum() / (2 * batch_size)


@dataclass(frozen=True)
class PerceptronFactory:
    """Builds a `Perceptron`. Unlike `functools.partial`, it compares by value, as a cache key."""

    hidden_sizes: tuple[int, ...]

    def __call__(self) -> Perceptron:
        return Perceptron(self.hidden_sizes)


def build_optimiser(
    network: Perceptron, learning_rate: float, alpha: float, batch_size: int
) -> torch.optim.Adam:
    """Build Adam with the L2 penalty on the weights and none on the biases."""
    groups: list[dict[str, Any]] = [
        {"params": [layer.weight for layer in network.layers], "weight_decay": alpha / batch_size},
        {"params": [layer.bias for layer in network.layers]},
    ]
    return torch.optim.Adam(groups, learning_rate, fused=True)


def _compute_errors(runner: InferenceRunner, stream: SampleStream, residual: Array) -> Array:
    """Compute prediction minus `residual`, in mGal, ordered by sample id."""
    ids, outputs = runner.predict_batches(stream.iterate_batches(INFERENCE_BATCH_SIZE))
    errors = np.empty(stream.size)
    errors[ids] = outputs - residual[ids]
    return errors


def fit_perceptron(
    stream: SampleStream,
    residual: Array,
    config: NetworkConfig[Perceptron],
    training_config: TrainingConfig,
    *,
    learning_rate: float,
    alpha: float,
) -> NetworkFit:
    """Train on `residual` (mGal, by sample id), monitoring the penalized training loss."""
    device = find_device(config.device_name)
    feature_batches = (
        batch.patches.reshape(len(batch.ids), -1)
        for batch in stream.iterate_batches(_SCALING_BATCH_SIZE)
    )
    scaling = fit_standard_scaling(feature_batches).reshape(2, *PATCH_SHAPE)
    targets = torch.tensor(residual, dtype=torch.float32, device=device)
    batch_size = min(training_config.batch_size, stream.size)
    with seed_training(training_config.seed):
        network = config.build_network().to(device)
        runner = InferenceRunner(
            network, scaling, config.input_mask, device, config.allows_bfloat16(device)
        )

        def compute_loss(_: nn.Module, batch: Batch) -> Tensor:
            return (runner(batch.patches) - targets[batch.ids]).square().mean() / 2

        def add_penalty(_: nn.Module, mean_loss: float) -> float:
            return mean_loss + float(network.compute_l2_penalty(alpha, batch_size))

        optimiser = build_optimiser(network, learning_rate, alpha, batch_size)
        history = train_network(
            network, optimiser, stream, compute_loss, add_penalty, training_config
        )
        errors = _compute_errors(runner, stream, residual)
        rmse = float(np.sqrt(np.mean(errors**2)))
        final_runner = select_inference_precision(runner, stream, rmse)
        if final_runner.use_bfloat16 != runner.use_bfloat16:
            errors = _compute_errors(final_runner, stream, residual)
    return NetworkFit(
        arrays=export_weights(final_runner.network) | {"scaling": scaling},
        history=history,
        bfloat16_allowed=final_runner.use_bfloat16,
        errors=errors,
    )
