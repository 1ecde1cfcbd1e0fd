"""The trend: a correction to the base surface from a gated linear regression and a network."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.base import StoredParameters, TrainingHistory
from oceangrid.methods.remove_restore.format1.channels import build_channels
from oceangrid.methods.remove_restore.format1.network import ROW_HALO, get_column_halo, run_network
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE

_BLOCK_SIDE = 640  # working cells whose channels are in memory at once
_GRAVITY_TAPER_KM = 20.0


class TrendParameters(StoredParameters):
    """The stored parameters of a trend.

    Attributes
    ----------
    training_base : str
        What it was trained against: the "reference", a copy with its soundings "erased", or a
        surface through the "ships".
    residual_scale, reference_error_p95 : float
        The unit of the network's outputs, and the reference's own error, in m or mGal.
    taper_start_elevation_m : float
        The elevation above which the correction tapers to 0 at the shore.
    correction_fraction : float
        The fraction of the correction that a compiled reference's predicted cells receive.
    """

    training_base: Literal["reference", "erased", "ships"] = Field(alias="start")
    channels: list[str]
    residual_scale: float = Field(alias="unit")
    linear_weight: float = Field(alias="linear_gain")
    network_weight: float = Field(alias="network_gain")
    taper_start_elevation_m: float = Field(alias="shallowest")
    reference_error_p95: float = Field(alias="unaided")
    correction_fraction: float = Field(default=1.0, alias="lacking")
    history: TrainingHistory


class TrendValues(NamedTuple):
    """Arrays on a window of the working grid, in m or mGal."""

    correction: Array
    error_scale: Array
    extra_half_width: Array


def _evaluate_regression(coefficients: Array, channels: Array, names: list[str]) -> Array:
    """Sum the band-pass channels, with gains that are linear in bounded roughness and depth."""
    bands = channels[..., [name.endswith("band") for name in names]]
    gates = np.tanh(channels[..., [n.endswith(("roughness", "elevation")) for n in names]] / 1.5)
    responses = bands @ coefficients[:-1] + coefficients[-1]
    return (responses[..., :-1] * gates).sum(-1) + responses[..., -1]


def _compute_gravity_coverage(gravity: LazyGrid, lat: Array) -> Array:
    """Return 1 at latitudes that `gravity` covers, tapering to 0 beyond its last row."""
    extent = gravity.spec.region
    beyond = np.maximum(extent.south - lat, lat - extent.north) - gravity.spec.lat.step
    return np.clip(1 - beyond * KM_PER_DEGREE / _GRAVITY_TAPER_KM, 0, 1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Trend:
    """A trend with its weights, on `grids` named gravity, elevation and sediment."""

    parameters: TrendParameters
    weights: dict[str, Array]
    grids: dict[str, LazyGrid]
    spec: GridSpec
    device: str

    def predict(self, window: Window, mask: Array) -> TrendValues:
        """Predict the cells of `window` that `mask` marks."""
        values = np.zeros((3, *window.shape), np.float32)
        block_shape = (math.ceil(side / math.ceil(side / _BLOCK_SIDE)) for side in window.shape)
        for block in window.split(*block_shape):
            slices = block.get_slices_in(window)
            if mask[slices].any():
                values[:, *slices] = self._predict_block(block, mask[slices])
        return TrendValues(*values)

    def _predict_block(self, block: Window, mask: Array) -> TrendValues:
        """Without gravity the correction is 0, and the reference's own error widens the bars."""
        parameters = self.parameters
        names = parameters.channels
        lat = self.spec.lat.to_degrees(block.rows)
        column_halo = get_column_halo(self.spec.lat.to_degrees(block.pad(1, 0).rows))
        padded = block.pad(ROW_HALO, column_halo)
        inner = block.get_slices_in(padded)
        channels = build_channels(self.grids, names, self.spec, padded)
        coverage = _compute_gravity_coverage(self.grids["gravity"], lat)[:, None]
        coverage = coverage * (channels[*inner, names.index("gravity roughness")] > 0)
        taper = coverage
        if "elevation" in names:
            elevation = channels[*inner, names.index("elevation")]
            taper = coverage * np.clip(elevation / parameters.taper_start_elevation_m, 0, 1)

        centre, spread = self.weights["scaling"]
        channels = (channels - centre) / spread
        linear = _evaluate_regression(self.weights["linear"], channels[inner], names)
        outputs = run_network(self.weights, channels, lat, mask, self.device)
        offset, gain, log_scale = np.moveaxis(outputs, -1, 0)
        network = parameters.residual_scale * offset + linear * gain
        return TrendValues(
            taper * (parameters.linear_weight * linear + parameters.network_weight * network),
            parameters.residual_scale * (coverage * np.exp(log_scale) + 1 - coverage),
            (1 - coverage) * parameters.reference_error_p95,
        )
