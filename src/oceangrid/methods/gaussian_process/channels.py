"""Band-passes, gates and orientation tensors of the input grids, on the working grid."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from oceangrid.grid.filters import apply_gaussian_blur
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.window import Window
from oceangrid.methods.gaussian_process.geometry import CHANNEL_HALO, MAX_HALO, NodeGrid, Scales
from oceangrid.methods.gaussian_process.state import ChannelLayout, ProcessInputs
from oceangrid.numerics.jit import Array, jit_kernel

BAND_SIGMAS = (0.65, 1.3, 2.6, 5.4, 13.0)  # of the Gaussian blurs, in working rows
_BASE_BAND_COUNT = 4
_SUPPLEMENT_SIGMAS = (1.3, 5.4)
_DEFLECTION_ROLES = ("xi", "eta")
_COARSE_BASE_RATIO = 1.9  # a base this much coarser than the drift's bands leaves a band out
_FADE_ROWS = 16  # working rows beyond the edge of the primary grid within which the drift ends
_TENSOR_HALO = 25  # working rows that the widest orientation tensor reads
_SLOPE_DECAY_ROWS = 3.0  # over which the slope at the edge of the primary grid levels off
_MIN_GRADIENT = {True: 0.02, False: 0.5}  # mGal and m per working row, by "is gravity"
_COVARIATE_UNIT_M = 100.0


def choose_layout(inputs: ProcessInputs, stationary: bool) -> ChannelLayout:
    """Choose the channels that `inputs` can supply."""
    models_residual = not (inputs.is_base_assimilated or inputs.base_is_regional)
    primary = "gravity" if inputs.is_bathymetry else "bathymetry"
    roles: list[str] = []
    if primary in inputs.drift and not stationary:
        roles = [primary, "vgg"] if "vgg" in inputs.drift else [primary]
        if all(role in inputs.drift for role in _DEFLECTION_ROLES):
            roles += _DEFLECTION_ROLES
    spacing = inputs.spec.lat.step
    working_step = spacing * Scales.from_spacing(spacing).working_stride
    # A base as fine as the primary grid would leave only the error of interpolation in that band.
    primary_step = max(working_step, inputs.drift[primary].spec.lon.step) if roles else np.inf
    is_base_coarse = inputs.base.spec.lon.step >= _COARSE_BASE_RATIO * primary_step
    return ChannelLayout(
        drift_roles=tuple(roles),
        covariate_roles=() if stationary else tuple(sorted(inputs.covariates)),
        models_residual=models_residual,
        has_unresolved_band=models_residual and is_base_coarse,
        has_linear_drift=not inputs.is_bathymetry,
        stationary=stationary,
    )


@dataclass(frozen=True)
class ChannelCounts:
    """Numbers of channels. Their order is bands, gates, low-pass, and then tensor components."""

    bands: int
    gates: int
    low_passes: int
    tensors: int
    gain_inputs: int  # the last of the inputs, on which the drift's gains depend

    @property
    def inputs(self) -> int:
        """The number of channels that the networks read."""
        return self.bands + self.gates

    @property
    def scalars(self) -> int:
        """The number of channels before the tensors."""
        return self.inputs + self.low_passes


def count_channels(layout: ChannelLayout) -> ChannelCounts:
    """Count the channels that `build_channels` makes for `layout`."""
    has_primary = bool(layout.drift_roles)
    has_base_bands = layout.models_residual and not layout.stationary
    supplement_count = len({"vgg", "xi"} & set(layout.drift_roles))
    tensor_count = 3 * has_primary + has_base_bands
    band_count = len(BAND_SIGMAS) * has_primary + _BASE_BAND_COUNT * has_base_bands
    band_count += len(_SUPPLEMENT_SIGMAS) * supplement_count + layout.has_unresolved_band
    gate_count = tensor_count + (not layout.stationary) + len(layout.covariate_roles)
    return ChannelCounts(
        bands=band_count,
        gates=gate_count,
        low_passes=int(has_primary and not layout.models_residual),
        tensors=tensor_count,
        gain_inputs=gate_count if layout.has_linear_drift else band_count + gate_count,
    )


@dataclass(frozen=True, eq=False)
class WindowFilter:
    """Filters arrays that are centred on one window of a grid, with a halo of any size."""

    node_grid: NodeGrid
    window: Window
    _resampled: dict[LazyGrid, Array] = field(default_factory=dict, init=False)

    def get_window(self, halo: int) -> Window:
        """Return the window with a halo of `halo` rows, and as many km east and west."""
        if not halo:
            return self.window
        widest = self.node_grid.compute_longitude_scales(self.window.pad(2 * CHANNEL_HALO, 0)).max()
        return self.window.pad(halo, int(halo * widest) + 1)

    def read(self, grid: LazyGrid, halo: int = CHANNEL_HALO) -> Array:
        """Return a copy of `grid` on the window, with a halo of at most `MAX_HALO`."""
        if grid not in self._resampled:
            self._resampled[grid] = grid.resample(self.node_grid.spec, self.get_window(MAX_HALO))
        return self.crop(self._resampled[grid], halo).copy()

    def crop(self, values: Array, halo: int = 0) -> Array:
        """Cut the halo of `values` down to `halo`."""
        row_count, column_count = self.get_window(halo).shape
        top = (values.shape[0] - row_count) // 2
        left = (values.shape[1] - column_count) // 2
        return values[top : top + row_count, left : left + column_count]

    def blur(self, values: Array, sigma: float, halo: int = 0) -> Array:
        """Blur over `sigma` rows. `values` needs a halo of ``halo + 3 sigma + 1``."""
        target = self.get_window(halo)
        scales = self.node_grid.compute_longitude_scales(target)
        return apply_gaussian_blur(np.ascontiguousarray(values), sigma, scales, target.shape)

    def compute_gradient_moments(self, values: Array, halo: int) -> Array:
        """Compute `_compute_gradient_moments` of an array that has a halo of `halo`."""
        scales = self.node_grid.compute_longitude_scales(self.get_window(halo)).astype(np.float32)
        return _compute_gradient_moments(np.ascontiguousarray(values), scales)


@dataclass(frozen=True, eq=False)
class Channels:
    """The channels on one window of the working grid.

    Attributes
    ----------
    values : (channel, row, column) float32 array
        Unscaled channels, in the order of `ChannelCounts`. A missing gate is NaN.
    coverage : (row, column) float32 array or None
        Weight of the drift, which fades to 0 where the primary grid ends; None if it is all 1.
    """

    values: Array
    coverage: Array | None


@jit_kernel
def _compute_gradient_moments(values: Array, longitude_scales: Array) -> Array:
    """Compute the gradient's magnitude times 1, cos(2 angle) and sin(2 angle).

    Parameters
    ----------
    values : (row_count, column_count) float32 array
        The grid.
    longitude_scales : (row_count,) float32 array
        Height of the cells over their width.

    Returns
    -------
    moments : (3, row_count, column_count) float32 array
        In the values' unit per row; 0 on the outermost cells.
    """
    moments = np.zeros((3, *values.shape), np.float32)
    half = np.float32(0.5)
    for row in range(1, len(values) - 1):
        scale = half * longitude_scales[row]
        for column in range(values.shape[1] - 2):
            dx = scale * (values[row, column + 2] - values[row, column])
            dy = half * (values[row + 1, column + 1] - values[row - 1, column + 1])
            magnitude = np.sqrt(dx * dx + dy * dy) + np.float32(1e-9)
            moments[0, row, column + 1] = magnitude
            moments[1, row, column + 1] = (dx * dx - dy * dy) / magnitude
            moments[2, row, column + 1] = (dx + dx) * dy / magnitude
    return moments


def _compute_bands(filters: WindowFilter, values: Array, blurs: list[Array]) -> list[Array]:
    """Return the differences between `values` and its successive `blurs`."""
    levels = [filters.crop(level) for level in (values, *blurs)]
    return [levels[index] - levels[index + 1] for index in range(len(blurs))]


def _measure_overhang(filters: WindowFilter, grid: LazyGrid) -> tuple[Array, Array]:
    """Return how far the padded window's rows and columns lie outside `grid`, in working cells."""
    working = filters.node_grid.spec
    lon, lat = working.get_coordinates(filters.get_window(CHANNEL_HALO))
    rows, columns = grid.spec.to_indices(lon, lat)
    row_overhang, column_overhang = (
        (abs(indices - (axis.size - 1) / 2) - axis.size / 2) * axis.step / working.lat.step
        for indices, axis in ((rows, grid.spec.lat), (columns, grid.spec.lon))
    )
    return row_overhang, np.full(len(lon), -np.inf) if grid.spec.is_periodic else column_overhang


