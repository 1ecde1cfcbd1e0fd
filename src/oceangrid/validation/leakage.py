"""Whether the reference already contains the ship data, as GEBCO contains most public soundings."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.tid import is_measured_at
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import to_cartesian
from oceangrid.tasks import BATHYMETRY, Task

# Residual detail ratios. An independent reference leaves nearly all of the finest detail.
_MAX_LEAKED_RATIO = 0.7
_MIN_INDEPENDENT_RATIO = 0.9
_MIN_ASSIMILATED_FRACTION = 0.8  # of a track in measured cells; a new one only crosses them
_NEIGHBOUR_COUNT = 6
_MAX_NEIGHBOUR_KM = 8.0
_MIN_PROBE_COUNT = 30
_MAX_PROBE_COUNT = 20_000


def detect_leakage(
    medians: pd.DataFrame,
    task: Task,
    grids: Mapping[str, LazyGrid],
    max_ratio: float = _MAX_LEAKED_RATIO,
) -> str | None:
    """Describe the evidence that the reference contains these block medians; None if there is none.

    Without a TID grid, the evidence is a `compute_residual_detail_ratio` below `max_ratio`.
    """
    if task != BATHYMETRY or "reference" not in grids or medians.empty:
        return None
    if fraction := find_measured_points(medians, grids).mean():
        return f"its TID grid marks {fraction:.0%} of the soundings' cells as measured"
    if (ratio := compute_residual_detail_ratio(medians)) < max_ratio:
        return f"it has {1 - ratio:.0%} of the ships' finest detail, which gravity cannot give"
    return None


def list_new_tracks(medians: pd.DataFrame, grids: Mapping[str, LazyGrid]) -> list[str]:
    """List the tracks that a compiled reference plainly lacks: by TID, or else by their detail."""
    if (is_measured := find_measured_points(medians, grids)).any():
        fractions = pd.Series(is_measured).groupby(medians.track.to_numpy()).mean()
        return list(fractions.index[fractions < _MIN_ASSIMILATED_FRACTION])
    return [
        str(name)
        for name, track in medians.groupby("track")
        if compute_residual_detail_ratio(track) > _MIN_INDEPENDENT_RATIO
    ]


def find_measured_points(points: pd.DataFrame, grids: Mapping[str, LazyGrid]) -> Array:
    """Mark the points in cells that the reference's TID grid, if any, marks as measured."""
    if "tid" not in grids:
        return np.zeros(len(points), bool)
    return is_measured_at(grids["tid"], points.lon, points.lat)


def compute_residual_detail_ratio(medians: pd.DataFrame) -> float:
    """Divide the finest detail of the residuals by that of the values; NaN with too few points.

    Detail is the misfit of a plane through a point's neighbours on its own track.
    """
    xyz = to_cartesian(medians.lon, medians.lat)
    # A fourth coordinate keeps the tracks apart.
    positions = np.c_[xyz, 1e3 * pd.factorize(medians.track)[0]]
    probes = np.arange(0, len(xyz), len(xyz) // _MAX_PROBE_COUNT + 1)
    tree = KDTree(positions, balanced_tree=False)
    distance_km, neighbours = tree.query(positions[probes], range(2, _NEIGHBOUR_COUNT + 2))
    if (is_dense := distance_km[:, -1] < _MAX_NEIGHBOUR_KM).sum() < _MIN_PROBE_COUNT:
        return np.nan
    probes = probes[is_dense]
    neighbours = neighbours[is_dense]
    offsets = xyz[neighbours] - xyz[probes, None]
    design = np.concatenate([np.ones((*neighbours.shape, 1)), offsets], axis=-1)
    weighted = design.mT / (distance_km[is_dense, None] ** 2 + 0.5)
    weights = np.linalg.solve(weighted @ design + np.diag([0, 0.01, 0.01, 0.01]), weighted)[:, 0]
    value_detail, residual_detail = (
        abs(column[probes] - (weights * column[neighbours]).sum(1))
        for column in (medians.value.to_numpy(), medians.residual.to_numpy())
    )
    is_rough = value_detail > np.median(value_detail)  # on flat seafloor the detail is only noise
    if not is_rough.any():
        return 1.0
    return float(np.median(residual_detail[is_rough] / value_detail[is_rough]))
