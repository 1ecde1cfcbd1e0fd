"""The bathymetry paper's DenseNet, its plain convolutional baseline, and their training."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oceangrid.methods.densenet.features import CHANNEL_NAMES, GRID_ROLES
from oceangrid.methods.training.dataset import Batch, SampleStream
from oceangrid.methods.training.devices import find_device
from oceangrid.methods.training.fused_activations import apply_norm_swish, concatenate_channels
from oceangrid.methods.training.inference import (
    BATCH_SIZE,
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
from oceangrid.numerics.scaling import fit_robust_scaling

STEM_CHANNEL_COUNT = 64
GROWTH_RATE = 32  # channels added by each dense layer
BLOCK_LAYER_COUNTS = (3, 6, 3)
COMPRESSION = 0.5
MAX_UNPOOLED_SIZE = 2
_SCALING_PATCH_COUNT = 10_000  # size of the random subset from which quartiles are estimated


class DenseLayer(nn.Module):
    """Appends `GROWTH_RATE` channels. Later layers of its block append `reserved_channel_count`."""

    def __init__(self, channel_count: int, reserved_channel_count: int) -> None:
        super().__init__()
        self.reserved_channel_count = reserved_channel_count
        self.norm = nn.BatchNorm2d(channel_count)
        self.conv = nn.Conv2d(channel_count, GROWTH_RATE, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        new_channels = self.conv(apply_norm_swish(self.norm, x))
        return concatenate_channels(x, new_channels, self.reserved_channel_count)


class Transition(nn.Module):
    """Halves the channel count, and the size of feature maps larger than 2×2."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channel_count, int(channel_count * COMPRESSION), 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Pooling commutes with a 1×1 convolution, and pooling first saves 3/4 of its cost.
        if min(x.shape[2:]) > MAX_UNPOOLED_SIZE:
            x = functional.avg_pool2d(x, 2)
        return self.conv(x)


class Format1Transition(Transition):
    """The transition of format-1 models, which begins with batch normalization and Swish."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count)
        self.norm = nn.BatchNorm2d(channel_count)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(apply_norm_swish(self.norm, x))


class Regressor(nn.Module):
    """A stem, a body, global average pooling, and linear layers of 256, 128 and 1 units.

    Only the body runs in bfloat16, because the stem's input and the head's output are absolute
    depths, which require float32.
    """

    def __init__(self, body: list[nn.Module], body_channel_count: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(len(CHANNEL_NAMES), STEM_CHANNEL_COUNT, 3, padding=1)
        self.body = nn.Sequential(*body)
        self.head = nn.Sequential(
            *(nn.Linear(body_channel_count, 256), nn.SiLU(), nn.Dropout(0.2)),
            *(nn.Linear(256, 128), nn.SiLU(), nn.Dropout(0.1)),
            nn.Linear(128, 1),
        )

    def forward(self, patches: Tensor, use_bfloat16: bool = False) -> Tensor:
        """Map (patch, y, x, channel) scaled inputs to (patch,) scaled elevations."""
        x = functional.silu(self.stem(patches.permute(0, 3, 1, 2)), inplace=True)
        with torch.autocast(x.device.type, torch.bfloat16, use_bfloat16):
            x = self.body(x.bfloat16() if use_bfloat16 else x)
        return self.head(x.float().mean((2, 3)))[:, 0]


def build_densenet(transition_type: type[Transition] = Transition) -> Regressor:
    """Build dense blocks of 3, 6 and 3 layers, with a transition between each pair."""
    body: list[nn.Module] = []
    channel_count = STEM_CHANNEL_COUNT
    for layer_count in BLOCK_LAYER_COUNTS:
        if body:
            body.append(transition_type(channel_count))
            channel_count = int(channel_count * COMPRESSION)
        for remaining_count in reversed(range(layer_count)):
            body.append(DenseLayer(channel_count, GROWTH_RATE * remaining_count))
            channel_count += GROWTH_RATE
    return Regressor(body, channel_count)


def build_format1_densenet() -> Regressor:
    """Build the DenseNet for the weights of a format-1 model."""
    return build_densenet(Format1Transition)


def has_format1_transitions(arrays: dict[str, Array]) -> bool:
    """Return whether stored `arrays` include a batch normalization in the first transition."""
    return f"body.{BLOCK_LAYER_COUNTS[0]}.norm.weight" in arrays


def build_plain_cnn() -> Regressor:
    """Build three convolutions of 64, 128 and 128 channels, with the DenseNet's stem and head."""
    body: list[nn.Module] = []
    for input_count, output_count in ((STEM_CHANNEL_COUNT, 64), (64, 128), (128, 128)):
        if body:
            body.append(nn.AvgPool2d(2))
        body += [
            nn.Conv2d(input_count, output_count, 3, padding=1, bias=False),
            nn.BatchNorm2d(output_count),
            nn.SiLU(),
        ]
    return Regressor(body, 128)


@dataclass(frozen=True, eq=False)
class LabelledSamples:
    """A `stream` of patches, and the `elevation` in m of each sample id."""

    stream: SampleStream
    elevation: Array


def fit_regressor(
    training: LabelledSamples,
    validation: LabelledSamples,
    config: NetworkConfig[Regressor],
    training_config: TrainingConfig,
    learning_rate: float,
) -> NetworkFit:
    """Train with Adam and mean squared error, and keep the epoch of lowest validation loss."""
    device = find_device(config.device_name)
    patches = next(training.stream.iterate_batches(_SCALING_PATCH_COUNT)).patches
    scaling = fit_robust_scaling(patches.reshape(-1, len(CHANNEL_NAMES)))
    scaling[:, len(GRID_ROLES) :] = [[0], [1]]  # position encodings are not scaled
    target_scaling = fit_robust_scaling(training.elevation[:, None])[:, 0]
    centre, scale = target_scaling
    targets = torch.tensor(
        (training.elevation - centre) / scale, dtype=torch.float32, device=device
    )
    with seed_training(training_config.seed):
        network = config.build_network().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        runner = InferenceRunner(
            network, scaling, config.input_mask, device, config.allows_bfloat16(device)
        )

        def compute_loss(_: nn.Module, batch: Batch) -> Tensor:
            return functional.mse_loss(runner(batch.patches), targets[batch.ids])

        def compute_validation_loss(monitored_network: nn.Module, _: float) -> float:
            batches = validation.stream.iterate_batches(BATCH_SIZE)
            ids, outputs = replace(runner, network=monitored_network).predict_batches(batches)
            return float(np.mean((outputs - (validation.elevation[ids] - centre) / scale) ** 2))

        optimiser = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
        history = train_network(
            network,
            optimiser,
            training.stream,
            compute_loss,
            compute_validation_loss,
            training_config,
        )
        rmse = math.sqrt(min(epoch["check"] for epoch in history))
        final_runner = select_inference_precision(runner, validation.stream, rmse)
        ids, outputs = final_runner.predict_batches(validation.stream.iterate_batches(BATCH_SIZE))
    weights = export_weights(final_runner.network)
    return NetworkFit(
        arrays=weights | {"scaling": scaling, "target": target_scaling},
        history=history,
        bfloat16_allowed=final_runner.use_bfloat16,
        errors=centre + scale * outputs - validation.elevation[ids],
    )
