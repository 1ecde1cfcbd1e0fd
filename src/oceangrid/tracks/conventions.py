"""Detection of a track's sign and datum, coordinate order and depth unit."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product, starmap

import numpy as np
import pandas as pd

from oceangrid.errors import InputError, format_truncated_list
from oceangrid.grid.lazy import LazyGrid
from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.progress import log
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


@dataclass(frozen=True)
class VerticalConvention:
    """The `sign` that makes values positive up, and whether their zero is a lake's surface."""

    sign: float = 1.0
    is_from_lake_surface: bool = False

    def to_elevation(self, values: Array, level: Array) -> Array:
        """Convert `values` to elevations, given the water `level` at each, all in m."""
        return self.sign * values + self.is_from_lake_surface * level


def detect_convention(
    values: Array,
    reference: Array,
    level: Array,
    detect_depths: Callable[[Array, Array], bool] = is_positive_down,
) -> VerticalConvention:
    """Detect the convention of one track or survey.

    At sea the sign decides, through ``detect_depths(values, reference)``. A lake's bed may have
    either sign, so there the convention is the one that best matches the `reference`.
    """
    is_compared = ~np.isnan(reference)
    if not level[is_compared].any():
        return VerticalConvention(-1.0 if detect_depths(values, reference) else 1.0)
    values, reference, level = (array[is_compared] for array in (values, reference, level))
    surface = np.maximum(level, reference)

    def compute_misfit(convention: VerticalConvention) -> float:
        elevation = convention.to_elevation(values, level)
        misfit = abs(elevation - reference) + np.maximum(elevation - surface, 0)
        # The level is an estimate, so it becomes the datum only if it halves the misfit.
        return float(np.mean(misfit * (1 + convention.is_from_lake_surface * (level != 0))))

    signs = [1.0, -1.0] if np.median(values) > 0 else [1.0]
    return min(starmap(VerticalConvention, product(signs, [False, True])), key=compute_misfit)


def report_conventions(conventions: Collection[tuple[str, VerticalConvention]]) -> None:
    """Warn of the cruises or surveys, by name, whose values are converted."""
    if names := dict.fromkeys(name for name, convention in conventions if convention.sign < 0):
        log.warning("Depths are positive down in %s: negated.", format_truncated_list(names))
    if names := dict.fromkeys(name for name, found in conventions if found.is_from_lake_surface):
        log.warning(
            "Depths in %s are measured from a lake's surface, whose elevation is estimated from "
            "the reference. Supply elevations for an exact datum.",
            format_truncated_list(names),
        )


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
