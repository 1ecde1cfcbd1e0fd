"""Statistics of a model's training inputs, and the check of new inputs against them."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from oceangrid.errors import InputError
from oceangrid.ingestion.consistency.gravity_response import (
    GravityResponse,
    fit_gravity_response,
    validate_gravity_scale,
)
from oceangrid.ingestion.consistency.sample import BLOCK_NODE_COUNT, InputSample
from oceangrid.tasks import CODE_ROLES

_MIN_BLOCK_COUNT = 6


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
        return cls(block_means=block_means, response=fit_gravity_response(sample))


def validate_against_trained(
    sample: InputSample, current: InputStatistics, trained: InputStatistics
) -> None:
    """Refuse grids whose scale, sign or offset differs from that of the training inputs."""
    for role, means in current.block_means.items():
        blocks = pd.DataFrame({"new": means, "old": trained.block_means.get(role, {})}).dropna()
        if len(blocks) >= _MIN_BLOCK_COUNT and blocks.std().min() > 0:
            _validate_common_blocks(sample, role, blocks)
    if current.response:
        validate_gravity_scale(sample, current.response, trained.response)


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
