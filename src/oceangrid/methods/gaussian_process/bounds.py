"""Physical bounds on a change to a reference: it scales with the depth, and land blocks it."""

import math

import numpy as np

from oceangrid.numerics.block_pyramid import COLUMN, COUNT, ROW, SOURCE
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.numerics.pyramid_search import SearchTargets
from oceangrid.numerics.ramps import compute_taper
from oceangrid.tracks.measurements.records import REFERENCE_SOURCE_ID

# Water counts as shallow below a multiple of the change, and on a shelf beside deeper soundings.
_RISE_RATIO = 2.0
_FALL_RATIO = 0.5  # the surface does not limit how much deeper the seafloor can be
_SHELF_DEPTH_M = 100.0
_SHELF_FRACTION = 0.1  # of the soundings' depth
_DETOURS = (0.25, 0.9)  # extra path over the direct one, between which an influence ends
_DETOUR_TOLERANCE_ROWS = 3.0


@jit_kernel
def scale_to_depth(changes: Array, depths: Array, source_depths: Array) -> None:
    """Scale down, in place, the changes that were inferred in deeper water.

    Parameters
    ----------
    changes : (row_count, column_count) float32 array
        Changes to the reference, in m. They vanish at the shore, and stay as they are where they
        are small against both depths.
    depths, source_depths : (row_count, column_count) float32 array
        The reference's water depth in each cell, and at the soundings that inform it, in m.
    """
    for row in range(changes.shape[0]):
        for column in range(changes.shape[1]):
            source_depth = source_depths[row, column]
            shelf_depth = min(
                np.float32(_SHELF_FRACTION) * source_depth, np.float32(_SHELF_DEPTH_M)
            )
            change = changes[row, column]
            shallow = (
                np.float32(_RISE_RATIO if change > 0 else _FALL_RATIO) * change
            ) ** 2 + shelf_depth**2
            own = max(depths[row, column], np.float32(0)) ** 2
            source = source_depth**2
            ratio = own * (source + shallow) / (source * (own + shallow))
            changes[row, column] *= ratio if own < source else np.float32(1)


@jit_kernel
def _propagate_distances(distances: Array, is_water: Array, aspects: Array) -> None:
    """Lower `distances`, in rows, to the shortest path over the `is_water` cells."""
    height, width = distances.shape
    is_changed = True
    while is_changed:
        is_changed = False
        for step in (1, -1):
            for i in range(1, height - 1):
                row = i if step > 0 else height - 1 - i
                aspect = aspects[row]
                diagonal = np.float32(math.sqrt(1 + aspect * aspect))
                previous = row - step
                for j in range(1, width - 1):
                    column = j if step > 0 else width - 1 - j
                    if not is_water[row, column]:
                        continue
                    best = distances[row, column - step] + aspect
                    best = min(best, distances[previous, column] + np.float32(1))
                    for side in (column - 1, column + 1):
                        if is_water[previous, column] or is_water[row, side]:
                            best = min(best, distances[previous, side] + diagonal)
                    if best < distances[row, column]:
                        distances[row, column] = best
                        is_changed = True


def compute_exposure(is_source: Array, is_water: Array, aspects: Array, radius: float) -> Array:
    """Return how directly each cell is connected by water to its nearest source, in [0, 1].

    Parameters
    ----------
    is_source, is_water : (row_count, column_count) bool array
        The measured cells, and the water, which includes them.
    aspects : (row_count,) float32 array
        The width of a column in each row, in rows.
    radius : float
        The longest path, in rows. Results within it of an edge depend on the array's extent.

    Returns
    -------
    exposure : (row_count, column_count) float32 array
        1 where the path over water is about as short as the direct one, and on land.
    """
    direct, over_water = (np.where(is_source, 0, radius).astype(np.float32) for _ in range(2))
    _propagate_distances(direct, np.ones_like(is_water), aspects)
    _propagate_distances(over_water, is_water, aspects)
    detours = is_water * (over_water - direct) / (direct + np.float32(_DETOUR_TOLERANCE_ROWS))
    return compute_taper(detours, *_DETOURS)


@jit_kernel
def hide_neighbours(
    points: Array, targets: SearchTargets, is_water: Array, aspects: Array, hole_radius: float
) -> None:
    """Set COUNT to 0 for each of the job's own soundings that land separates from its target.

    Parameters
    ----------
    points : (column_count, neighbour_count + 1, target_count) float32 array
        The result of `gather_neighbours`.
    targets : SearchTargets
        Cells of `is_water`.
    is_water : (row_count, column_count) bool array
        The water, on the pyramid's finest level.
    aspects : (row_count,) float32 array
        The width of a column in each row, in rows.
    hole_radius : float
        A target on land keeps the soundings within this many rows: it may be a hole in a survey.
    """
    for target in range(len(targets.rows)):
        row = targets.rows[target]
        column = targets.columns[target]
        for neighbour in range(points.shape[1] - 1):
            north = points[ROW, neighbour, target]
            east = points[COLUMN, neighbour, target] / aspects[row]
            is_own = points[SOURCE, neighbour, target] != REFERENCE_SOURCE_ID
            is_present = points[COUNT, neighbour, target] > 0
            step_count = int(abs(north) + abs(east)) if is_own and is_present else 0
            if not is_water[row, column] and math.hypot(north, east * aspects[row]) < hole_radius:
                continue
            for step in range(step_count):
                fraction = step / step_count
                step_row = min(max(row + round(fraction * north), 0), is_water.shape[0] - 1)
                step_column = min(max(column + round(fraction * east), 0), is_water.shape[1] - 1)
                if not is_water[step_row, step_column]:
                    points[COUNT, neighbour, target] = 0
                    break
