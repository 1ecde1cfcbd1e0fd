"""Detection of a track's sign convention, coordinate order and depth unit."""

import numpy as np
import pandas as pd

from oceangrid.errors import InputError, format_truncated_list
from oceangrid.grid.lazy import LazyGrid
from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.schema import QualityFlag

METRES_PER_FATHOM = 1.8288
METRES_PER_FOOT = 0.3048
# The ratio of the recorded depth to the true depth.
DEPTH_RATIOS = {
    QualityFlag.FATHOMS_FOR_METRES: 1 / METRES_PER_FATHOM,
    QualityFlag.FEET_FOR_METRES: 1 / METRES_PER_FOOT,
    QualityFlag.DOUBLED_DEPTH: 2.0,
    QualityFlag.HALVED_DEPTH: 0.5,
}
_MAX_PROBE_COUNT = 200  # points per cruise
_MIN_PROBE_COUNT = 20


def is_positive_down(values: Array, reference: Array) -> bool:
    """Whether the `values` of one track are depths, given the `reference` elevations (or NaN).

    The sign at sea decides. Where the reference has only land, as a coarse one may in a harbour,
    positive values are depths unless they reproduce the reference's heights.
    """
    is_land = reference >= 0
    if not is_land.all():
        return bool(np.sign(values[~is_land]).sum() > 0)
    misfit = values - reference
    is_topography = misfit.std() < values.std() / 2 and abs(misfit.mean()) < reference.mean() / 3
    return bool(np.mean(values > 0) > 0.8 and not is_topography)


def identify_depth_ratio(ratio: float, tolerance: float = 0.05) -> QualityFlag | None:
    """Return the key of `DEPTH_RATIOS` closest to `ratio`, if within the relative `tolerance`."""
    deviations = {flag: abs(ratio / expected - 1) for flag, expected in DEPTH_RATIOS.items()}
    closest = min(deviations, key=deviations.__getitem__)
    return closest if deviations[closest] < tolerance else None


def validate_coordinate_order(points: pd.DataFrame, is_tested: Array, reference: LazyGrid) -> None:
    """Refuse a cruise whose misfit to `reference` is 4 times smaller with lon and lat swapped."""
    rows = np.flatnonzero(is_tested)
    groups = group_by_key(pd.factorize(points.cruise)[0][rows])
    if not groups:
        return
    strided = [group[:: len(group) // _MAX_PROBE_COUNT + 1] for group in groups]
    probe = points.iloc[rows[np.concatenate(strided)]]
    swapped_reference = reference.sample(probe.lat.to_numpy(), wrap_longitude(probe.lon))
    table = probe[["value"]].assign(
        given=probe.value - probe.reference, swapped=probe.value - swapped_reference
    )
    by_cruise = table.dropna().groupby(probe.cruise)
    spreads = by_cruise.quantile(0.8) - by_cruise.quantile(0.2)
    # A flat reference at the swapped positions gives a small spread too, but explains no variance.
    is_swapped = (spreads.swapped < spreads.given / 4) & (spreads.swapped < spreads.value / 2)
    is_swapped &= by_cruise.size() >= _MIN_PROBE_COUNT
    is_swapped &= by_cruise.size() > probe.cruise.value_counts().reindex(is_swapped.index) / 2
    if is_swapped.any():
        names = format_truncated_list(is_swapped.index[is_swapped])
        raise InputError(
            f"Longitude and latitude seem to be swapped in {names}: with the two exchanged, the "
            "misfit to the reference is over 4 times smaller. Set `columns`, or list the cruise "
            "under `force` if its coordinates are correct."
        )
