"""Concatenation, normalization and activations, fused for bfloat16 inference on a CPU.

Unfused, these operations take from a fifth to over half of the time of the layers themselves.
Other dtypes, other devices and training use torch's own operators.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oceangrid.numerics.jit import Array, jit_fma_kernel, jit_kernel


def _can_fuse(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16 and not torch.is_grad_enabled()


def concatenate_channels(x: Tensor, new: Tensor, reserved_channel_count: int) -> Tensor:
    """Append the channels of `new` to `x`; the fused path preallocates for later appends."""
    if not _can_fuse(x):
        return torch.cat([x, new], 1)
    batch_size, input_channel_count, height, width = x.shape
    channel_count = input_channel_count + new.shape[1]
    capacity = channel_count + reserved_channel_count
    if x.stride(3) != capacity or x.stride(1) != 1:
        buffer = x.new_empty(batch_size, height, width, capacity).permute(0, 3, 1, 2)
        x = buffer[:, :input_channel_count].copy_(x)
    x = x.as_strided((batch_size, channel_count, height, width), x.stride())
    x[:, input_channel_count:] = new
    return x


def apply_norm_swish(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Compute ``silu(norm(x))`` for a (batch, channel, y, x) tensor."""
    if norm.training or not _can_fuse(x):
        return functional.silu(norm(x), inplace=True)
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = norm.bias - scale * norm.running_mean
    cells = x.permute(0, 2, 3, 1)
    cells = cells if cells.stride(3) == 1 else cells.contiguous()
    capacity = cells.stride(2)
    source = cells.as_strided((cells.numel() // len(scale), capacity), (capacity, 1))
    out = x.new_empty(cells.shape)
    source_bits = source.view(torch.uint16).numpy()
    out_bits = out.flatten(0, 2).view(torch.uint16).numpy()
    _apply_affine_swish_bfloat16(source_bits, scale.numpy(), shift.numpy(), out_bits)
    return out.permute(0, 3, 1, 2)


def apply_tanh_inplace(x: Tensor) -> Tensor:
    """Apply tanh to a contiguous tensor in place, and return it."""
    if not _can_fuse(x):
        return x.tanh_()
    _apply_tanh_bfloat16(x.view(torch.uint16).view(-1).numpy())
    return x


@jit_kernel
def _decode_bfloat16(bits: Any) -> Any:
    """Convert a bfloat16, which is the upper half of a float32, to float32.

    Parameters
    ----------
    bits : uint16
        The bfloat16 bit pattern.

    Returns
    -------
    float32
        The same value.
    """
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@jit_kernel
def _encode_bfloat16(x: Any) -> Any:
    """Round to the nearest bfloat16; ties round away from zero.

    Parameters
    ----------
    x : float32
        A finite value.

    Returns
    -------
    unsigned int
        The bfloat16 bit pattern, in the lower 16 bits.
    """
    return np.uint32(np.float32(x).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16)


@jit_fma_kernel
def _approximate_tanh(x: Any) -> Any:
    """Evaluate Lambert's continued fraction for tanh, truncated after seven terms.

    Parameters
    ----------
    x : float32
        Dimensionless; clipped to ±4.97178, where the fraction reaches ±1.

    Returns
    -------
    float32
        tanh(`x`), accurate to the resolution of bfloat16.
    """
    f32 = np.float32
    t = min(max(x, f32(-4.97178)), f32(4.97178))
    square = t * t
    numerator = t * (f32(135135) + square * (f32(17325) + square * (f32(378) + square)))
    denominator = f32(135135) + square * (f32(62370) + square * (f32(3150) + square * f32(28)))
    return numerator / denominator


@jit_kernel
def _apply_tanh_bfloat16(bits: Array) -> None:
    """Apply tanh in place.

    Parameters
    ----------
    bits : (element_count,) uint16 array
        bfloat16 bit patterns of dimensionless activations.
    """
    for i in range(len(bits)):
        bits[i] = _encode_bfloat16(_approximate_tanh(_decode_bfloat16(bits[i])))


@jit_fma_kernel
def _apply_affine_swish_bfloat16(source: Array, scale: Array, shift: Array, out: Array) -> None:
    """Compute ``swish(source * scale + shift)``, with swish(x) = h + h tanh(h) for h = x / 2.

    Parameters
    ----------
    source : (cell_count, capacity) uint16 array
        bfloat16 bit patterns of dimensionless activations; `channel_count` columns are read.
    scale, shift : (channel_count,) float32 array
        The batch normalization, as an affine map.
    out : (cell_count, channel_count) uint16 array
        Output bit patterns.
    """
    for cell in range(len(source)):
        for channel in range(len(scale)):
            value = _decode_bfloat16(source[cell, channel]) * scale[channel] + shift[channel]
            half = np.float32(0.5) * value
            out[cell, channel] = _encode_bfloat16(half + half * _approximate_tanh(half))
