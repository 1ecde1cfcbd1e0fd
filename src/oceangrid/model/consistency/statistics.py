"""Statistics of a model's training inputs, and the check of new inputs against them."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.spatial import KDTree

from oceangrid.errors import InputError
from oceangrid.model.consistency.sample import BLOCK_NODE_COUNT, InputSample
from oceangrid.numerics.sphere import to_cartesian
from oceangrid.tasks import BATHYMETRY, CODE_ROLES
from oceangrid.tracks.geometry import assign_cell_ids

LAG_RANGE_KM = (12.0, 32.0)  # longer than gravity's resolution, shorter than isostatic compensation
SLAB_MGAL_PER_METRE = 0.072  # 2πG times a density contrast of 1,700 kg/m³
_MAX_PAIRED_POINT_COUNT = 3000
_MIN_PAIR_COUNT = 100
_MIN_RELIEF_METRES = 50.0  # on flatter seafloor, gravity shows buried structure
_MIN_BLOCK_COUNT = 6
_MIN_REGIONAL_SITE_COUNT = 30


class GravityResponse(BaseModel, frozen=True):
    """Regression of gravity differences on seafloor differences over `LAG_RANGE_KM`.

    Differences act as a band-pass filter, and need no regular grid.

    Attributes
    ----------
    admittance : float
        Slope, in mGal/m.
    correlation : float
        Correlation coefficient.
    site_count : int
        Number of 25 km cells that hold data: about the number of independent values.
    """

    admittance: float
    correlation: float
    site_count: int


class InputStatistics(BaseModel, frozen=True):
    """What a model keeps about its inputs.

    Attributes
    ----------
    block_means : dict of str to dict of str to float
        For each role, the grid's mean in some blocks of a global lattice, by block key.
    response : GravityResponse or None
        None without gravity and depths, or if the seafloor is too small or too flat.
    """

    block_means: dict[str, dict[str, float]]
    response: GravityResponse | None

    @classmethod
    def from_sample(cls, sample: InputSample) -> Self:
        """Compute the statistics of a job's inputs."""
        roles = [role for role in sample.grids if role not in CODE_ROLES]
        by_block = sample.nodes.groupby("block")[roles]
        means = by_block.mean().where(by_block.count() >= BLOCK_NODE_COUNT**2)
        block_means = {
            role: {key: float(f"{mean:.5g}") for key, mean in means[role].dropna().items()}
            for role in roles
        }
        return cls(block_means=block_means, response=_fit_gravity_response(sample))


def _get_gravity_role(sample: InputSample) -> str:
    return "gravity" if sample.task == BATHYMETRY else "reference"


def _fit_gravity_response(sample: InputSample) -> GravityResponse | None:
    """Fit the response to the elevation grid, or to the soundings if there is none."""
    gravity_role = _get_gravity_role(sample)
    table, elevation_column = sample.nodes, sample.task.elevation_role
    if elevation_column not in table and sample.task == BATHYMETRY:
        table, elevation_column = sample.points, "value"
        table = table.iloc[:: len(table) // _MAX_PAIRED_POINT_COUNT + 1]
    if gravity_role not in table or elevation_column not in table:
        return None
    table = table[table[elevation_column].between(*BATHYMETRY.limits) & table[gravity_role].notna()]
    xyz = to_cartesian(table.lon, table.lat)
    first, second = KDTree(xyz).query_pairs(LAG_RANGE_KM[1], output_type="ndarray").T
    is_in_range = np.linalg.norm(xyz[first] - xyz[second], axis=1) > LAG_RANGE_KM[0]
    values = table[[elevation_column, gravity_role]].to_numpy(float)
    relief, anomaly = (values[first] - values[second])[is_in_range].T
    if len(relief) < _MIN_PAIR_COUNT or np.mean(relief**2) < _MIN_RELIEF_METRES**2:
        return None
    norm = np.linalg.norm(relief) * np.linalg.norm(anomaly)
    return GravityResponse(
        admittance=round(float(relief @ anomaly / (relief @ relief)), 6),
        correlation=round(float(relief @ anomaly / norm), 3) if norm else 0.0,
        site_count=int(assign_cell_ids(xyz, 25.0).max()) + 1,
    )


def validate_against_trained(
    sample: InputSample, current: InputStatistics, trained: InputStatistics
) -> None:
    """Refuse grids whose scale, sign or offset differs from that of the training inputs."""
    for role, means in current.block_means.items():
        blocks = pd.DataFrame({"new": means, "old": trained.block_means.get(role, {})}).dropna()
        if len(blocks) >= _MIN_BLOCK_COUNT and blocks.std().min() > 0:
            _validate_common_blocks(sample, role, blocks)
    if current.response:
        _validate_gravity_response(sample, current.response, trained.response)


def _validate_common_blocks(sample: InputSample, role: str, blocks: pd.DataFrame) -> None:
    """Compare the `new` and `old` means of the blocks that both jobs sampled."""
    correlation = blocks.new.corr(blocks.old)
    ratio = np.sign(correlation) * blocks.new.std() / blocks.old.std()
    # A grid of another resolution changes the variation but not the level; a unit changes both.
    level_ratio = np.linalg.norm(blocks.new) / np.linalg.norm(blocks.old)
    is_rescaled = not 1 / 1.5 < ratio < 1.5 and not 1 / 1.3 < level_ratio < 1.3
    offset = (blocks.new - blocks.old).mean()
    if abs(correlation) < 0.9:
        return
    if ratio < 0 or is_rescaled:
        finding = f"is {ratio:.3g} times"
        cause = (
            "Its sign may be reversed" if ratio < 0 else "It may be in another unit: set `units`"
        )
    elif abs(offset) > max(5 * blocks.old.std(), blocks.old.abs().mean() / 4, 50):
        finding = f"is offset by {offset:+,.0f} {sample.grids[role].units} from"
        cause = "It may have another datum"
    else:
        return
    raise InputError(
        f"The {sample.describe_grid(role)} {finding} the one that the model was trained on, at "
        f"the same positions (correlation {correlation:.2f}). {cause}, or train a new model."
    )


def _validate_gravity_response(
    sample: InputSample, current: GravityResponse, trained: GravityResponse | None
) -> None:
    """Refuse a response that is unphysical, unless the training inputs had the same."""
    expected = trained.admittance if trained and abs(trained.correlation) > 0.3 else None
    # One sedimentary basin can reverse or double the response of a small area.
    is_regional = current.site_count >= _MIN_REGIONAL_SITE_COUNT
    min_correlation = -0.55 if is_regional else -0.85
    max_admittance = max(
        (1.75 if is_regional else 2.8) * SLAB_MGAL_PER_METRE, 2.5 * abs(expected or 0)
    )
    if current.correlation < min_correlation and not (expected and expected < 0):
        cause = "Its sign may be reversed"
    elif current.correlation > 0.3 and current.admittance > max_admittance:
        cause = "It may be in a smaller unit, such as µm/s²: set `units`"
    elif current.correlation > 0.7 and current.admittance < min(0.008, abs(expected or 0) / 4):
        cause = "It may be in a larger unit, or the depths in a smaller one: set `units`"
    else:
        return
    in_training = (
        f"was trained on {expected:.3f} mGal/m" if expected else "expects a physical value"
    )
    raise InputError(
        f"The {sample.describe_grid(_get_gravity_role(sample))} changes by "
        f"{current.admittance:.3g} mGal per metre of seafloor relief (correlation "
        f"{current.correlation:.2f}). Rock gives 0 to {SLAB_MGAL_PER_METRE} mGal/m, and the model "
        f"{in_training}. {cause}, or train a new model."
    )
