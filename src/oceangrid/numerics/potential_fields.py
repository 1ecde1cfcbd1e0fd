"""Potential-field operators in the wavenumber domain, in a flat-Earth approximation."""

import numpy as np
from scipy import fft

from oceangrid.errors import ParameterError
from oceangrid.numerics.jit import Array

SLAB_MGAL = 2 * np.pi * 6.6743e-11 * 1e5  # Bouguer slab 2πG, in mGal per m per kg/m³
_MAX_TERM_COUNT = 60
_MICRORADIANS_PER_MGAL = 10 / 9.81


def compute_wavenumbers(shape: tuple[int, ...], dy_km: float, dx_km: float) -> tuple[Array, Array]:
    """Compute the north and east wavenumbers of `rfft2`, in rad/km, as a column and a row."""
    north = 2 * np.pi * fft.fftfreq(shape[0], dy_km)[:, None]
    east = 2 * np.pi * fft.rfftfreq(shape[1], dx_km)[None, :]
    return north, east


def compute_parker_gravity(
    elevation: Array, step_km: float, density_contrast: float = 1700.0
) -> Array:
    """Compute the gravity anomaly of the seafloor at sea level with Parker's (1973) series.

    Parameters
    ----------
    elevation : (row_count, column_count) array
        Seafloor elevation in m, negative everywhere. It is treated as periodic.
    step_km : float
        Node spacing along both axes, in km.
    density_contrast : float
        Rock density minus water density, in kg/m³.

    Returns
    -------
    (row_count, column_count) array
        Gravity anomaly in mGal, with zero mean.
    """
    if elevation.max() >= 0:
        raise ParameterError(
            f"Invalid elevation with a maximum of {elevation.max():g} m: Parker's series "
            "requires elevation < 0 everywhere."
        )
    # The series converges fastest about the midpoint of the elevation range.
    midpoint_km = (elevation.max() + elevation.min()) / 2000
    relief_km = elevation / 1000 - midpoint_km
    wavenumber = np.hypot(*compute_wavenumbers(elevation.shape, step_km, step_km))
    coefficient = np.exp(wavenumber * midpoint_km)
    relief_power = np.ones_like(relief_km)
    spectrum = np.zeros(wavenumber.shape, complex)
    for order in range(1, _MAX_TERM_COUNT + 1):
        relief_power *= relief_km
        term = coefficient * fft.rfft2(relief_power)
        spectrum += term
        coefficient = coefficient * wavenumber / (order + 1)
        if abs(term).sum() < 1e-5 * abs(spectrum).sum():
            break
    spectrum[0, 0] = 0
    return 1000 * SLAB_MGAL * density_contrast * fft.irfft2(spectrum, elevation.shape)


def derive_gravity_gradients(
    gravity: Array, dy_km: float, dx_km: float, is_periodic: bool = False
) -> Array:
    """Derive the vertical gravity gradient (VGG) and the deflections of the vertical.

    Parameters
    ----------
    gravity : (row_count, column_count) array
        Gravity anomaly in mGal, with rows ordered south to north. NaN is allowed.
    dy_km, dx_km : float
        Row and column spacing, in km.
    is_periodic : bool
        Whether the columns wrap around.

    Returns
    -------
    (row_count, column_count, 3) float32 array
        VGG in Eötvös, and ξ and η in µrad. Signs are geodetic: VGG is positive above a buried
        mass, ξ north of it and η east of it.

    Notes
    -----
    The least-squares plane is removed, and the edges are mirrored and tapered to suppress
    wrap-around.
    """
    values = _remove_plane(gravity, is_periodic)
    padding = [(size // 2, fft.next_fast_len(2 * size) - size - size // 2) for size in values.shape]
    if is_periodic:
        padding[1] = (0, 0)
    values = np.pad(values, padding, "symmetric")
    for axis, axis_padding in enumerate(padding):
        ramp = np.pad(np.ones(gravity.shape[axis]), axis_padding, "linear_ramp")
        values *= np.expand_dims(np.sin(ramp * np.pi / 2) ** 2, 1 - axis)
    north, east = compute_wavenumbers(values.shape, dy_km, dx_km)
    wavenumber = np.hypot(north, east)
    deflection_factor = -1j * _MICRORADIANS_PER_MGAL / np.where(wavenumber > 0, wavenumber, np.inf)
    spectrum = fft.rfft2(values)
    interior = tuple(
        slice(before, before + size)
        for (before, _), size in zip(padding, gravity.shape, strict=True)
    )
    operators = (10 * wavenumber, north * deflection_factor, east * deflection_factor)
    components = [fft.irfft2(spectrum * operator, values.shape)[interior] for operator in operators]
    return np.stack(components, axis=-1, dtype=np.float32)


def _remove_plane(values: Array, is_periodic: bool) -> Array:
    """Subtract the least-squares plane, without east slope if `is_periodic`; NaN becomes 0."""
    is_valid = ~np.isnan(values)
    north, east = np.indices(values.shape) / np.reshape(values.shape, (2, 1, 1))
    design = np.stack([np.ones(values.shape), north, east * (not is_periodic)], axis=-1)
    coefficients = np.linalg.lstsq(design[is_valid], values[is_valid])[0]
    return np.where(is_valid, values - design @ coefficients, 0)
