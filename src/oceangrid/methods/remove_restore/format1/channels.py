"""The input channels of the trend, on the working grid."""

from functools import partial

import numpy as np

from oceangrid.grid.filters import apply_gaussian_blur, get_blur_radius
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import compute_longitude_scale

_BAND_SIGMAS = (1.0, 2.0, 4.0)  # of the Gaussian high-pass filters, in rows
_ROUGHNESS_SIGMA = 3.0  # over which the power of the finest band is averaged
HALO_ROWS = max(
    get_blur_radius(max(_BAND_SIGMAS)),
    get_blur_radius(min(_BAND_SIGMAS)) + get_blur_radius(_ROUGHNESS_SIGMA),
)
_ROUGHNESS_FLOORS = {"gravity": 0.05, "elevation": 1.0}  # mGal and m
_UNRESOLVED_BAND = "gravity unresolved band"  # what falls between the elevation grid's nodes


def build_channels(
    grids: dict[str, LazyGrid], names: list[str], spec: GridSpec, window: Window
) -> Array:
    """Build the (row, column, channel) array of `names`. A channel is 0 where its grid is empty."""
    latitudes = spec.lat.to_degrees(window.pad(HALO_ROWS, 0).rows)
    max_scale = float(compute_longitude_scale(latitudes).max())
    band_window = window.pad(
        get_blur_radius(_ROUGHNESS_SIGMA), get_blur_radius(_ROUGHNESS_SIGMA * max_scale)
    )
    padded = window.pad(HALO_ROWS, int(HALO_ROWS * max_scale) + 2)

    def blur_to(target: Window, values: Array, sigma: float) -> Array:
        scales = compute_longitude_scale(spec.lat.to_degrees(target.rows))
        return apply_gaussian_blur(values, sigma, scales, target.shape)

    channels: dict[str, Array] = {}
    for name in _ROUGHNESS_FLOORS.keys() & grids.keys():
        values = grids[name].resample(spec, padded)
        channels[name] = values[window.get_slices_in(padded)]
        if f"{name} roughness" not in names:
            continue
        low_pass = blur_to(band_window, values, _BAND_SIGMAS[0])
        finest = values[band_window.get_slices_in(padded)] - low_pass
        power = blur_to(window, finest**2, _ROUGHNESS_SIGMA)
        channels[f"{name} roughness"] = np.log1p(power / np.float32(_ROUGHNESS_FLOORS[name] ** 2))
        channels[f"{name} {_BAND_SIGMAS[0]:g} band"] = finest[window.get_slices_in(band_window)]
        for sigma in _BAND_SIGMAS[1:]:
            channels[f"{name} {sigma:g} band"] = channels[name] - blur_to(window, values, sigma)
    if _UNRESOLVED_BAND in names:
        coarse = grids["elevation"].spec
        resolved = LazyGrid(coarse, ComputedValues(partial(grids["gravity"].resample, coarse)))
        channels[_UNRESOLVED_BAND] = channels["gravity"] - resolved.resample(spec, window)
    if "sediment" in names:
        thickness = np.maximum(grids["sediment"].resample(spec, window), 0)
        channels["sediment"] = np.log1p(thickness / 100)
    stacked = np.stack([channels[name] for name in names], axis=-1)
    stacked[np.isnan(stacked)] = 0
    return stacked
