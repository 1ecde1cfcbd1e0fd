"""Classification of points by their distance to the coast."""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from oceangrid.grid.ocean_mask import OceanMask
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.grouping import group_by_block
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE, compute_longitude_scale, to_cartesian

_STEP = 1 / 60  # degrees
_SPEC = GridSpec(Axis(_STEP / 2, _STEP, 1), Axis(_STEP / 2, _STEP, 1))
_BLOCK_SIZE = 1024  # cells


def is_near_coast(ocean_mask: OceanMask, lon: Array, lat: Array, distance_km: float) -> Array:
    """Return whether each point is on land or within `distance_km` of it, on a 1′ land mask."""
    rows = np.floor(lat / _STEP).astype(int)
    columns = np.floor(lon / _STEP).astype(int)
    is_near = np.zeros(len(lon), bool)
    # The shoreline is half a cell from the centre of a land cell.
    radius_km = distance_km + _STEP * KM_PER_DEGREE / 2
    row_halo = math.ceil(radius_km / KM_PER_DEGREE / _STEP) + 1
    for group in group_by_block(rows, columns, _BLOCK_SIZE):
        column_halo = math.ceil(row_halo * compute_longitude_scale(lat[group]).max()) + 1
        window = Window.from_indices(rows[group], columns[group]).pad(row_halo, column_halo)
        is_land = ~ocean_mask.read(_SPEC, window)
        shore_rows, shore_columns = np.nonzero(is_land & ndimage.maximum_filter(~is_land, 3))
        cell_lon, cell_lat = _SPEC.get_coordinates(window)
        tree = KDTree(to_cartesian(cell_lon[shore_columns], cell_lat[shore_rows]))
        positions = to_cartesian(lon[group], lat[group])
        shore_km = tree.query(positions, distance_upper_bound=radius_km)[0]
        is_on_land = is_land[rows[group] - window.row_start, columns[group] - window.column_start]
        is_near[group] = (shore_km < radius_km) | is_on_land
    return is_near
