"""The networks and the kriging systems that they parameterise, for NumPy and torch alike.

The last axis of every array is the target. Distances are in rows, and amplitudes are in units of
`ProcessState.value_scale`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oceangrid.methods.gaussian_process.channels import count_channels
from oceangrid.methods.gaussian_process.geometry import Scales
from oceangrid.methods.gaussian_process.observations import Neighbourhoods
from oceangrid.methods.gaussian_process.state import (
    ChannelLayout,
    ProcessSettings,
    ProcessState,
    Weights,
)
from oceangrid.numerics import block_pyramid, pyramid_search
from oceangrid.numerics.jit import Array
from oceangrid.numerics.matrix_product import multiply_matrices
from oceangrid.numerics.sphere import KM_PER_DEGREE

TERM_COUNT = 3
# Outputs of the covariance network. The amplitude, the range and the tensor gains of the terms
# follow _FIRST_TERM.
_NUGGET, _BLOCK_NOISE, _ERROR_GAIN, _CONSTANT, _TRACK_ERROR, _FIRST_TERM = range(6)
_DATA_TENSOR_COUNT = pyramid_search.FABRIC_SCALE_COUNT + 1
_INITIAL_RANGES_KM = np.array([1.5, 5.0, 30.0])  # for cells of _NOMINAL_CELL_KM
_NOMINAL_CELL_KM = 0.46
_INITIAL_FABRIC_GAIN = 0.4
_LOCAL_LOG_AMPLITUDES = (-4.0, 0.0, -2.5, -4.0)  # of the constant and the three terms
_INPUT_BOUND = 1.5  # standard deviations, at which the inputs of the gains saturate
_MAX_BAND_RMS = 5.0  # standard deviations, beyond which a correction to the base fades
_ABSENT_NOISE = 1e8
_OUTLIER_SQUARE = 2.0  # a squared gravity residual beyond this adds to the noise variance
_OUTLIER_NOISE_FRACTION = 0.4  # of that excess
_AXIS_TENSOR_NORM = 0.25  # of the two fixed tensors, which give a whole area one anisotropy
_MEAN_VARIANCE_RATIO = 10  # variance of an unknown local mean over the sill
type Tensor = Any  # a NumPy array or a torch tensor


class Backend(NamedTuple):
    """An array module, which is numpy or torch, and its matrix product."""

    xp: Any
    multiply: Callable[[Tensor, Tensor], Tensor]


NUMPY_BACKEND = Backend(np, multiply_matrices)


class LocalInputs(NamedTuple):
    """Inputs of the covariance network: invariant features, and (2, tensor, target) tensors."""

    features: Tensor
    tensors: Tensor


class KrigingSystems(NamedTuple):
    """The arguments of `solve_kriging_systems`, and what its estimate is added to.

    Attributes
    ----------
    points, parameters : array
        The systems.
    centre : (target_count,) array
        The local mean that was subtracted from the residuals.
    sill : (target_count,) array
        Variance of the signal without measurements.
    """

    points: Tensor
    parameters: Tensor
    centre: Tensor
    sill: Tensor


def _compress_values(values: Array) -> Array:
    """Keep small values, and reduce large ones to about their square root."""
    return values / np.sqrt(np.sqrt(1 + values * values))


def standardise_channels(weights: Weights, channels: Array) -> Array:
    """Scale the scalar channels along the first axis. A missing gate gets its mean."""
    shape = (-1,) + (1,) * (channels.ndim - 1)
    scaled = channels - weights["channel_offsets"].reshape(shape)
    scaled *= weights["channel_factors"].reshape(shape)
    scaled[np.isnan(scaled)] = 0
    return scaled


def build_local_inputs(
    state: ProcessState, neighbourhoods: Neighbourhoods, scalars: Array, tensors: Array
) -> LocalInputs:
    """Combine the targets' neighbourhoods with their standardised `scalars` and grid `tensors`."""
    _, summary, fabric = neighbourhoods
    target_count = summary.shape[1]
    if state.layout.stationary:
        empty = np.empty((2, 0, target_count), np.float32)
        return LocalInputs(empty[0], empty)
    plane = summary[pyramid_search.PLANE_COSINE :, None]
    grids = tensors.reshape(-1, 2, target_count).swapaxes(0, 1)
    local = np.concatenate([fabric[2:], plane, grids], axis=1)
    nearest = summary[pyramid_search.NEAREST]
    dispersion = summary[pyramid_search.DISPERSION] / np.float32(state.value_scale)
    # The dispersion of a few distant blocks says little, so it tends to 1 at the search radius.
    radius = Scales.from_spacing(state.cell_km / KM_PER_DEGREE).search_radius
    reliability = np.clip(2 - nearest * np.float32(2.2 / radius), 0, 1)
    features = [
        np.log(fabric[0] + np.float32(0.02)),
        fabric[1],
        np.sqrt(local[0] ** 2 + local[1] ** 2),
        local[0, 1:] * local[0, 0] + local[1, 1:] * local[1, 0],
        np.log(nearest + np.float32(0.5))[None],
        (reliability * np.log(dispersion + np.float32(0.02)))[None],
        _compress_values(scalars[: count_channels(state.layout).inputs]),
    ]
    axes = np.broadcast_to(
        np.eye(2, dtype=np.float32)[..., None] * _AXIS_TENSOR_NORM, (2, 2, target_count)
    )
    return LocalInputs(np.concatenate(features), np.concatenate([local, axes], axis=1))


