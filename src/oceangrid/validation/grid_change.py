"""How far a result differs from its reference, summed tile by tile."""

from collections.abc import Mapping

from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.storage.records import GridChange
from oceangrid.tasks import Task
from oceangrid.tracks.measurements.records import REFERENCE_SOURCE_ID
from oceangrid.validation.metrics import get_resolution


@jit_kernel
def _sum_changes(
    values: Array, reference: Array, half_width: Array, source_ids: Array, resolution: float
) -> tuple[int, int, int, int, float, float]:
    """Count the sea cells, and sum their differences from the reference.

    Parameters
    ----------
    values, reference : (cell_count,) float32 array
        The result and the reference, in m or mGal.
    half_width : (cell_count,) float32 array
        The error bar, which is NaN except in sea cells.
    source_ids : (cell_count,) uint32 array
        The source of each measured cell, and 0 elsewhere.
    resolution : float
        The largest difference that counts as no change, in the unit of `values`.

    Returns
    -------
    tuple
        The fields of `GridChange`, in order.
    """
    sea_count = 0
    ship_count = 0
    reference_count = 0
    changed_count = 0
    square_sum = 0.0
    largest = 0.0
    for cell in range(len(values)):
        if half_width[cell] != half_width[cell]:
            continue
        sea_count += 1
        ship_count += source_ids[cell] > REFERENCE_SOURCE_ID
        reference_count += source_ids[cell] == REFERENCE_SOURCE_ID
        difference = float(abs(values[cell] - reference[cell]))
        if difference > resolution:
            changed_count += 1
            square_sum += difference * difference
            largest = max(largest, difference)
    return sea_count, ship_count, reference_count, changed_count, square_sum, largest


def measure_tile_change(task: Task, layers: Mapping[str, Array]) -> GridChange:
    """Summarise the `layers` of one tile."""
    values, reference, half_width, source_ids = (
        layers[name].ravel() for name in (task.quantity, "reference", "uncertainty", "source_id")
    )
    sums = _sum_changes(values, reference, half_width, source_ids, get_resolution(task.units))
    return GridChange(**dict(zip(GridChange.model_fields, sums, strict=True)))
