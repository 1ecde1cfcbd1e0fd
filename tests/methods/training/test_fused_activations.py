"""Fused bfloat16 operators, against torch's own."""

import torch

from oceangrid.methods.training.fused_activations import (
    apply_norm_swish,
    apply_tanh_inplace,
    concatenate_channels,
)


@torch.no_grad()
def test_norm_swish_matches_torch_within_bfloat16_rounding():
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(24).eval()
    x = (6 * torch.randn(5, 24, 4, 4)).bfloat16()
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        values.uniform_(0.5, 2)
    expected = torch.nn.functional.silu(norm(x.float()))
    torch.testing.assert_close(apply_norm_swish(norm, x).float(), expected, rtol=2**-8, atol=6e-4)


@torch.no_grad()
def test_tanh_matches_torch_for_every_finite_bfloat16():
    x = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16)
    x = x[x.isfinite()]
    expected = x.float().tanh()
    torch.testing.assert_close(apply_tanh_inplace(x).float(), expected, rtol=2**-8, atol=1e-37)


@torch.no_grad()
def test_concatenate_channels_matches_torch_and_reuses_buffer():
    first, second, third = torch.randn(3, 2, 4, 5, 5).bfloat16()
    intermediate = concatenate_channels(first, second, 4)
    actual = concatenate_channels(intermediate, third, 0)
    assert torch.equal(actual, torch.cat([first, second, third], 1))
    assert actual.data_ptr() == intermediate.data_ptr()
