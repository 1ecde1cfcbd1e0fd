"""The prior's sample stores: each patch is the features of one training pair, and its targets."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from oceangrid.methods.pretrained import pairs
from oceangrid.methods.pretrained.blocks import BLOCK_SIDE, BlockStore
from oceangrid.methods.pretrained.features import (
    CHANNEL_COUNT,
    FEATURE_HALO,
    LatticeFields,
    build_features,
)
from oceangrid.methods.pretrained.lattice import ALIGNMENT
from oceangrid.methods.pretrained.pairs import PairBuilder, TrainingPair
from oceangrid.methods.training.dataset import SampleStream, choose_chunk_length, store_samples
from oceangrid.numerics.convolution import average_blocks
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Workspace
from oceangrid.parallel.tile_map import build_block_array

# Channels after the features. Lengths are in units of `Features.scale`, and the last is that scale
# over the RMS error of the pair's reference in its gaps.
TARGET, GAP_WEIGHT, SOUNDED_WEIGHT, FINEST_BAND, RELATIVE_SCALE = range(
    CHANNEL_COUNT, CHANNEL_COUNT + 5
)
_CROP_SIDE = BLOCK_SIDE - ALIGNMENT
PATCH_SHAPE = (_CROP_SIDE - 2 * FEATURE_HALO, _CROP_SIDE - 2 * FEATURE_HALO, RELATIVE_SCALE + 1)
_MAX_VALUE = 100.0
_LEVEL_PROBABILITIES = (0.92, 0.05, 0.03)
# The pairs that are made from each training block, in turn.
PAIR_SCHEDULE: tuple[PairBuilder, ...] = (
    pairs.build_compilation_pair,
    pairs.build_update_pair,
    pairs.build_recompiled_pair,
    pairs.build_reshuffled_pair,
    pairs.build_shelf_pair,
    pairs.build_compilation_pair,
    pairs.build_recompiled_pair,
    pairs.build_reshuffled_pair,
    pairs.build_update_pair,
    pairs.build_compilation_pair,
    pairs.build_recompiled_pair,
    pairs.build_reshuffled_pair,
)


class SampleRequest(NamedTuple):
    """A block, the index of one of its pairs, and whether that pair is varied at random."""

    block_index: int
    pair_index: int
    is_varied: bool


def _coarsen_pair(pair: TrainingPair) -> TrainingPair:
    """Average a pair onto the next lattice, in the centre of a block of the same shape."""
    misfit = np.nan_to_num(pair.soundings - pair.reference) * pair.survey_coverage
    misfit = average_blocks(misfit) / np.maximum(average_blocks(pair.survey_coverage), 1e-6)
    arrays = {
        field.name: average_blocks(values)
        for field in fields(pair)
        if isinstance(values := getattr(pair, field.name), np.ndarray)
    }
    arrays["soundings"] = arrays["reference"] + misfit
    for name, values in arrays.items():
        fill = 0 if name.endswith(("coverage", "weights")) else np.nan
        arrays[name] = np.pad(values, BLOCK_SIDE // 4, constant_values=fill)
    return TrainingPair(**arrays, has_tid=pair.has_tid)


def build_patch(pair: TrainingPair, aspects: Array, level: int, corner: Sequence[int]) -> Array:
    """Build the float16 patch of a pair, from its cell `corner` on."""
    crop = tuple(slice(start, start + _CROP_SIDE) for start in corner)
    core = tuple(slice(part.start + FEATURE_HALO, part.stop - FEATURE_HALO) for part in crop)
    misfit = np.nan_to_num(pair.soundings - pair.reference) * (pair.survey_coverage > 0)
    features = build_features(
        LatticeFields(
            elevation=pair.reference[crop],
            compiled_coverage=pair.compiled_coverage[crop] if pair.has_tid else None,
            gravity=pair.gravity[crop] if np.isfinite(pair.gravity).any() else None,
            survey_coverage=pair.survey_coverage[crop],
            misfit=misfit[crop],
            aspects=aspects[crop[0]],
            level=level,
        )
    )
    errors = (pair.truth - pair.reference)[core]
    weights = pair.weights[core] * (np.isfinite(errors) & (pair.reference[core] < 0))
    is_gap = (pair.compiled_coverage + pair.survey_coverage)[core] == 0
    errors = np.nan_to_num(errors)
    gap_weights = weights * is_gap
    power, scale_power = (
        (gap_weights * values**2).sum() / max(gap_weights.sum(), 1)
        for values in (errors, features.scale)
    )
    targets = [
        errors / features.scale,
        gap_weights,
        weights * ~is_gap,
        pairs.compute_finest_band(pair.truth)[core] / features.scale,
        features.scale / np.sqrt(max(power, 0.02 * scale_power) or (features.scale**2).max()),
    ]
    patch = np.concatenate([features.channels, targets]).clip(-_MAX_VALUE, _MAX_VALUE)
    return np.moveaxis(patch.astype(np.float16), 0, -1)


@dataclass(frozen=True, eq=False)
class _ChunkBuilder:
    """Maps a block index of the lazy array to the patches of one chunk."""

    blocks: BlockStore
    requests: list[SampleRequest]
    chunk_length: int
    seed: int

    def __call__(self, index: tuple[int, ...]) -> Array:
        patches = np.zeros((self.chunk_length, *PATCH_SHAPE), np.float16)
        requests = self.requests[index[0] * self.chunk_length :]
        for patch, request in zip(patches, requests, strict=False):
            generator = np.random.default_rng([self.seed, *map(int, request)])
            block = self.blocks.read(request.block_index)
            pair = PAIR_SCHEDULE[request.pair_index % len(PAIR_SCHEDULE)](block, generator)
            level = 0
            if request.is_varied:
                pair = pairs.vary_pair(pair, generator)
                level = int(generator.choice(len(_LEVEL_PROBABILITIES), p=_LEVEL_PROBABILITIES))
            for _ in range(level):
                pair = _coarsen_pair(pair)
            corner = generator.integers(ALIGNMENT, size=2).tolist()
            patch[:] = build_patch(pair, block.aspects[:, 0], level, corner)
        return patches


def open_samples(
    blocks: BlockStore, requests: list[SampleRequest], workspace: Workspace, seed: int
) -> AbstractContextManager[SampleStream]:
    """Build the patches of `requests` into a temporary store, whose ids index them."""
    chunk_length = choose_chunk_length(len(requests), PATCH_SHAPE, np.float16)
    chunk_count = -(-len(requests) // chunk_length)
    chunks = ((chunk_length,) * chunk_count, *((size,) for size in PATCH_SHAPE))
    builder = _ChunkBuilder(blocks, requests, chunk_length, seed)
    ids = np.arange(chunk_count * chunk_length)
    ids[len(requests) :] = -1
    return store_samples(workspace, build_block_array(builder, chunks, np.float16, "pairs"), ids)
