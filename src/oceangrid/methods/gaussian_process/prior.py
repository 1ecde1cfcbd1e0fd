"""The prior mean on the working grid: the drift, and its weight against the base."""

from dataclasses import dataclass

import numpy as np

from oceangrid.grid.window import Window
from oceangrid.methods.gaussian_process.channels import (
    BAND_SIGMAS,
    WindowFilter,
    build_channels,
    count_channels,
)
from oceangrid.methods.gaussian_process.model import ProcessModel, standardise_channels
from oceangrid.methods.gaussian_process.reference_weight import compute_model_weight
from oceangrid.methods.gaussian_process.state import ProcessInputs
from oceangrid.numerics.jit import Array

_CHUNK_WORKING_CELLS = 4000


@dataclass(frozen=True, eq=False)
class PriorFields:
    """The fields on one window of the working grid, in m or mGal unless stated.

    The prior mean is ``base + model_weight * (anchor - base)`` if `replaces_base`, and otherwise
    ``base + model_weight * anchor``.

    Attributes
    ----------
    window : Window
        The nodes.
    channels : (channel, row, column) array
        The standardised scalar channels, and then the tensor components.
    drift : array
        What the model subtracts from the measurements before kriging.
    anchor : array
        The band-passed drift, plus the smoothed base if `replaces_base`.
    model_weight : array
        Weight of the model against the base, in [0, 1].
    replaces_base : bool
        Whether the model predicts the quantity itself, and not a residual to the base.
    """

    window: Window
    channels: Array
    drift: Array
    anchor: Array
    model_weight: Array
    replaces_base: bool


def build_prior_fields(
    model: ProcessModel, inputs: ProcessInputs, filters: WindowFilter
) -> PriorFields:
    """Evaluate the drift and its weight on the window of `filters`."""
    state = model.state
    layout = state.layout
    shape = filters.window.shape
    if not (state.sample_count or inputs.model_weight):  # every channel has a factor of 0
        counts = count_channels(layout)
        zeros = np.zeros(shape, np.float32)
        unused = np.zeros((counts.scalars + 2 * counts.tensors, *shape), np.float32)
        return PriorFields(filters.window, unused, zeros, zeros, zeros, replaces_base=False)
    channels = build_channels(inputs, layout, filters)
    scalars = channels.values[: count_channels(layout).scalars].reshape(-1, filters.window.size)
    drifts = np.zeros((2, filters.window.size), np.float32)
    for start in range(0, filters.window.size if len(scalars) else 0, _CHUNK_WORKING_CELLS):
        chunk = slice(start, start + _CHUNK_WORKING_CELLS)
        scalars[:, chunk] = scaled = standardise_channels(model.weights, scalars[:, chunk])
        drifts[:, chunk] = model.compute_drift(scaled)
    anchor, low_pass = drifts.reshape(2, *shape) * np.float32(state.value_scale)
    if layout.models_residual and inputs.is_bathymetry and not layout.stationary:
        # The correction stays below the water depth, so it leaves no step at the shore.
        depth = np.fmax(-filters.read(inputs.base, 0), 0)
        anchor *= depth / np.sqrt(depth * depth + anchor * anchor + np.float32(1e-6))
    drift = anchor + low_pass

    model_weight = np.ones(shape, np.float32)
    is_compiled = inputs.is_base_assimilated and not inputs.base_is_regional
    if is_compiled and inputs.measured_mask and state.sample_count and not layout.stationary:
        model_weight = compute_model_weight(filters, inputs, state.typical_slopes[0])
    elif is_compiled or not (layout.models_residual or inputs.base_is_regional):
        model_weight[:] = 0
    model_weight *= np.float32(inputs.model_weight)
    if inputs.bounds and not is_compiled:
        model_weight *= inputs.bounds.evidence.resample(
            filters.node_grid.spec, filters.window, "linear"
        )
    if channels.coverage is not None and is_compiled:
        model_weight *= channels.coverage
    if not layout.models_residual:
        if inputs.base_is_regional:
            anchor += filters.read(inputs.base, 0)
        else:
            anchor += filters.blur(filters.read(inputs.base), BAND_SIGMAS[-1])
        model_weight[np.isnan(anchor)] = 0
        anchor[np.isnan(anchor)] = 0
    return PriorFields(
        window=filters.window,
        channels=channels.values,
        drift=drift,
        anchor=anchor,
        model_weight=model_weight,
        replaces_base=not layout.models_residual,
    )