def _continue_slopes(values: Array, overhang: Array) -> None:
    """Continue the slope at each edge of a grid outward along the first axis, in place.

    A held edge value would put a kink, and so a false ridge, into every band.
    """
    is_inside = overhang <= 0
    for direction in (1, -1):
        rows = values[::direction]
        inside = is_inside[::direction]
        for edge in np.flatnonzero(~inside[:-2] & inside[1:-1] & inside[2:]) + 1:
            distances = np.arange(edge, 0, -1)
            lengths = -_SLOPE_DECAY_ROWS * np.expm1(-distances / _SLOPE_DECAY_ROWS)
            extension = rows[edge] + lengths[:, None] * (rows[edge] - rows[edge + 1])
            rows[:edge] = np.where(inside[:edge, None], rows[:edge], extension)


def _read_primary(filters: WindowFilter, grid: LazyGrid) -> tuple[Array, Array | None]:
    """Read the primary grid with its halo, and compute `Channels.coverage`."""
    values = filters.read(grid)
    row_overhang, column_overhang = _measure_overhang(filters, grid)
    _continue_slopes(values, row_overhang)
    _continue_slopes(values.T, column_overhang)
    is_missing = np.isnan(values)
    is_missing[row_overhang > _FADE_ROWS] = True
    is_missing[:, column_overhang > _FADE_ROWS] = True
    if not is_missing.any():
        return values, None
    missing_fraction = filters.blur(is_missing.astype(np.float32), BAND_SIGMAS[3])
    return values, np.clip(1 - 2 * missing_fraction, 0, 1)


