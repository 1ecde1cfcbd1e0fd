"""Which measurements of a job are withheld, and whether the reference contains them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oceangrid.config.model import ValidationConfig
from oceangrid.errors import InputError
from oceangrid.grid.working_grid import build_working_spec
from oceangrid.ingestion.grids import GridInputs
from oceangrid.numerics.jit import Array
from oceangrid.progress import log
from oceangrid.tracks.medians import compute_block_medians
from oceangrid.tracks.preparation import apply_corrections
from oceangrid.validation.leakage import detect_leakage, list_new_tracks
from oceangrid.validation.metrics import MIN_POINT_COUNT
from oceangrid.validation.splits import (
    compute_nearest_distance_km,
    list_holdout_masks,
    split_into_groups,
)

_MIN_SCORED_GROUP_COUNT = 8  # blocks or cruises, for a verdict


@dataclass(frozen=True, eq=False)
class HoldoutSplit:
    """The folds of a sample of `points`, whose `origin` is "track" or "reference"."""

    inputs: GridInputs
    points: pd.DataFrame
    config: ValidationConfig
    seed: int

    @cached_property
    def is_ship_point(self) -> Array:
        """The points that are not the reference's own cells."""
        return (self.points.origin != "reference").to_numpy()

    @cached_property
    def _is_in_region(self) -> Array:
        return self.inputs.spec.contains_points(self.points.lon, self.points.lat)

    @property
    def name(self) -> str:
        """The kind of split. The reference's cells belong to no cruise, so they go by blocks."""
        return self.config.split if self.is_ship_point.any() else "blocks"

    @cached_property
    def _candidates(self) -> tuple[Array, str | None]:
        inputs = self.inputs
        is_candidate = self.is_ship_point | (not self.is_ship_point.any())
        spec = build_working_spec(inputs.spec)
        points = self.points[is_candidate & spec.contains_points(self.points.lon, self.points.lat)]
        medians = compute_block_medians(apply_corrections(points, 0.0), spec)
        if not (evidence := detect_leakage(medians, inputs.task, inputs.grids)):
            return is_candidate, None
        new_tracks = list_new_tracks(medians, inputs.grids)
        is_new = is_candidate & self.points.track.isin(new_tracks).to_numpy()
        if (is_new & self._is_in_region).sum() >= MIN_POINT_COUNT:
            return is_new, None
        log.info("The reference already contains the soundings: %s.", evidence)
        return is_candidate, evidence

    @property
    def is_candidate(self) -> Array:
        """The points that may be withheld.

        They are the tracks that the reference lacks; without any, all ship points; and without
        any, the reference's own cells.
        """
        return self._candidates[0]

    @property
    def leakage_evidence(self) -> str | None:
        """The evidence that the reference contains the candidates; None if it lacks them."""
        return self._candidates[1]

    @cached_property
    def _is_eligible(self) -> Array:
        return self.is_candidate & self.is_ship_point & self._is_in_region

    @cached_property
    def groups(self) -> pd.Series:
        """The block or cruise of each point that a run may withhold."""
        points = self.points[self._is_eligible]
        config = self.config
        groups = split_into_groups(points, self.name, config.folds, config.block_km)
        return pd.Series(groups, points.index)

    @property
    def is_enabled(self) -> bool:
        """Whether a run tries to withhold points. It never withholds the reference's cells."""
        return self.config.split != "none" and bool((self.is_ship_point & self._is_in_region).any())

    @cached_property
    def test_masks(self) -> list[Array]:
        """The test points of as many folds as have enough groups together, or of all."""
        if not self.is_enabled:
            return []
        points = self.points[self._is_eligible]
        split = self.name
        if split == "cruises" and points.track.nunique() < 2:
            if self.points.track[self.is_ship_point & self._is_in_region].nunique() > 1:
                return [self._is_eligible]  # the one cruise that the reference lacks
            raise InputError(
                'split = "cruises" needs two cruises or more, and the region has one. Use "blocks".'
            )
        config = self.config
        masks = list_holdout_masks(points, split, 1 / config.folds, self.seed, config.block_km)
        if not masks:
            log.warning("The ship points are too few or too close for any to be withheld.")
        group_counts = np.cumsum([self.groups[mask].nunique() for mask in masks])
        masks = masks[: np.searchsorted(group_counts, _MIN_SCORED_GROUP_COUNT) + 1]
        return [self.points.index.isin(points.index[mask]) for mask in masks]

    def get_train_mask(self, test_mask: Array) -> Array:
        """Return the points that are neither withheld nor in the buffer around those."""
        if not (buffer_km := self.config.buffer_km):
            return ~test_mask
        train_mask = compute_nearest_distance_km(self.points, self.points[test_mask]) > buffer_km
        if not train_mask.any():
            raise InputError(f"buffer_km = {buffer_km:g} leaves no ship point to train on.")
        return train_mask
