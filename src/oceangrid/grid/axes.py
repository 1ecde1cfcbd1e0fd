"""Recovery of exact axes from stored coordinate arrays."""

import numpy as np

from oceangrid.errors import InputError
from oceangrid.grid.spec import Axis
from oceangrid.numerics.jit import Array

# Tolerances on a node's distance from the regular axis, as a fraction of the step.
MAX_LATITUDE_MISFIT = 0.02  # beyond it, the rows keep their stored latitudes
MAX_LONGITUDE_MISFIT = 0.1  # beyond it, the grid is refused
_STEP_QUANTA_PER_DEGREE = 36_000  # steps snap to multiples of 0.1 arc-second


def fit_latitude_axis(lat: Array, name: str) -> tuple[Axis, Array]:
    """Return the ascending axis of `lat`, and the stored index of each of its nodes."""
    lat = _validate_coordinates(lat, "latitudes", 90.5, name)
    nodes, order = np.unique(lat, return_index=True)
    if len(nodes) < len(lat):
        raise InputError(f"{name} has duplicate latitudes.")
    axis, misfit = _fit_regular_axis(nodes)
    if misfit > MAX_LATITUDE_MISFIT:
        axis = Axis(float(nodes[0]), axis.step, axis.size, tuple(nodes.tolist()))
    return axis, order


def fit_longitude_axis(lon: Array, name: str) -> tuple[Axis, Array]:
    """Return the ascending axis of `lon`, and the stored index of each of its nodes.

    Columns that repeat the seam are dropped. A regional grid that is stored split at 0 or 180
    degrees is made contiguous.
    """
    lon = _validate_coordinates(lon, "longitudes", 720, name)
    nodes, order = np.unique(lon, return_index=True)
    step = float(np.median(np.diff(nodes)))
    in_first_period = nodes < nodes[0] + 360 - step / 2
    nodes = nodes[in_first_period]
    order = order[in_first_period]
    gaps = np.diff(nodes, append=nodes[0] + 360)
    if gaps.max() > max(1.5 * step, gaps[-1]):
        split_index = int(gaps.argmax()) + 1
        nodes = np.r_[nodes[split_index:], nodes[:split_index] + 360]
        order = np.roll(order, -split_index)
        nodes -= 360 * (nodes[-1] > 360)
    axis, misfit = _fit_regular_axis(nodes)
    if misfit > MAX_LONGITUDE_MISFIT:
        raise InputError(f"{name} has unevenly spaced longitudes. Resample it to a regular grid.")
    if abs(axis.size * axis.step - 360) < axis.step / 4:
        axis = Axis(axis.first, 360 / axis.size, axis.size)
    return axis, order


def fit_projected_axis(coordinates: Array, name: str) -> tuple[Axis, Array]:
    """Return the ascending axis of projected `coordinates`, and each node's stored index."""
    coordinates = _validate_coordinates(coordinates, "projected coordinates", np.inf, name)
    nodes, order = np.unique(coordinates, return_index=True)
    step = float(nodes[-1] - nodes[0]) / (len(nodes) - 1)
    axis = Axis(float(nodes[0]), step, len(nodes))
    if abs(nodes - axis.values).max() > MAX_LONGITUDE_MISFIT * step:
        axis = Axis(axis.first, step, axis.size, tuple(nodes.tolist()))
    return axis, order


def _validate_coordinates(values: Array, label: str, max_magnitude: float, name: str) -> Array:
    values = np.asarray(values, dtype=float)
    if not np.isfinite(values).all():
        raise InputError(f"{name} has missing {label}.")
    if len(np.unique(values)) < 2:
        raise InputError(f"{name} has fewer than two {label}, so it is not a grid.")
    if abs(values).max() > max_magnitude:
        raise InputError(
            f"{name} has {label} from {values.min():g} to {values.max():g}, which are not degrees. "
            'If it is projected, give its `crs`, such as "EPSG:32619". Otherwise its longitude '
            "and latitude are swapped."
        )
    return values


def _fit_regular_axis(nodes: Array) -> tuple[Axis, float]:
    """Return the regular axis through the end nodes, and the maximum misfit in steps.

    A step taken from two adjacent float32 nodes drifts by hundreds of cells over 360 degrees.
    The step and the first node snap to round values that lie within the rounding noise.
    """
    interval_count = len(nodes) - 1
    first = float(nodes[0])
    step = float(nodes[-1] - nodes[0]) / interval_count
    misfit = float(abs(nodes - first - step * np.arange(len(nodes))).max())
    noise = min(3 * misfit, MAX_LONGITUDE_MISFIT * step) + 1e-9
    snapped_step = round(step * _STEP_QUANTA_PER_DEGREE) / _STEP_QUANTA_PER_DEGREE
    if snapped_step and abs(snapped_step - step) * interval_count <= noise:
        step = snapped_step
        snapped_first = round(2 * first / step) * step / 2
        if abs(snapped_first - first) <= noise:
            first = snapped_first
    return Axis(first, step, len(nodes)), misfit / step