def create_weights(layout: ChannelLayout, settings: ProcessSettings, cell_km: float) -> Weights:
    """Create the weights of the prior model: no drift, and anisotropy along the measured fabric."""
    counts = count_channels(layout)
    tensor_count = feature_count = 0
    if not layout.stationary:
        tensor_count = _DATA_TENSOR_COUNT + counts.tensors + 2
        feature_count = 2 * (pyramid_search.FABRIC_SCALE_COUNT + tensor_count - 2) + 1
        feature_count += counts.inputs
    terms = np.zeros((2 + tensor_count, TERM_COUNT))
    terms[0] = np.log([0.5, 0.7, 0.4] if layout.models_residual else [0.3, 0.7, 1.0])
    rows_per_km = max(math.sqrt(cell_km / _NOMINAL_CELL_KM) / cell_km, 1)
    terms[1] = np.log(_INITIAL_RANGES_KM * rows_per_km)
    terms[2:4] = _INITIAL_FABRIC_GAIN
    covariance_bias = np.concatenate([[-3.0, -2.0, 0.0, -1.5, -0.5], terms.ravel()])
    weights = {
        "channel_offsets": np.zeros(counts.scalars),
        "channel_factors": np.zeros(counts.scalars),
        "feature_offsets": np.zeros((feature_count, 1)),
        "feature_factors": np.zeros((feature_count, 1)),
        "feature_limits": np.zeros((2, feature_count, 1)),
        "drift_linear": np.zeros((counts.bands, counts.gain_inputs)),
        "low_pass_bias": np.zeros((1, counts.low_passes)),
    }
    generator = np.random.default_rng(settings.seed)
    networks = {
        "drift": (counts.gain_inputs, (settings.width + 1) // 2, np.zeros(counts.bands)),
        "covariance": (feature_count, settings.width, covariance_bias),
    }
    for name, (input_count, width, bias) in networks.items():
        hidden_count = width * settings.members
        bound = 1 / math.sqrt(input_count + 1)
        weights[f"{name}_input"] = generator.uniform(-bound, bound, (hidden_count, input_count))
        weights[f"{name}_shift"] = generator.uniform(-bound, bound, (hidden_count, 1))
        weights[f"{name}_output"] = np.zeros((len(bias), hidden_count))
        weights[f"{name}_bias"] = bias[:, None]
    weights["member_weights"] = np.full((settings.members, 1), 1 / settings.members)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def get_typical_terms(weights: Weights, cell_km: float) -> dict[str, tuple[float, ...]]:
    """Return the `ProcessState` fields that describe the terms at the networks' biases."""
    amplitudes, ranges = np.exp(
        weights["covariance_bias"][_FIRST_TERM:].reshape(-1, TERM_COUNT)[:2]
    )
    return {
        "term_amplitudes": tuple(amplitudes.tolist()),
        "term_ranges_km": tuple((ranges * cell_km).tolist()),
    }


def set_noise_fraction(weights: Weights, fraction: float) -> Weights:
    """Give `fraction` of the variance to the nugget, and the rest to the covariance terms."""
    bias = weights["covariance_bias"].copy()
    bias[_NUGGET] = 0.5 * math.log(0.8 * fraction + 2e-3)
    for rows in (_BLOCK_NOISE, _CONSTANT, slice(_FIRST_TERM, _FIRST_TERM + TERM_COUNT)):
        bias[rows] += 0.5 * math.log(max(1 - fraction, 0.002))
    return weights | {"covariance_bias": bias}


def scale_drift(weights: Weights, factor: float) -> Weights:
    """Return weights whose drift is multiplied by `factor`."""
    names = ("drift_output", "drift_linear", "drift_bias", "low_pass_bias")
    return weights | {name: weights[name] * np.float32(factor) for name in names}


def localise_covariance(weights: Weights) -> Weights:
    """Return weights that confine a residual to its surroundings, for a model without training."""
    bias = weights["covariance_bias"].copy()
    bias[[_CONSTANT, _FIRST_TERM, _FIRST_TERM + 1, _FIRST_TERM + 2], 0] = _LOCAL_LOG_AMPLITUDES
    return weights | {"covariance_bias": bias}


def rescale_ranges(weights: Weights, factor: float) -> Weights:
    """Return weights whose ranges are multiplied by `factor`, for a grid of another spacing."""
    bias = weights["covariance_bias"].copy()
    bias[_FIRST_TERM + TERM_COUNT : _FIRST_TERM + 2 * TERM_COUNT] += math.log(factor)
    return weights | {"covariance_bias": bias}


@dataclass(frozen=True, eq=False)
class ProcessModel:
    """Evaluates a model whose `weights` belong to `backend`.

    `member_weights` has the shape (member, target) or (member, 1). The default averages them.
    """

    state: ProcessState
    weights: dict[str, Tensor]
    backend: Backend = NUMPY_BACKEND
    member_weights: Tensor | None = None

    def _apply_hidden_layer(self, name: str, inputs: Tensor) -> Tensor:
        return (
            self.backend.multiply(self.weights[f"{name}_input"], inputs)
            + self.weights[f"{name}_shift"]
        )

    def _apply_output_layer(self, name: str, hidden: Tensor) -> Tensor:
        mix = self.weights["member_weights"] if self.member_weights is None else self.member_weights
        mixed = hidden.reshape(len(mix), -1, mix.shape[1]) * mix[:, None]
        outputs = self.backend.multiply(self.weights[f"{name}_output"], mixed.reshape(hidden.shape))
        return outputs + self.weights[f"{name}_bias"]

    def compute_drift(self, scalars: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the band-passed and the low-passed drift of (channel, point) `scalars`."""
        xp, multiply = self.backend
        counts = count_channels(self.state.layout)
        inputs = scalars[counts.inputs - counts.gain_inputs : counts.inputs]
        inputs = inputs / xp.sqrt(1 + inputs * inputs * _INPUT_BOUND**-2)
        hidden = self._apply_hidden_layer("drift", inputs)
        gains = self._apply_output_layer("drift", hidden / xp.sqrt(1 + hidden * hidden))
        gains = gains + multiply(self.weights["drift_linear"], inputs)
        low_pass = multiply(self.weights["low_pass_bias"], scalars[counts.inputs : counts.scalars])
        bands = scalars[: counts.bands]
        drift = 0.5 * (gains * bands).sum(0)
        if self.state.layout.models_residual and counts.bands:
            # The bands of the base and of the drift grid nearly cancel, which cannot be relied on
            # for relief far larger than any in training. The base is kept there.
            power = (bands * bands).sum(0) / (counts.bands * _MAX_BAND_RMS**2)
            drift = drift / xp.sqrt(1 + power * power)
        return drift, low_pass[0]

    def _compute_outputs(self, features: Tensor) -> Tensor:
        xp = self.backend.xp
        lowest, highest = self.weights["feature_limits"]
        scaled = xp.minimum(xp.maximum(features, lowest), highest) - self.weights["feature_offsets"]
        hidden = self._apply_hidden_layer("covariance", scaled * self.weights["feature_factors"])
        activated = 0.5 * (hidden + xp.sqrt(hidden * hidden + 1) - 1)
        return self._apply_output_layer("covariance", activated)

    def build_systems(
        self, local: LocalInputs, points: Tensor, residuals: Tensor, radius: float
    ) -> KrigingSystems:
        """Build one kriging system per target.

        Parameters
        ----------
        local : LocalInputs
            The inputs of the covariance network.
        points : (column_count, point_count, target_count) array
            `Neighbourhoods.points`. The target has noise only if its COUNT is positive.
        residuals : (point_count, target_count) array
            The neighbours' values minus the drift.
        radius : float
            The search radius in rows, toward which a neighbour's weight falls to 0.
        """
        xp = self.backend.xp
        outputs = self._compute_outputs(local.features)
        variances = xp.exp(2 * outputs[: _FIRST_TERM + TERM_COUNT])
        terms = outputs[_FIRST_TERM:].reshape(-1, TERM_COUNT, outputs.shape[1])
        sill = variances[_FIRST_TERM:].sum(0)
        inverse_square = xp.exp(-2 * terms[1])
        cosine, sine = 2 * (terms[None, 2:] * local.tensors[:, :, None]).sum(1)
        diagonal = xp.sqrt(1 + cosine * cosine + sine * sine)
        metric = xp.stack([diagonal + cosine, 2 * sine, diagonal - cosine], 1)
        metric = metric * inverse_square[:, None]

        north = points[block_pyramid.ROW]
        east = points[block_pyramid.COLUMN]
        count = points[block_pyramid.COUNT]
        spread = points[block_pyramid.SPREAD]
        # A block mean lacks the part of each term that varies within the block.
        smoothing = (0.7 * inverse_square * diagonal)[:, None] * spread
        amplitudes = xp.exp(terms[0])[:, None] / xp.sqrt(1 + smoothing)
        square = north * north + east * east
        closeness = (square / radius**2) ** 2
        error = points[block_pyramid.ERROR]
        noise = (
            variances[_ERROR_GAIN] / self.state.value_scale**2 * (error * error)
            + variances[_NUGGET] / count.clip(1, None)
            + variances[_BLOCK_NOISE] * (spread / (spread + 16))
            + sill * (closeness * closeness / (1.01 - closeness.clip(None, 1)))
        )
        neighbour_noise = noise[:-1]
        if self.state.has_track_errors:
            # The errors of ship gravity have heavier tails than the reference's.
            excess = (residuals[:-1] ** 2 - _OUTLIER_SQUARE).clip(0, None)
            neighbour_noise = neighbour_noise + _OUTLIER_NOISE_FRACTION * excess
        neighbour_noise = xp.where(count[:-1] > 0, neighbour_noise, _ABSENT_NOISE)
        noise = xp.concatenate([neighbour_noise, noise[-1:]])

        constant = variances[_CONSTANT]
        centre = xp.zeros_like(constant)
        if not self.state.layout.models_residual:
            weights = count[:-1].clip(None, 1) / (1 + square[:-1])
            centre = (weights * residuals[:-1]).sum(0) / (weights.sum(0) + 1e-20)
            constant = constant + _MEAN_VARIANCE_RATIO * sill
        track_variance = variances[_TRACK_ERROR] * float(self.state.has_track_errors)
        channels = [east, north, points[block_pyramid.SOURCE], noise, residuals - centre]
        parameters = [xp.stack([constant, track_variance]), metric.reshape(3 * TERM_COUNT, -1)]
        return KrigingSystems(
            points=xp.concatenate([*(channel[None] for channel in channels), amplitudes]),
            parameters=xp.concatenate(parameters),
            centre=centre,
            sill=sill + variances[_CONSTANT] + variances[_NUGGET],
        )
