"""Quality control of a job's points, one partition at a time, and the training sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.model.inputs import GridInputs
from oceangrid.model.load_tracks import PointSummary, TrackLoader
from oceangrid.model.partitions import Partition
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Executor
from oceangrid.progress import log
from oceangrid.schema import QualityFlag
from oceangrid.storage.path import StoragePath
from oceangrid.tracks import partitions
from oceangrid.tracks.screening import (
    ScreeningConfig,
    report_flags,
    screen_points,
    select_accepted,
    warn_unmatched_patterns,
)
from oceangrid.validation.scored_blocks import choose_scored_blocks, compute_block_keys
from oceangrid.validation.splits import subsample_spatial_blocks

LOADED_DIRECTORY = "loaded"
_MAX_SCORING_POINT_COUNT = 200_000  # of a region that is scored in part
_AREA_CELL_DEGREES = 0.5  # the surveyed area is counted in cells of this size

type PartitionScorer = Callable[[pd.DataFrame], pd.DataFrame | None]


@dataclass(frozen=True, eq=False)
class _ScreeningResult:
    partition: Partition
    flag_counts: pd.Series
    area: float
    score_sums: pd.DataFrame | None


def _get_used_mask(partition: Partition, points: pd.DataFrame) -> Array:
    """Mask the accepted points that lie in the partition's box."""
    is_accepted = (points.flag == QualityFlag.ACCEPTED).to_numpy()
    return is_accepted & partitions.get_partition_mask(partition.box, points)


@dataclass(frozen=True, eq=False)
class _PartitionScreener:
    inputs: GridInputs
    config: ScreeningConfig
    scorer: PartitionScorer | None
    directory: StoragePath

    def __call__(self, partition: Partition) -> _ScreeningResult:
        inputs = self.inputs
        points = screen_points(
            partition.read(), inputs.task, inputs.grids, self.config, inputs.water_level
        )
        # The grids need not cover the margin, and a point that is not used there is of no interest.
        is_inside = inputs.spec.contains_points(points.lon, points.lat)
        points = points[is_inside | (points.flag != QualityFlag.NO_REFERENCE)]
        owned = partition.drop_halo(points if self.scorer else points[["lon", "lat", "flag"]])
        cells = np.floor(select_accepted(owned)[["lon", "lat"]].to_numpy() / _AREA_CELL_DEGREES)
        cell_rows = pd.unique(cells[:, 0] + 1j * cells[:, 1]).imag
        area = float(np.cos(np.radians(_AREA_CELL_DEGREES * (cell_rows + 0.5))).sum())
        return _ScreeningResult(
            partition.with_points(points, self.directory),
            owned.flag.value_counts(),
            area,
            self.scorer(owned) if self.scorer else None,
        )


def _sample_partition(
    seed: int, item: tuple[Partition, int], blocks: tuple[GridSpec, Array] | None = None
) -> pd.DataFrame:
    """Sample accepted points; with `blocks`, only in the blocks of a grid that have those keys."""
    partition, max_count = item
    points = partition.read()
    rows = np.flatnonzero(_get_used_mask(partition, points))
    positions = points[["lon", "lat"]]
    if blocks:
        spec, keys = blocks
        rows = rows[np.isin(compute_block_keys(positions.take(rows), spec), keys)]
    return points.take(rows[subsample_spatial_blocks(positions.take(rows), max_count, seed)])


@dataclass(frozen=True, eq=False)
class ScreenedPartitions:
    """Partitions whose points have a `flag`, with the surveyed area and score sums of each."""

    partitions: list[Partition]
    areas: list[float]
    summary: PointSummary
    score_sums: list[pd.DataFrame]

    @classmethod
    def from_loader(
        cls,
        loader: TrackLoader,
        inputs: GridInputs,
        executor: Executor,
        directory: StoragePath,
        scorer: PartitionScorer | None = None,
    ) -> Self:
        """Load and screen the points. `directory` holds them if there are several partitions."""
        loaded, summary = loader.load(executor, directory / LOADED_DIRECTORY)
        config = loader.selection.screening
        return cls.from_loaded(loaded, summary, config, inputs, executor, directory, scorer)

    @classmethod
    def from_loaded(
        cls,
        loaded: list[Partition],
        summary: PointSummary,
        config: ScreeningConfig,
        inputs: GridInputs,
        executor: Executor,
        directory: StoragePath,
        scorer: PartitionScorer | None = None,
    ) -> Self:
        """Screen the partitions that `TrackLoader.load` stored in `LOADED_DIRECTORY`."""
        if not loaded:
            return cls([], [], summary, [])
        warn_unmatched_patterns(summary.names, config)
        screener = _PartitionScreener(
            inputs.copy_for_workers(), config, scorer, directory / "screened"
        )
        results = executor.map_partitions(screener, loaded, "Screening tracks")
        (directory / LOADED_DIRECTORY).remove()
        report_flags(pd.concat([result.flag_counts for result in results]).groupby(level=0).sum())
        return cls(
            [result.partition for result in results],
            [result.area for result in results],
            summary,
            [result.score_sums for result in results if result.score_sums is not None],
        )

    def sample_training_points(self, executor: Executor, seed: int) -> pd.DataFrame:
        """Return all accepted points of a single partition, or as many from several.

        Each partition contributes in proportion to its surveyed area, so that dense surveys do
        not dominate. The sample consists of whole blocks, so that points keep their neighbours.
        """
        if not any(self.areas):
            return pd.DataFrame({"lon": [], "lat": []})
        items = [(self.partitions[0], self.summary.count)]
        if len(self.partitions) > 1:
            fractions = np.divide(self.areas, sum(self.areas))
            counts = np.ceil(partitions.MAX_PARTITION_POINTS * fractions).astype(int).tolist()
            items = [item for item in zip(self.partitions, counts, strict=True) if item[1]]
        sample = partial(_sample_partition, seed)
        points = pd.concat(executor.map_partitions(sample, items, "Sampling tracks")).sort_index()
        if len(self.partitions) > 1:
            log.info("The model is fitted to a sample of %s points", f"{len(points):,}")
        return points

    def sample_scoring_points(self, executor: Executor, spec: GridSpec, seed: int) -> pd.DataFrame:
        """Return the accepted points of the blocks on which a trained model is scored."""
        probe = self.summary.probe
        if any(self.areas) and (keys := choose_scored_blocks(probe, spec, seed)) is not None:
            probe = probe[np.isin(compute_block_keys(probe, spec), keys)]
            chosen = [
                p for p in self.partitions if partitions.get_partition_mask(p.box, probe).any()
            ]
            items = [(partition, _MAX_SCORING_POINT_COUNT // len(chosen)) for partition in chosen]
            select = partial(_sample_partition, seed, blocks=(spec, keys))
            points = pd.concat(executor.map_partitions(select, items, "Sampling tracks"))
            if points.track.nunique() > 1:  # which a split by cruises needs
                return points.sort_index()
        return self.sample_training_points(executor, seed)
