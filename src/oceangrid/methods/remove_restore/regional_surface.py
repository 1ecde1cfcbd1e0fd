"""A smooth surface through scattered points, across gaps of any width."""

import math

import numpy as np
import pandas as pd

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.working_grid import get_working_spacing
from oceangrid.numerics.jit import Array
from oceangrid.numerics.kriging import CovarianceModel, KrigingObservations
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_cartesian, to_geographic

MARGIN_DEGREES = 1.5  # beyond the region
_MIN_SPACING = 1 / 15  # degrees
_MAX_NODE_COUNT = 1_000_000
_LEVEL_RATIO = 3  # between the spacings of consecutive levels
_MAX_COARSEST_SIDE = 48  # cells
_NEIGHBOUR_COUNT = 48


def build_base_spec(output: GridSpec) -> GridSpec:
    """Build a grid with the working spacing that covers `output` and the margin."""
    return output.build_padded_spec(get_working_spacing(output.lat.step), MARGIN_DEGREES)


def _choose_covariance(cell_km: float, is_coarsest: bool, is_finest: bool) -> CovarianceModel:
    """The finest level is smooth, because detail that it carried into a gap would be wrong."""
    return CovarianceModel(
        matern_scale_km=cell_km * (4 if is_finest else 3),
        exponential_scale_km=cell_km * 20,
        matern_weight=0.5,
        nugget=0.3 if is_finest else 0.03,
        search_radius_km=cell_km * (100 if is_coarsest else 24),
    )


def fit_regional_surface(lon: Array, lat: Array, values: Array, output: GridSpec) -> LazyGrid:
    """Krige block means from coarse to fine, each level fitting the residuals of the last.

    The surface is linear in `values`, and reproduces a constant exactly.
    """
    node_ratio = math.sqrt(output.window.size / _MAX_NODE_COUNT)
    spacing = max(_MIN_SPACING, output.lat.step * max(2, node_ratio))
    levels = [output.build_padded_spec(spacing, MARGIN_DEGREES)]
    while max(levels[0].shape) > _MAX_COARSEST_SIDE:
        levels.insert(
            0, output.build_padded_spec(levels[0].lat.step * _LEVEL_RATIO, MARGIN_DEGREES)
        )
    xyz = to_cartesian(lon, lat)
    surface = LazyGrid(levels[0], np.full(levels[0].shape, np.mean(values), np.float32))
    for spec in levels:
        residual = values - surface.sample(lon, lat, filled=True)
        table = pd.DataFrame(np.c_[xyz, residual])
        means = table.groupby(list(spec.find_cells(lon, lat))).mean().to_numpy()
        observations = KrigingObservations(
            xyz=to_cartesian(*to_geographic(means[:, :3])),
            values=means[:, 3].copy(),
            track=np.zeros(len(means), np.uint32),
            noise=np.ones(len(means)),
            height=np.zeros(len(means)),
        )
        cell_km = spec.lat.step * KM_PER_DEGREE
        covariance = _choose_covariance(cell_km, spec is levels[0], spec is levels[-1])
        nodes = to_cartesian(spec.lon.values, spec.lat.values[:, None]).reshape(-1, 3)
        detail = observations.predict(nodes, np.zeros(len(nodes)), covariance, _NEIGHBOUR_COUNT)
        detail = detail.reshape(spec.shape).astype(np.float32)
        surface = LazyGrid(spec, surface.resample(spec, spec.window) + detail)
    return surface
