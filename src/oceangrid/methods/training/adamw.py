"""AdamW through torch's functional interface.

The classes in `torch.optim` import torch's compiler, which takes as long as a small job's training.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class FunctionalAdamW:
    """The part of `torch.optim.AdamW` that the training loop and its checkpoints use.

    Each of `param_groups` has "params", "weight_decay" and, before a step, "lr".
    """

    def __init__(self, param_groups: list[dict[str, Any]], betas: tuple[float, float]) -> None:
        self.param_groups = param_groups
        self._betas = betas
        self._weights: list[Tensor] = [w for group in param_groups for w in group["params"]]
        self.state = {
            weight: {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self._weights
        }

    def zero_grad(self) -> None:
        """Discard the gradients."""
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights that have a gradient."""
        for group in self.param_groups:
            self._update_group(group)

    def _update_group(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        adamw(
            weights,
            [weight.grad for weight in weights],
            exp_avgs=[self.state[weight]["exp_avg"] for weight in weights],
            exp_avg_sqs=[self.state[weight]["exp_avg_sq"] for weight in weights],
            max_exp_avg_sqs=[],
            state_steps=[self.state[weight]["step"] for weight in weights],
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the moments and the step count under "state", by the index of their weight."""
        return {"state": dict(enumerate(self.state.values()))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        for index, tensors in state_dict["state"].items():
            for name, tensor in tensors.items():
                self.state[self._weights[index]][name].copy_(tensor)


type Optimiser = torch.optim.Optimizer | FunctionalAdamW
