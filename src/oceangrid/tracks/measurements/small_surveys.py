"""Sources of so small an extent that they are evidence for their own surroundings alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.ramps import compute_taper
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_cartesian, to_geographic
from oceangrid.tracks.measurements.records import SourceRecords
from oceangrid.tracks.points import PointColumns

MAX_RADIUS_KM = 5.0
_REACH_RATIO = 3.0  # of the radius
_MARGIN_CELLS = (1.5, 5.0)  # added to the radius, and to the reach


def get_max_reach_km(spec: GridSpec) -> float:
    """Return the distance from its centre beyond which no small survey changes a cell."""
    return _REACH_RATIO * MAX_RADIUS_KM + _MARGIN_CELLS[1] * spec.lat.step * KM_PER_DEGREE


@dataclass(frozen=True, eq=False)
class SmallSurveys(PointColumns):
    """The centre, the `radius_km` and the `source_id` of each source within `MAX_RADIUS_KM`."""

    radius_km: Array
    source_id: Array

    @classmethod
    def find(cls, records: SourceRecords) -> Self:
        """Find the small surveys among `records`, which may be a sample."""
        codes, source_ids = pd.factorize(records.source_id)
        positions = to_cartesian(records.lon, records.lat)
        sums = np.transpose([np.bincount(codes, axis) for axis in positions.T])
        lon, lat = to_geographic(sums)
        radii_km = np.zeros(len(source_ids))
        np.maximum.at(
            radii_km, codes, np.linalg.norm(positions - to_cartesian(lon, lat)[codes], axis=1)
        )
        return cls(lon, lat, radii_km, source_ids)[radii_km < MAX_RADIUS_KM].sort_by_latitude()

    def contains(self, lon: Array, lat: Array, source_ids: Array, spec: GridSpec) -> Array:
        """Return which measurements belong to a small survey, and lie within its circle."""
        indices = pd.Index(self.source_id).get_indexer(source_ids)
        is_member = indices >= 0
        surveys = self[indices[is_member]]
        offsets = to_cartesian(lon[is_member], lat[is_member]) - to_cartesian(
            surveys.lon, surveys.lat
        )
        tolerance_km = 0.75 * spec.lat.step * KM_PER_DEGREE
        is_member[is_member] = np.linalg.norm(offsets, axis=1) <= surveys.radius_km + tolerance_km
        return is_member

    def compute_weights(self, spec: GridSpec, window: Window) -> Array | None:
        """Return 1 in the surveys, falling to 0 at their reach; None if none reaches `window`."""
        surveys = self.select_within_km(spec, window, get_max_reach_km(spec))
        weights = np.zeros(window.shape if len(surveys) else 0, np.float32)
        start_km, stop_km = np.multiply(_MARGIN_CELLS, spec.lat.step * KM_PER_DEGREE)
        lon, lat = spec.get_coordinates(window)
        for centre_lon, centre_lat, radius_km, _ in zip(*surveys.columns, strict=True):
            reach_km = _REACH_RATIO * radius_km + stop_km
            centre = to_cartesian(centre_lon, centre_lat)
            rows = np.flatnonzero(abs(lat - centre_lat) * KM_PER_DEGREE < reach_km)
            on_parallel = to_cartesian(lon, centre_lat)
            columns = np.flatnonzero(np.linalg.norm(on_parallel - centre, axis=1) < 2 * reach_km)
            distances_km = np.linalg.norm(
                to_cartesian(lon[columns], lat[rows, None]) - centre, axis=2
            )
            cells = np.ix_(rows, columns)
            taper = compute_taper(distances_km, radius_km + start_km, reach_km)
            weights[cells] = np.maximum(weights[cells], taper)
        return weights if weights.any() else None
