"""Simulated swaths, and a reference that is compiled from them as GEBCO is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage
from scipy.spatial import KDTree

from oceangrid.analysis.synthetic import SyntheticSeafloor
from oceangrid.grid import tid
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_cartesian

_SWATH_HALF_WIDTH_KM = 4.0
_METRES_PER_MGAL = 14.0  # a slab with a density contrast of 1700 kg/m³
_FILL_SIGMAS_KM = (2.0, 6.0, 18.0, 54.0)
_MULTIBEAM_NOISE_M = 1.5


@dataclass(frozen=True, eq=False)
class Compilation:
    """A compiled `reference` in m, and the `tid` grid that marks its measured cells."""

    reference: xr.DataArray
    tid: xr.DataArray


def compile_reference(seafloor: SyntheticSeafloor, spacing: float) -> Compilation:
    """Compile a grid from the seafloor's cruises, alternately multibeam and single-beam.

    Measured cells and land are true. Between them, gravity is scaled to depth and the remainder
    is interpolated.
    """
    truth = seafloor.build_grid("elevation", spacing)
    nodes = to_cartesian(truth.lon.values, truth.lat.values[:, None])
    cell_km = spacing * KM_PER_DEGREE
    cruises = seafloor.simulate_cruises()
    is_multibeam = pd.factorize(cruises.cruise)[0] % 2 == 0
    codes = np.full(truth.shape, tid.PREDICTED, np.int8)
    for code, points, half_width_km in (
        (tid.SINGLE_BEAM, cruises[~is_multibeam], 0.7 * cell_km),
        (tid.MULTIBEAM, cruises[is_multibeam], _SWATH_HALF_WIDTH_KM),
    ):
        distance_km = KDTree(to_cartesian(points.lon, points.lat)).query(nodes)[0]
        codes[distance_km < half_width_km] = code
    codes[truth.values >= 0] = 0
    is_known = codes != tid.PREDICTED
    gravity = seafloor.build_grid("altimetry", spacing).values
    reference = truth.copy(data=fill_gaps_from_gravity(truth.values, is_known, gravity, cell_km))
    return Compilation(reference, truth.copy(data=codes).drop_attrs(deep=False).rename("tid"))


def fill_gaps_from_gravity(
    elevation: Array, is_known: Array, gravity: Array, cell_km: float
) -> Array:
    """Keep `elevation` (m) where `is_known`, and predict the other cells from `gravity` (mGal)."""
    slab = _METRES_PER_MGAL * gravity
    total, weight = (
        sum(
            ndimage.gaussian_filter(values * is_known, sigma_km / cell_km) / sigma_km**4
            for sigma_km in _FILL_SIGMAS_KM
        )
        for values in (elevation - slab, 1.0)
    )
    predicted = np.minimum(slab + total / weight, -5)
    return np.where(is_known, elevation, predicted).astype(np.float32)


def simulate_swath(
    seafloor: SyntheticSeafloor,
    start: tuple[float, float],
    end: tuple[float, float],
    width_km: float,
    spacing_km: float,
) -> pd.DataFrame:
    """Simulate multibeam soundings along a straight line between two (lon, lat), ping by ping."""
    km_per_degree = KM_PER_DEGREE * np.array([np.cos(np.radians(seafloor.lat)), 1])
    course_km = np.subtract(end, start) * km_per_degree
    length_km = np.hypot(*course_km)
    along, across = np.meshgrid(
        np.arange(0, length_km, spacing_km),
        np.arange(-width_km / 2, width_km / 2, spacing_km),
        indexing="ij",
    )
    east, north = course_km / length_km
    lon = start[0] + (along * east - across * north).ravel() / km_per_degree[0]
    lat = start[1] + (along * north + across * east).ravel() / km_per_degree[1]
    noise = np.random.default_rng([seafloor.seed, 2]).normal(0, _MULTIBEAM_NOISE_M, len(lon))
    elevation = seafloor.sample_field("elevation", lon, lat) + noise
    return pd.DataFrame({"lon": lon, "lat": lat, "elevation": elevation})