def _read_supplements(
    inputs: ProcessInputs, roles: tuple[str, ...], filters: WindowFilter
) -> list[Array]:
    """Read the vertical gravity gradient, and the divergence of the deflections."""
    supplements = [filters.read(inputs.drift["vgg"])] if "vgg" in roles else []
    if "xi" in roles:
        xi, eta = (filters.read(inputs.drift[role]) for role in _DEFLECTION_ROLES)
        scales = filters.node_grid.compute_longitude_scales(filters.get_window(CHANNEL_HALO))
        eastward = np.gradient(eta, axis=1) * scales[:, None].astype(np.float32)
        supplements.append(np.gradient(xi, axis=0) + eastward)
    return supplements


def build_channels(inputs: ProcessInputs, layout: ChannelLayout, filters: WindowFilter) -> Channels:
    """Build the channels of `layout` on the window of `filters`."""
    if layout.stationary:
        return Channels(np.empty((0, *filters.window.shape), np.float32), None)
    bands: list[Array] = []
    gates: list[Array] = []
    low_passes: list[Array] = []
    tensors: list[Array] = []

    def add_tensor(moments: Array, sigma: float, is_gravity: bool) -> None:
        magnitude, cosine, sine = (filters.blur(moment, sigma) for moment in moments)
        magnitude += np.float32(_MIN_GRADIENT[is_gravity])
        gates.append(np.log(magnitude))
        tensors.extend([cosine / magnitude, sine / magnitude])

    base = filters.read(inputs.base)
    coverage = None
    if layout.drift_roles:
        grid = inputs.drift[layout.drift_roles[0]]
        primary, coverage = _read_primary(filters, grid)
        halo = _TENSOR_HALO
        blurs = [filters.blur(primary, sigma, halo * (sigma == 2.6)) for sigma in BAND_SIGMAS]
        bands += _compute_bands(filters, primary, blurs)
        moments = filters.compute_gradient_moments(filters.crop(primary, halo) - blurs[2], halo)
        add_tensor(moments, 2.2, inputs.is_bathymetry)
        add_tensor(moments, 7.5, inputs.is_bathymetry)
        moments = filters.compute_gradient_moments(filters.crop(primary, 12), 12)
        add_tensor(moments, 3.0, inputs.is_bathymetry)
        for values in _read_supplements(inputs, layout.drift_roles, filters):
            smoothed = [filters.blur(values, sigma) for sigma in _SUPPLEMENT_SIGMAS]
            bands += _compute_bands(filters, values, smoothed)
        if layout.has_unresolved_band:
            coarse = inputs.base.spec
            resolved = LazyGrid(coarse, ComputedValues(partial(grid.resample, coarse)))
            bands.append(filters.read(grid, 0) - filters.read(resolved, 0))
        if not layout.models_residual:
            low_passes.append(blurs[-1])
        if coverage is not None:
            for channel in (*bands, *low_passes, *tensors):
                channel *= coverage
            for gate in gates:
                gate[coverage == 0] = np.nan

    if layout.models_residual:
        blurs = [filters.blur(base, sigma) for sigma in BAND_SIGMAS[:_BASE_BAND_COUNT]]
        bands += _compute_bands(filters, base, blurs)
        moments = filters.compute_gradient_moments(filters.crop(base, 12), 12)
        add_tensor(moments, 2.2, not inputs.is_bathymetry)
    if layout.drift_roles and not inputs.is_bathymetry:
        gates.append(filters.crop(primary))
    elif layout.models_residual:
        gates.append(filters.crop(base))
    else:
        gates.append(filters.blur(base, BAND_SIGMAS[-1]))
    for role in layout.covariate_roles:
        thickness = np.maximum(filters.read(inputs.covariates[role], 0), 0)
        gates.append(np.log(1 + thickness / np.float32(_COVARIATE_UNIT_M)))

    for channel in (*bands, *low_passes, *tensors):
        channel[np.isnan(channel)] = 0
    return Channels(np.stack([*bands, *gates, *low_passes, *tensors]), coverage)
