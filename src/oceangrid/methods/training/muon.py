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
    """Muon for `kernels`, and AdamW for the one `group`, whose rate and decay both use."""

    def __init__(self, kernels: list[Tensor], group: dict[str, Any]) -> None:
        super().__init__([group], betas=(0.9, 0.99))
        self._weights += kernels
        self._kernels = kernels
        # Padding with zeros changes no singular value, and lets one product serve all kernels.
        shape = [max(sides) for sides in zip(*(k.flatten(1).shape for k in kernels), strict=True)]
        self._momenta = kernels[0].new_zeros((len(kernels), *shape))

    @torch.no_grad()
    def step(self) -> None:
        """Update all weights."""
        super().step()
        rate, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        gradients = torch.zeros_like(self._momenta)
        for padded, kernel in zip(gradients, self._kernels, strict=True):
            assert kernel.grad is not None
            padded[: len(kernel), : kernel[0].numel()] = kernel.grad.flatten(1)
        self._momenta.lerp_(gradients, 1 - _MOMENTUM)
        updates = orthogonalise_matrices(gradients.lerp_(self._momenta, _MOMENTUM))
        for padded, kernel in zip(updates, self._kernels, strict=True):
            update = padded[: len(kernel), : kernel[0].numel()].reshape(kernel.shape)
            step_size = rate * _UPDATE_RMS * math.sqrt(kernel[0].numel())
            kernel.mul_(1 - rate * decay).sub_(update, alpha=step_size)
