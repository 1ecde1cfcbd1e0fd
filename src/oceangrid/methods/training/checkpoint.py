"""Checkpoints: the training state at the end of an epoch, as one safetensors file."""

import json
import math
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor, nn

from oceangrid.errors import ModelError
from oceangrid.methods.base import TrainingHistory
from oceangrid.methods.training.adamw import Optimiser
from oceangrid.storage.path import StoragePath


@dataclass
class TrainingProgress:
    """The loss history, the count of epochs without improvement, and the best weights so far."""

    history: TrainingHistory = field(default_factory=list)
    stale_epoch_count: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_loss(self) -> float:
        """The minimum monitored loss; infinite before the first epoch."""
        return min((epoch["check"] for epoch in self.history), default=math.inf)


def save_checkpoint(
    file: StoragePath,
    modules: nn.Module,
    optimiser: Optimiser,
    progress: TrainingProgress,
) -> None:
    """Write all state that the next epoch depends on."""
    progress_json = bytearray(json.dumps([progress.history, progress.stale_epoch_count]).encode())
    groups = {
        "modules": modules.state_dict(),
        "best": progress.best_weights,
        "progress": {"notes": torch.frombuffer(progress_json, dtype=torch.uint8)},
        **optimiser.state_dict()["state"],
    }
    tensors = {
        f"{group}/{name}": tensor.contiguous()
        for group, group_tensors in groups.items()
        for name, tensor in group_tensors.items()
    }
    file.write_bytes(safetensors.torch.save(tensors))


def load_checkpoint(
    file: StoragePath, modules: nn.Module, optimiser: Optimiser
) -> TrainingProgress:
    """Restore `modules` and `optimiser` in place, and return the saved progress."""
    groups: dict[str, dict[str, Tensor]] = {"best": {}}
    with file.translate_read_errors(ModelError):
        for key, tensor in safetensors.torch.load(file.read_bytes()).items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
    modules.load_state_dict(groups["modules"])
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    # A fused optimiser requires its moments to have the memory format of their weights.
    optimiser_state = {
        index: {
            name: torch.empty_like(weight).copy_(tensor) if tensor.ndim else tensor
            for name, tensor in groups[str(index)].items()
        }
        for index, weight in enumerate(weights)
        if str(index) in groups  # a parameter that never had a gradient has no state
    }
    optimiser.load_state_dict(optimiser.state_dict() | {"state": optimiser_state})
    history, stale_epoch_count = json.loads(groups["progress"]["notes"].numpy().tobytes())
    return TrainingProgress(history, stale_epoch_count, groups["best"])
