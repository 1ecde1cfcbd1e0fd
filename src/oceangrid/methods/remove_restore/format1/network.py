"""The trend's network: three 3×3 convolutions, dilated to span the same distance everywhere.

Rows are dilated by 1, 3 and 9. Columns are dilated by that times the longitude scale of a
latitude band, and neighbouring bands are blended where they meet.
"""

import numpy as np

from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import compute_longitude_scale

_ROW_DILATIONS = (1, 3, 9)
ROW_HALO = sum(_ROW_DILATIONS)
_BAND_RATIO = 1.25  # of the longitude scales of neighbouring bands
_BLEND_FRACTION = 0.1  # of a band, which it shares with the next
_INPUT_LIMIT = 4.0  # standard deviations
_BLOCK_SHAPE = (128, 256)  # small enough for the activations to stay in the processor's cache


def _compute_band_weights(lat: Array) -> dict[int, Array]:
    """Return the weight of each latitude band at each latitude. The weights sum to 1."""
    level = np.log(compute_longitude_scale(lat)) / np.log(_BAND_RATIO)
    weights = {
        band: np.clip(0.5 + (0.5 - abs(level - band)) / _BLEND_FRACTION, 0, 1).astype(np.float32)
        for band in range(int(level.min()), int(level.max()) + 2)
    }
    return {band: weight for band, weight in weights.items() if weight.any()}


def _get_column_dilations(band: int) -> list[int]:
    return [round(dilation * _BAND_RATIO**band) for dilation in _ROW_DILATIONS]


def get_column_halo(lat: Array) -> int:
    """Return the number of columns that the network reads on each side at these latitudes."""
    return sum(_get_column_dilations(max(_compute_band_weights(lat))))


def run_network(
    weights: dict[str, Array], channels: Array, lat: Array, mask: Array, device_name: str
) -> Array:
    """Compute the ensemble mean of the offset, the gain and the log of the error scale.

    `channels` are standardised, (row, column, channel) and have a halo. The result has the shape
    of `mask` and three outputs, and is 0 in blocks where `mask` is false throughout.
    """
    import torch
    from torch.nn import functional

    from oceangrid.methods.training.devices import enter_inference_mode, find_device

    device = find_device(device_name)
    outputs = np.zeros((*mask.shape, 3), np.float32)
    origin = Window(-ROW_HALO, 0, (mask.shape[1] - channels.shape[1]) // 2, 0)
    with enter_inference_mode():
        tensors = {name: torch.tensor(array, device=device) for name, array in weights.items()}
        member_count = len(tensors["head"])
        head = tensors["head"].flatten(0, 1) / member_count
        inputs = torch.from_numpy(channels).to(device).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)
        for band, band_weight in _compute_band_weights(lat).items():
            column_dilations = _get_column_dilations(band)
            first_row, last_row = np.flatnonzero(band_weight)[[0, -1]]
            for block in Window(first_row, last_row + 1, 0, mask.shape[1]).split(*_BLOCK_SHAPE):
                if not mask[block.slices].any():
                    continue
                source = block.pad(ROW_HALO, sum(column_dilations)).get_slices_in(origin)
                hidden = inputs[source].contiguous()[None].permute(0, 3, 1, 2)
                for index, dilation in enumerate(
                    zip(_ROW_DILATIONS, column_dilations, strict=True)
                ):
                    hidden = functional.conv2d(
                        hidden,
                        tensors[f"layers.{index}.weight"],
                        tensors[f"layers.{index}.bias"],
                        dilation=dilation,
                        groups=member_count if index else 1,
                    ).relu_()
                values = hidden[0].permute(1, 2, 0) @ head + tensors["bias"].mean(0)
                row_weights = band_weight[block.slices[0], None, None]
                outputs[block.slices] += row_weights * values.cpu().numpy()
    return outputs
