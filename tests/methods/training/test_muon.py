import torch

from oceangrid.methods.training.muon import Muon


def test_kernel_update_points_along_that_of_torch_muon():
    generator = torch.Generator().manual_seed(0)
    kernels = [torch.zeros(shape, requires_grad=True) for shape in ((8, 4, 3, 3), (4, 2, 3, 3))]
    matrices = [kernel.detach().flatten(1).clone().requires_grad_() for kernel in kernels]
    settings = {"lr": 0.01, "weight_decay": 0.1}
    bias = torch.zeros(1, requires_grad=True)
    optimiser = Muon([{"params": part} | settings for part in ([bias], kernels)], (0.9, 0.99))
    peer = torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **settings)
    for _ in range(3):
        bias.grad = torch.ones(1)
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn(kernel.shape, generator=generator)
            matrix.grad = kernel.grad.flatten(1).clone()
        optimiser.step()
        peer.step()
    for kernel, matrix in zip(kernels, matrices, strict=True):
        assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()
    assert bias.item() < -0.02
