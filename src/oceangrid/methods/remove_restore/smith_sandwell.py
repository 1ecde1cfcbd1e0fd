"""The surface of Smith and Sandwell (1994): soundings for long wavelengths, gravity for a band.

The filters are sums of Gaussian blurs, which keep their scale in km at any latitude and do not
depend on tiles.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy
from scipy import ndimage
from scipy.spatial import KDTree

from oceangrid.grid.filters import (
    apply_gaussian_blur_km,
    compute_blur_response,
    pad_window_for_blur,
)
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.remove_restore.regional_surface import (
    MARGIN_DEGREES,
    build_base_spec,
    fit_regional_surface,
)
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_cartesian
from oceangrid.tracks.points import PointValues

LOW_PASS_KM = 30.0  # σ of the filter whose amplitude is a half at a wavelength of 160 km
WIENER_KM4 = 9500.0
WINDOW_KM = 135.0
BLURS_KM = (1.5, 2.2, 3.0, 4.0, 5.3, 7.0, 10.0, 16.0, LOW_PASS_KM)
DEPTHS_KM = np.arange(12)
_SCALE_SPACING = 0.5  # degrees between the windows in which the scale is estimated
_POINTS_PER_INDEPENDENT_SAMPLE = 8


def compute_band_pass_response(frequency: Array, depth_km: float, continue_downward: bool) -> Array:
    """Compute the filter's gain at frequencies in cycles/km."""
    amplification = np.exp(2 * np.pi * frequency * depth_km)
    high_pass = 1 - np.exp(-2 * (np.pi * frequency * LOW_PASS_KM) ** 2)
    wiener = 1 / (1 + WIENER_KM4 * frequency**4 * amplification**2)
    return high_pass * wiener * amplification**continue_downward


@cache
def fit_blur_weights(continue_downward: bool, cell_km: float) -> Array:
    """Fit (depth, blur) weights whose sum of blurs is nearest the filter and passes no constant."""
    frequency = np.linspace(0, min(0.25, 0.5 / cell_km), 400)
    blurs = np.transpose(
        [compute_blur_response(sigma_km / cell_km, frequency * cell_km) for sigma_km in BLURS_KM]
    )
    targets = np.transpose(
        [
            compute_band_pass_response(frequency, depth, continue_downward)
            for depth in DEPTHS_KM.tolist()
        ]
    )
    weights = np.linalg.lstsq(blurs[:, :-1] - blurs[:, -1:], targets, 1e-3)[0].T
    return np.c_[weights, -weights.sum(1)]


@dataclass(frozen=True, eq=False)
class BandPassFilter:
    """The filter on the grid `spec`, for the regional `elevation` at each cell."""

    spec: GridSpec
    elevation: LazyGrid
    continue_downward: bool

    def apply(self, source: LazyGrid) -> LazyGrid:
        """Filter `source` lazily."""
        return LazyGrid(self.spec, ComputedValues(partial(self._read, source)))

    def _read(self, source: LazyGrid, window: Window) -> Array:
        values = source.resample(self.spec, pad_window_for_blur(LOW_PASS_KM, self.spec, window))
        depth_km = self.elevation.resample(self.spec, window) / -1000
        weights = fit_blur_weights(self.continue_downward, self.spec.lat.step * KM_PER_DEGREE)
        total = np.zeros(window.shape)
        for sigma_km, weight_by_depth in zip(BLURS_KM, weights.T, strict=True):
            blurred = apply_gaussian_blur_km(values, sigma_km, self.spec, window)
            total += np.interp(depth_km, DEPTHS_KM, weight_by_depth) * blurred
        return np.nan_to_num(total).astype(np.float32)


def build_smith_sandwell_surface(
    gravity: LazyGrid, points: PointValues, output: GridSpec
) -> LazyGrid:
    """Add band-passed, downward-continued gravity at a local scale to low-passed soundings."""
    gridded = fit_regional_surface(points.lon, points.lat, points.value, output)
    coarse = gridded.spec
    padded = gridded.read(pad_window_for_blur(LOW_PASS_KM, coarse, coarse.window))
    regional = LazyGrid(coarse, apply_gaussian_blur_km(padded, LOW_PASS_KM, coarse, coarse.window))
    spec = build_base_spec(output)
    gravity_band = BandPassFilter(spec, regional, continue_downward=True).apply(gravity)
    relief_band = BandPassFilter(spec, regional, continue_downward=False).apply(gridded)
    scale = _estimate_local_scale(
        points,
        relief_band.sample(points.lon, points.lat, filled=True),
        gravity_band.sample(points.lon, points.lat, filled=True),
        output.build_padded_spec(_SCALE_SPACING, MARGIN_DEGREES),
    )
    return LazyGrid(spec, ComputedValues(partial(_read_surface, regional, scale, gravity_band)))


def _read_surface(regional: LazyGrid, scale: LazyGrid, gravity: LazyGrid, window: Window) -> Array:
    relief = scale.resample(gravity.spec, window) * gravity.read(window)
    return regional.resample(gravity.spec, window) + relief


def _estimate_local_scale(
    points: PointValues, relief: Array, gravity: Array, spec: GridSpec
) -> LazyGrid:
    """Estimate metres per mGal in a window around each node of `spec`."""
    nodes = to_cartesian(spec.lon.values, spec.lat.values[:, None]).reshape(-1, 3)
    tree = KDTree(to_cartesian(points.lon, points.lat))
    scale = np.full(len(nodes), _estimate_scale(relief, gravity))
    counts = tree.query_ball_point(nodes, WINDOW_KM, return_length=True)
    for node in np.flatnonzero(counts >= 3 * _POINTS_PER_INDEPENDENT_SAMPLE):
        indices = tree.query_ball_point(nodes[node], WINDOW_KM)
        scale[node] = _estimate_scale(relief[indices], gravity[indices])
    mode = ("nearest", "wrap" if spec.is_periodic else "nearest")
    return LazyGrid(spec, ndimage.gaussian_filter(scale.reshape(spec.shape), 1, mode=mode))


def _estimate_scale(relief: Array, gravity: Array) -> float:
    """Return the ratio of median amplitudes, shrunk to 0 where the rank correlation is weak."""
    if not (np.ptp(relief) and np.median(abs(gravity))):
        return 0.0
    correlation = scipy.stats.spearmanr(relief, gravity).statistic
    z_score = correlation * np.sqrt(len(relief) / _POINTS_PER_INDEPENDENT_SAMPLE)
    weight = np.interp(np.nan_to_num(z_score), (1, 3), (0, 1))
    return float(weight * np.median(abs(relief)) / np.median(abs(gravity)))
