"""Checks of each grid's values, and of masks and TID grids against the elevation."""

import numpy as np
import pandas as pd

from oceangrid.errors import InputError, format_truncated_list
from oceangrid.ingestion.consistency.sample import InputSample
from oceangrid.tasks import BATHYMETRY, CODE_ROLES, GRAVITY

MAX_HARBOUR_KM = 50.0  # a smaller survey may lie entirely where a coarse grid has land
_MAX_HARBOUR_DEPTH_METRES = 200.0
_DEEP_SEA_METRES = -1000.0
_ICE_SHEET_LATITUDE = 60.0  # beyond it, land may lie far below sea level
_TID_DECADES = (1, 4, 7)  # GEBCO's direct, indirect and unknown sources; 0 is land
_MIN_NODE_COUNT = 10


def validate_value_ranges(sample: InputSample) -> None:
    """Refuse a grid that is empty, or whose values are impossible for its quantity."""
    value_roles = [role for role in sample.grids if role not in CODE_ROLES]
    quantities = {role: sample.task.get_role_quantity(role) for role in value_roles}
    for role, quantity in quantities.items():
        values = sample.nodes[role].dropna()
        if values.nunique() < _MIN_NODE_COUNT:
            continue
        if quantity == GRAVITY.quantity:
            _validate_gravity_range(sample, role, values)
        elif role == sample.task.elevation_role:
            _validate_elevation_range(sample, role, values)
    for role, quantity in quantities.items():
        if sample.points[role].isna().mean() > 0.9:
            raise InputError(
                f"The {sample.describe_grid(role)} is empty under the ship tracks, or holds values "
                f"that no {quantity} in {sample.grids[role].units} can have."
                + _suggest_swap(sample, role)
            )


def _suggest_swap(sample: InputSample, role: str) -> str:
    """Suggest that gravity in `role` and the elevation are swapped, if the latter is small."""
    elevation_role = sample.task.elevation_role
    if (
        sample.task.get_role_quantity(role) != GRAVITY.quantity
        or elevation_role not in sample.grids
    ):
        return ""
    if not sample.nodes[elevation_role].abs().median() < 200:
        return ""
    return f" It and the {sample.describe_grid(elevation_role)} seem to be swapped."


def _validate_gravity_range(sample: InputSample, role: str, values: pd.Series) -> None:
    fraction = 1 - values.between(*GRAVITY.limits).mean()
    if fraction > 0.25:
        low, high = GRAVITY.limits
        cause = " It may hold elevations, absolute gravity, or another unit: set its `units`."
        raise InputError(
            f"The {sample.describe_grid(role)} has a median of {values.median():,.0f} mGal, and "
            f"{fraction:.0%} of its values lie outside {low:g} to {high:g} mGal, the range of "
            f"free-air anomalies.{_suggest_swap(sample, role) or cause}"
        )


def _validate_elevation_range(sample: InputSample, role: str, values: pd.Series) -> None:
    too_deep = values[values < BATHYMETRY.limits[0]]
    # A few equal values are an undeclared fill value.
    if too_deep.nunique() >= _MIN_NODE_COUNT and len(too_deep) > 0.05 * len(values):
        raise InputError(
            f"The {sample.describe_grid(role)} reaches {values.min():,.0f} m, and "
            f"{len(too_deep) / len(values):.0%} of it is deeper than any ocean. It may be in feet: "
            'set its `units = "ft"`.'
        )


def validate_code_grids(sample: InputSample) -> None:
    """Refuse a mask or TID grid with unknown codes, or one that contradicts the other inputs."""
    if "tid" in sample.grids:
        _validate_tid_codes(sample)
    for role in CODE_ROLES:
        if role in sample.grids:
            _validate_sea_under_points(sample, role)
            if sample.task.elevation_role in sample.grids:
                _validate_against_elevation(sample, role)


def _validate_tid_codes(sample: InputSample) -> None:
    codes = sample.nodes.tid.dropna()
    is_valid = (codes == 0) | ((codes // 10).isin(_TID_DECADES) & (codes % 1 == 0))
    cause = (
        "It may hold source identifiers, such as the SID grid of GEBCO_2019. Supply a TID grid "
        "(GEBCO_2020 or later), or remove `tid`."
    )
    if 1 - is_valid.mean() > 0.02:
        examples = format_truncated_list(f"{code:g}" for code in codes[~is_valid].unique())
        raise InputError(
            f"The {sample.describe_grid('tid')} has values that are no TID codes in "
            f"{1 - is_valid.mean():.0%} of its cells: {examples}. {cause}"
        )
    if sample.task.elevation_role not in sample.grids:
        return
    is_deep = sample.nodes[sample.task.elevation_role] < _DEEP_SEA_METRES
    deep_codes = sample.nodes.tid[is_deep & (sample.nodes.lat.abs() < _ICE_SHEET_LATITUDE)].dropna()
    if len(deep_codes) >= _MIN_NODE_COUNT and (land_fraction := (deep_codes == 0).mean()) > 0.2:
        raise InputError(
            f"The {sample.describe_grid('tid')} has code 0, land, in {land_fraction:.0%} of the "
            f"cells that are deeper than {-_DEEP_SEA_METRES:,.0f} m. {cause}"
        )


def _describe_reversed_mask(finding: str) -> str:
    return (
        f"{finding} A mask is 0 or NaN on land and anything else at sea; this one may be the "
        "reverse."
    )


def _validate_sea_under_points(sample: InputSample, role: str) -> None:
    """Refuse codes that put the ships on land, unless the points may be a harbour survey."""
    points = sample.points[~sample.points.is_forced]
    is_offshore = points.cruise.map(sample.cruise_extents_km) > MAX_HARBOUR_KM
    if sample.task.elevation_role in points and sample.task == BATHYMETRY:
        shallower = np.maximum(points.value, points[sample.task.elevation_role])
        is_offshore |= shallower < -_MAX_HARBOUR_DEPTH_METRES
    if (land_fraction := (points[role][is_offshore] == 0).mean()) > 0.75:
        finding = (
            f"The {sample.describe_grid(role)} puts {land_fraction:.0%} of the ship points on land."
        )
        raise InputError(_describe_reversed_mask(finding))


def _validate_against_elevation(sample: InputSample, role: str) -> None:
    """Refuse codes and elevations that put land and sea in opposite places."""
    elevation_role = sample.task.elevation_role
    nodes = sample.nodes.dropna(subset=[role, elevation_role])
    elevation = nodes[elevation_role]
    is_sea = nodes[role] != 0
    if is_sea.sum() < _MIN_NODE_COUNT or (fraction := (elevation[is_sea] > 0).mean()) < 0.9:
        return
    finding = (
        f"The {sample.describe_grid(elevation_role)} is above sea level in {fraction:.0%} of the "
        f"cells where the {sample.describe_grid(role)} has sea."
    )
    is_opposite = (elevation[~is_sea] < 0).mean() > 0.9
    if role == "mask" and is_opposite:
        raise InputError(_describe_reversed_mask(finding))
    # A mask may mark a harbour as sea, which a TID grid and its own reference agree on.
    if role == "tid" and elevation[is_sea].median() > _MAX_HARBOUR_DEPTH_METRES:
        raise InputError(f"{finding} If it holds depths, positive down, negate it.")
