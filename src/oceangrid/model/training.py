"""Fitting a model, and scoring it on measurements that are withheld from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from oceangrid.config import ValidationConfig
from oceangrid.errors import InputError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.working_grid import build_working_spec
from oceangrid.methods.base import Method
from oceangrid.model.cruises import read_frozen_corrections
from oceangrid.model.inputs import GridInputs, list_method_roles
from oceangrid.model.model import Model
from oceangrid.model.predictor import TilePredictor
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Workspace
from oceangrid.progress import log
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.medians import compute_block_medians
from oceangrid.tracks.preparation import apply_corrections
from oceangrid.validation.bootstrap import compute_bootstrap_intervals
from oceangrid.validation.breakdown import (
    HALF_WIDTH_PREFIX,
    VALUE_PREFIX,
    compute_breakdowns,
    score_grids,
)
from oceangrid.validation.leakage import detect_leakage, find_assimilated_points
from oceangrid.validation.masking import mask_reference
from oceangrid.validation.splits import (
    compute_nearest_distance_km,
    select_holdout_mask,
    split_into_groups,
)

_MIN_BOOTSTRAP_GROUP_COUNT = 5
_SCORING_COLUMNS = ["lon", "lat", "time", "cruise", "track", "value", "curvature", "zone", "edited"]
_MASKED_BASELINE = "the reference with the withheld soundings masked and refilled"


def _sample_at(grid: LazyGrid, points: pd.DataFrame) -> Array:
    return grid.sample(points.lon.to_numpy(), points.lat.to_numpy())


@dataclass(frozen=True, eq=False)
class HoldoutValidation:
    """A method, a sample of `accepted` measurements, and the split that scores it.

    The sample's column `origin` is "track", "survey" or "reference".
    """

    inputs: GridInputs
    accepted: pd.DataFrame
    method: Method
    validation: ValidationConfig
    workspace: Workspace
    compared_grids: Mapping[str, LazyGrid] = field(default_factory=dict)
    _masked_inputs: dict[bytes, GridInputs] = field(default_factory=dict, init=False)

    @cached_property
    def points(self) -> pd.DataFrame:
        """The sample with the method's strata, which do not depend on measured values."""
        context = self.inputs.build_context(self.accepted.lon, self.accepted.lat)
        return self.method.add_strata(context, self.accepted, self.workspace.executor)

    @cached_property
    def _split(self) -> str:
        """The split. The reference's cells belong to no cruise, so alone they go by blocks."""
        if self.validation.split != "none" and (self.points.origin == "reference").all():
            return "blocks"
        return self.validation.split

    @cached_property
    def test_mask(self) -> Array:
        """The points that are withheld from the model that is scored."""
        config = self.validation
        test_mask = np.zeros(len(self.points), bool)
        is_eligible = self.inputs.spec.contains_points(self.points.lon, self.points.lat)
        if self._split != "blocks":
            is_eligible &= (self.points.origin != "reference").to_numpy()
        if self._split == "none" or not is_eligible.any():
            return test_mask
        points = self.points[is_eligible]
        if self._split == "cruises" and points.track.nunique() < 2:
            raise InputError(
                'split = "cruises" needs two cruises or more, and the region has one. Use "blocks".'
            )
        test_mask[is_eligible] = select_holdout_mask(
            points, self._split, 1 / config.folds, self.method.seed, config.block_km
        )
        if not test_mask.any():
            log.warning("The ship points are too few or too close for any to be withheld.")
        return test_mask

    def get_train_mask(self, test_mask: Array) -> Array:
        """Return the points that are neither withheld nor in the buffer around those."""
        if not (buffer_km := self.validation.buffer_km):
            return ~test_mask
        train_mask = compute_nearest_distance_km(self.points, self.points[test_mask]) > buffer_km
        if not train_mask.any():
            raise InputError(f"buffer_km = {buffer_km:g} leaves no ship point to train on.")
        return train_mask

    @cached_property
    def _medians(self) -> pd.DataFrame:
        spec = build_working_spec(self.inputs.spec)
        points = self.accepted[spec.contains_points(self.accepted.lon, self.accepted.lat)]
        return compute_block_medians(apply_corrections(points, 0.0), spec)

    @cached_property
    def leakage_evidence(self) -> str | None:
        """The evidence that the reference already holds the soundings, if there is any."""
        if evidence := detect_leakage(self._medians, self.inputs.task, self.inputs.grids):
            log.info("The reference already holds soundings: %s.", evidence)
        return evidence

    def _mask_inputs(self, train_mask: Array) -> GridInputs:
        """Return the inputs without any trace of the soundings outside `train_mask`."""
        if train_mask.all() or not self.leakage_evidence:
            return self.inputs
        key = np.packbits(train_mask).tobytes()
        if key not in self._masked_inputs:
            excluded = self.points[~train_mask]
            grids = self.inputs.grids
            withheld = excluded[find_assimilated_points(excluded, self._medians, grids)]
            self._masked_inputs.clear()
            self._masked_inputs[key] = (
                self.inputs.with_grids(mask_reference(grids, withheld, self.points[train_mask]))
                if len(withheld)
                else self.inputs
            )
        return self._masked_inputs[key]

    def _level(self, points: pd.DataFrame, method: Method) -> pd.DataFrame:
        """Level the tracks. The papers' methods treat a gridded survey as one more cruise."""
        is_track = points.origin == "track"
        if not method.uses_measurement_layer:
            is_track = points.origin != "reference"
        parts = [apply_corrections(points[~is_track], 0.0)] if not is_track.all() else []
        if is_track.any():
            parts.append(
                method.prepare_training_points(
                    points[is_track], self.inputs.task, self.inputs.grids
                )
            )
        return parts[0] if len(parts) == 1 else pd.concat(parts).loc[points.index]

    def train(self, train_mask: Array, method: Method | None = None) -> Model:
        """Fit a model to the points in `train_mask`, and to no other measurement."""
        inputs = self._mask_inputs(train_mask)
        method = (method or self.method).configure_for_split(self.validation.split)
        points = self._level(self.points[train_mask], method)
        state = method.fit(inputs.build_context(points.lon, points.lat), points, self.workspace)
        roles = list_method_roles(inputs.task, method, inputs.grids)
        spacings = {role: inputs.grids[role].spec.lon.step for role in roles}
        spec = inputs.spec
        return Model(
            inputs.task, spec.lon.step, spec.region, method, spacings, state, points=points
        )

    def build_predictor(self, model: Model) -> TilePredictor:
        """Apply a model to the points that it was trained on, and to nothing else."""
        assert model.points is not None
        inputs = self._mask_inputs(self.points.index.isin(model.points.index))
        return model.build_sample_predictor(inputs, model.points, self.workspace.executor)

    @cached_property
    def scoring_table(self) -> pd.DataFrame:
        """Every point as it is scored: levelled with all the others, as the version stores it."""
        grids = self.inputs.grids
        points = self._level(self.points, self.method)
        table = points.filter(_SCORING_COLUMNS)
        if "reference" in grids:
            table = table.assign(**{f"{VALUE_PREFIX}reference": points.reference})
        if self.inputs.task == BATHYMETRY:
            return table.assign(depth=-points.value)
        if "bathymetry" not in grids:
            return table
        return table.assign(depth=-_sample_at(grids["bathymetry"], points))

    def score_models(self, test_mask: Array, models: Mapping[str, Model]) -> pd.DataFrame:
        """Return the withheld points with the value of each model's grid and of the others."""
        table = self.scoring_table[test_mask].copy()
        is_masked = self._mask_inputs(self.get_train_mask(test_mask)) is not self.inputs
        for name, model in models.items():
            samples = self.build_predictor(model).predict_at_points(self.workspace.executor, table)
            table[[VALUE_PREFIX + name, HALF_WIDTH_PREFIX + name]] = samples[:, :2]
            if is_masked:
                table[f"{VALUE_PREFIX}reference"] = samples[:, 2]
            table["distance"] = compute_nearest_distance_km(table, model.points)
        table = table.dropna(subset=[VALUE_PREFIX + name for name in models])
        for name, grid in self.compared_grids.items():
            table[VALUE_PREFIX + name] = _sample_at(grid, table)
        return table

    def _compute_change_interval(self, scored: pd.DataFrame) -> list[float] | None:
        """Compute the 95% interval of the model's RMSE minus the reference's."""
        if "reference" not in self.inputs.grids or scored.empty:
            return None
        block_km = self.validation.block_km
        groups = split_into_groups(scored, self._split, 1, block_km)
        if groups.max() < _MIN_BOOTSTRAP_GROUP_COUNT:  # two cruises would give it no width
            groups = split_into_groups(scored, "blocks", _MIN_BOOTSTRAP_GROUP_COUNT, block_km)
        intervals = compute_bootstrap_intervals(scored, groups)
        return intervals.loc["model", ["change_low", "change_high"]].tolist()

    def _score(self, model: Model, train_mask: Array, refitted: bool) -> Model:
        """Return `model` with its scores on the withheld points."""
        task = self.inputs.task
        test_count = int(self.test_mask.sum())
        log.info("Scoring on %s of %s points", f"{test_count:,}", f"{len(self.points):,}")
        variants = {
            name: model.with_settings(settings)
            for name, settings in model.method.list_variants().items()
        }
        table = self.score_models(self.test_mask, {"model": model} | variants)
        is_masked = self._mask_inputs(train_mask) is not self.inputs
        metrics: dict[str, Any] = {
            "split": self._split,
            "units": task.units,
            "trained_on": int(train_mask.sum()),
            "withheld": test_count,
            "refitted": refitted,
            "contamination": self.leakage_evidence,
            "baseline": _MASKED_BASELINE if is_masked else None,
            "scores": score_grids(table, task),
            "tables": compute_breakdowns(table, task),
            "change_interval": self._compute_change_interval(table),
        }
        return replace(model, metrics=metrics, withheld=table)

    def run(self) -> Model:
        """Fit the model to publish, with the scores of one that lacked the withheld points."""
        all_points = np.ones(len(self.points), bool)
        if not self.test_mask.any():
            return self.train(all_points)
        refit = self.method.refit if self.validation.refit is None else self.validation.refit
        train_mask = self.get_train_mask(self.test_mask)
        scored = self._score(self.train(train_mask), train_mask, refit)
        if not refit:
            return scored
        log.info("Fitting the model again, to all the points")
        return replace(self.train(all_points), metrics=scored.metrics, withheld=scored.withheld)

    def score_trained(self, model: Model) -> Model:
        """Score a trained model, with the withheld points hidden from the measurement layer."""
        if not self.test_mask.any():
            return replace(model, metrics=None, withheld=None)
        train_mask = self.get_train_mask(self.test_mask)
        points = self._level(self.points[train_mask], model.method)
        scored = self._score(replace(model, points=points), train_mask, refitted=False)
        withheld = self.points[self.test_mask]
        tracks = withheld[withheld.origin == "track"]
        names = set()
        if len(tracks):
            frozen = read_frozen_corrections(tracks, self.inputs.spec.region, model.frozen)
            names |= set(tracks.cruise[frozen.index])
        if model.region.intersects(self.inputs.spec.region):
            names |= set(withheld.cruise[withheld.origin != "track"])
        metrics = (scored.metrics or {}) | {"trained_cruises": sorted(names)}
        return replace(model, metrics=metrics, withheld=scored.withheld)
