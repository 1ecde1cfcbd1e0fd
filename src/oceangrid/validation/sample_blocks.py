"""The blocks of a large job from which it is sampled for training and scoring.

A sample consists of whole blocks, so that points keep their neighbours. They are ranked by a hash,
so that a new cruise seldom changes the choice, and so that dense surveys do not dominate.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.numerics.jit import Array

BLOCK_SIDE = 512  # output cells
_MIN_BLOCK_SIDE = 8
_MIN_BLOCK_COUNT = 24  # of a sample that is limited by its number of points
_MAX_UNSAMPLED_COUNT = 9
_COUNT_RANGE = (4, 12)
_FRACTION = 0.1


def count_scored_blocks(block_count: int) -> int:
    """Return on how many of `block_count` blocks to score a trained model: all, if they are few.

    Scoring predicts its cells a second time, so it takes only a small part of the region.
    """
    if block_count <= _MAX_UNSAMPLED_COUNT:
        return block_count
    return int(np.clip(round(_FRACTION * block_count), *_COUNT_RANGE))


def _compute_block_keys(lon: Array, lat: Array, spec: GridSpec, side: int) -> Array:
    """Return a key for the block of each point; one in the margin gets the nearest block's."""
    rows, columns = spec.find_cells(lon, lat)
    rows //= side
    columns //= side
    return (rows << 32) + columns


@dataclass(frozen=True, eq=False)
class SampleBlocks:
    """The blocks of `spec`, of `side` cells, that have one of `keys`."""

    spec: GridSpec
    side: int
    keys: Array

    def contains(self, lon: Array, lat: Array) -> Array:
        """Mask the positions in the blocks."""
        return (
            pd.Index(self.keys).get_indexer(_compute_block_keys(lon, lat, self.spec, self.side))
            >= 0
        )


def choose_sample_blocks(
    probe: Array, spec: GridSpec, seed: int, max_count: int, is_training: bool
) -> SampleBlocks | None:
    """Choose blocks that contain at most about `max_count` points; None stands for all points.

    The rows of `probe` are longitudes, latitudes, and the number of points that each represents.
    """
    lon, lat, weights = probe[:, spec.contains_points(*probe[:2])]
    side = BLOCK_SIDE
    while True:
        keys, blocks = np.unique(_compute_block_keys(lon, lat, spec, side), return_inverse=True)
        order = np.argsort(pd.util.hash_array(keys ^ seed))
        if not is_training and side == BLOCK_SIDE:
            order = order[: count_scored_blocks(len(keys))]
        count = np.searchsorted(np.bincount(blocks, weights)[order].cumsum(), max_count, "right")
        if count == len(keys) and probe[2].sum() <= 2 * max_count:
            return None
        if count == len(order) or count >= _MIN_BLOCK_COUNT or side <= _MIN_BLOCK_SIDE:
            return SampleBlocks(spec, side, keys[order[: max(count, 1)]])
        side //= 2
