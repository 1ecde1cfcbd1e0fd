"""Muon (Jordan et al. 2024): momentum that is orthogonalised for each weight matrix.

`torch.optim.Muon` takes no convolution kernels, and works in bfloat16, which most CPUs emulate.
"""

import math
from typing import Any

import torch
from torch import Tensor

from oceangrid.methods.training.adamw import FunctionalAdamW

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_UPDATE_RMS = 0.2  # about that of AdamW, so that both take one learning rate


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of wide (matrix, row, column) `matrices` to about 1."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


class Muon(FunctionalAdamW):
    """AdamW for the first of two `param_groups`, and Muon for the second, which has kernels."""

    def _update_group(self, group: dict[str, Any]) -> None:
        if group is self.param_groups[0]:
            super()._update_group(group)
            return
        kernels = group["params"]
        # Padding with zeros changes no singular value, and lets one product serve all kernels.
        shape = [max(sides) for sides in zip(*(k.flatten(1).shape for k in kernels), strict=True)]
        directions = kernels[0].new_zeros((len(kernels), *shape))
        for padded, kernel in zip(directions, kernels, strict=True):
            momentum = self.state[kernel]["exp_avg"].lerp_(kernel.grad, 1 - _MOMENTUM)
            direction = kernel.grad.lerp(momentum, _MOMENTUM).flatten(1)
            padded[: len(kernel), : kernel[0].numel()] = direction
        for padded, kernel in zip(orthogonalise_matrices(directions), kernels, strict=True):
            update = padded[: len(kernel), : kernel[0].numel()].reshape(kernel.shape)
            step_size = group["lr"] * _UPDATE_RMS * math.sqrt(kernel[0].numel())
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=step_size)
