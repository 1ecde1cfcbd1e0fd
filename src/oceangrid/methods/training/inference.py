"""Loading and batched inference for networks that map each patch to one value.

Such a network is called as ``network(patches, use_bfloat16)``. Only its submodule `body` runs in
bfloat16.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from oceangrid.methods.base import MethodState, TrainingHistory
from oceangrid.methods.training.dataset import Batch, SampleStream
from oceangrid.methods.training.devices import enter_inference_mode, find_device
from oceangrid.numerics.cpu import cpu_has_bfloat16
from oceangrid.numerics.jit import Array
from oceangrid.progress import log

BATCH_SIZE = 64
# Tolerances on the RMS and maximum difference between bfloat16 and float32 outputs, as fractions
# of the model's RMSE. They leave a margin below the documented 1% overall and 5% in any cell.
RMS_TOLERANCE = 0.008
MAX_TOLERANCE = 0.035
_TOLERANCE_PATCH_COUNT = 2048
_CACHED_NETWORKS_PER_DEVICE = 4


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively."""
    if device.type == "cpu":
        return cpu_has_bfloat16()
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def _list_bfloat16_layers(network: nn.Module) -> list[nn.Module]:
    """List the layers whose weights are bfloat16 in reduced precision."""
    body = network.get_submodule("body")
    return [layer for layer in body.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


@dataclass(frozen=True, eq=False)
class NetworkConfig[Network: nn.Module]:
    """The settings of a network that apply to both training and prediction.

    Attributes
    ----------
    build_network : callable
        Returns an untrained network. It is a cache key, so equal factories must compare equal.
    input_mask : (channel_count,) float32 array
        0 for the channels that an ablation excludes, otherwise 1.
    device_name, precision : str
        The method's `device` and `precision` settings.
    """

    build_network: Callable[[], Network]
    input_mask: Array
    device_name: str
    precision: str

    def allows_bfloat16(self, device: torch.device) -> bool:
        """Return whether both `precision` and `device` allow bfloat16."""
        return self.precision == "auto" and has_bfloat16(device)


@dataclass(frozen=True, eq=False)
class NetworkFit:
    """The result of training one network.

    Attributes
    ----------
    arrays : dict of array
        The weights and the input `scaling`, by name.
    history : list of dict
        The training loss and the monitored loss of each epoch.
    bfloat16_allowed : bool
        Whether the network passed the bfloat16 tolerance test.
    errors : (point_count,) array
        Prediction minus target, in m or mGal: at the validation points if there are any, and
        otherwise at the training points.
    """

    arrays: dict[str, Array]
    history: TrainingHistory
    bfloat16_allowed: bool
    errors: Array


@dataclass(frozen=True, eq=False)
class InferenceRunner:
    """A network with its input `scaling` (centres, scales) and `input_mask`, on a device."""

    network: nn.Module
    scaling: Array
    input_mask: Array
    device: torch.device
    use_bfloat16: bool

    def __call__(self, patches: Array) -> Tensor:
        """Scale `patches` and run the network. NaN is imputed with the centre of its channel."""
        # With factors of the full patch shape, NumPy runs one long inner loop per patch.
        centre, gain = (
            np.broadcast_to(values, patches.shape[1:]).copy()
            for values in (self.scaling[0], self.input_mask / self.scaling[1])
        )
        scaled = patches - centre
        scaled *= gain
        inputs = torch.from_numpy(scaled).to(self.device).nan_to_num_()
        return self.network(inputs, self.use_bfloat16)

    def predict_batches(self, batches: Iterable[Batch]) -> tuple[Array, Array]:
        """Return the concatenated ids and network outputs of `batches`."""
        with torch.no_grad():
            results = [(batch.ids, self(batch.patches).cpu().numpy()) for batch in batches]
        ids, outputs = map(np.concatenate, zip(*results, strict=True))
        return ids, outputs

    def predict_patches(
        self,
        extract_patches: Callable[[Array], Array],
        patch_count: int,
        batch_size: int = BATCH_SIZE,
    ) -> Array:
        """Return the outputs for `patch_count` patches, which are extracted by index per batch.

        The last batch is padded to `batch_size`. Rounding can depend on the batch size, which
        would make the result depend on the tiling.
        """
        outputs = np.empty(patch_count, np.float32)
        with enter_inference_mode():
            for start in range(0, patch_count, batch_size):
                indices = np.arange(start, start + batch_size).clip(max=patch_count - 1)
                outputs[indices] = self(extract_patches(indices)).cpu().numpy()
        return outputs


def select_inference_precision(
    runner: InferenceRunner, stream: SampleStream, rmse: float
) -> InferenceRunner:
    """Decide whether a trained network predicts in bfloat16, with a tolerance test.

    Parameters
    ----------
    runner : InferenceRunner
        The trained network; it is not modified. If it uses float32, it is returned untested.
    stream : SampleStream
        Samples, of which the first 2,048 are evaluated in both precisions.
    rmse : float
        The RMSE of the network, in the unit of its output.

    Returns
    -------
    InferenceRunner
        If the test passes, a bfloat16 runner with a copy of the network whose body weights are
        rounded to bfloat16. Otherwise, a float32 runner with the unrounded network.
    """
    if not runner.use_bfloat16:
        return runner
    rounded_runner = replace(runner, network=copy.deepcopy(runner.network))
    for layer in _list_bfloat16_layers(rounded_runner.network):
        layer.bfloat16().float()
    float32_outputs, bfloat16_outputs = (
        replace(rounded_runner, use_bfloat16=use_bfloat16).predict_batches(
            islice(stream.iterate_batches(BATCH_SIZE), _TOLERANCE_PATCH_COUNT // BATCH_SIZE)
        )[1]
        for use_bfloat16 in (False, True)
    )
    difference = abs(bfloat16_outputs - float32_outputs) / max(rmse, 1e-12)
    rms_difference = float(np.sqrt(np.mean(difference**2)))
    max_difference = float(difference.max())
    log.info(
        "bfloat16 outputs differ from float32 by %.2f%% of the RMSE (maximum %.1f%%)",
        100 * rms_difference,
        100 * max_difference,
    )
    if rms_difference < RMS_TOLERANCE and max_difference < MAX_TOLERANCE:
        return rounded_runner
    return replace(runner, use_bfloat16=False)


@lru_cache(maxsize=_CACHED_NETWORKS_PER_DEVICE * max(torch.cuda.device_count(), 1))
def _load_network(
    state: MethodState,
    prefix: str,
    build_network: Callable[[], nn.Module],
    device: torch.device,
    use_bfloat16: bool,
) -> nn.Module:
    with torch.device("meta"):
        network = build_network()
    weights = {name: torch.tensor(state.arrays[prefix + name]) for name in network.state_dict()}
    network.load_state_dict(weights, assign=True)
    if use_bfloat16:
        for layer in _list_bfloat16_layers(network):
            layer.bfloat16()
    return network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def load_runner(
    state: MethodState, config: NetworkConfig, bfloat16_allowed: bool, prefix: str = ""
) -> InferenceRunner:
    """Load the network whose arrays in `state` are named with `prefix`; cached per device."""
    device = find_device(config.device_name)
    use_bfloat16 = bfloat16_allowed and config.allows_bfloat16(device)
    network = _load_network(state, prefix, config.build_network, device, use_bfloat16)
    scaling = state.arrays[f"{prefix}scaling"]
    return InferenceRunner(network, scaling, config.input_mask, device, use_bfloat16)
