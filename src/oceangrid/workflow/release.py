"""The release gate: whether a version's scores allow it to become the latest.

A version is held back only for an RMSE increase that exceeds the margin, chance and rounding, and
that is not confined to one location.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from oceangrid.config.recipe import ReleaseConfig
from oceangrid.storage.records import Manifest, Metrics, ValidationScores
from oceangrid.storage.tables import read_optional_table
from oceangrid.storage.versions import Version
from oceangrid.validation.bootstrap import MIN_GROUP_COUNT, compute_bootstrap_intervals
from oceangrid.validation.breakdown import VALUE_PREFIX, get_baseline_name
from oceangrid.validation.metrics import MIN_POINT_COUNT, RmseChange
from oceangrid.validation.splits import compute_nearest_distance_km, split_into_groups

_LOCAL_FRACTION = 0.2  # of the points: the loss must remain without these, around the largest loss
_POINT_KEY = ["lon", "lat", "value"]
_MODEL_COLUMN = f"{VALUE_PREFIX}model"
_BASELINE_COLUMN = f"{VALUE_PREFIX}baseline"
_SPLIT_KEYS = ("split", "folds", "block_km", "buffer_km")


@dataclass(frozen=True)
class ScoredVersion:
    """A version that has scores on withheld points."""

    version: Version
    manifest: Manifest
    validation: ValidationScores

    @classmethod
    def read(cls, version: Version) -> ScoredVersion | None:
        """Read a complete version's scores; None if it has none."""
        validation = Metrics.read(version.metrics).validation
        return cls(version, Manifest.read(version.manifest), validation) if validation else None

    @cached_property
    def points(self) -> pd.DataFrame:
        """The distinct withheld points, with the values of the model and of any baseline."""
        table = read_optional_table(self.version.withheld)
        if table is None:
            return pd.DataFrame(columns=[*_POINT_KEY, _MODEL_COLUMN, _BASELINE_COLUMN], dtype=float)
        baseline = table.get(f"{VALUE_PREFIX}{get_baseline_name(self.validation.scores)}", np.nan)
        points = table[[*_POINT_KEY, _MODEL_COLUMN]].assign(**{_BASELINE_COLUMN: baseline})
        return points.dropna(subset=_MODEL_COLUMN).drop_duplicates(_POINT_KEY)


@dataclass(frozen=True, eq=False)
class _Comparison:
    """A candidate's RMSE beside a baseline's, and the lower 95% bound of their difference.

    `points` have the values of both grids.
    """

    baseline_name: str
    change: RmseChange
    min_increase: float
    points: pd.DataFrame

    def is_widespread(self, margin: float) -> bool:
        """Return whether the loss exceeds `margin` away from the location where it is largest."""
        points = self.points.dropna()
        if points.empty:
            return True
        squares = points[[_MODEL_COLUMN, _BASELINE_COLUMN]].sub(points.value, axis=0) ** 2
        worst = points.iloc[[(squares[_MODEL_COLUMN] - squares[_BASELINE_COLUMN]).argmax()]]
        distance_km = compute_nearest_distance_km(points, worst)
        others = points[distance_km >= np.quantile(distance_km, _LOCAL_FRACTION)]
        return _compute_change(others, self.change.units).exceeds_margin(margin)


def _compute_change(points: pd.DataFrame, units: str) -> RmseChange:
    rmse, baseline_rmse = (
        float(np.sqrt(np.mean((points[column] - points.value) ** 2)))
        for column in (_MODEL_COLUMN, _BASELINE_COLUMN)
    )
    return RmseChange(rmse, baseline_rmse, units)


def evaluate_release_gate(
    release: ReleaseConfig | None, candidate: ScoredVersion, latest: ScoredVersion | None
) -> str | None:
    """Return why `candidate` may not follow `latest`, or None if it may.

    `release` is None where the recipe has no [release] table, which means the default margin.
    """
    margin = (release or ReleaseConfig()).margin
    comparisons = [_compare_with_reference(candidate)]
    if latest and _are_comparable(candidate, latest):
        comparisons.append(
            _compare_at_shared_points(candidate, latest, margin)
            or _compare_through_reference(candidate, latest)
        )
    for comparison in filter(None, comparisons):
        change = comparison.change
        is_significant = change.exceeds_margin(margin) and comparison.min_increase > 0
        if is_significant and comparison.is_widespread(margin):
            return (
                f"it scores {change.format_magnitude()} worse than {comparison.baseline_name}, "
                f"and the margin is {margin:.1%}"
            )
    return None


def _compare_with_reference(scored: ScoredVersion) -> _Comparison | None:
    validation = scored.validation
    if not (name := get_baseline_name(validation.scores)) or not validation.change_interval:
        return None
    rmse = validation.get_rmse("model")
    baseline_rmse = validation.get_rmse(name)
    if rmse is None or baseline_rmse is None:
        return None
    change = RmseChange(rmse, baseline_rmse, validation.units)
    # A coarse cell has the mean of its soundings, which sample only a part of its relief.
    sampling_increase = math.hypot(baseline_rmse, validation.subcell_rms) - baseline_rmse
    min_increase = validation.change_interval[0] - sampling_increase
    return _Comparison(f"the {name}", change, min_increase, scored.points)


def _are_comparable(candidate: ScoredVersion, latest: ScoredVersion) -> bool:
    """Return whether the latest version's test was no easier than the candidate's."""
    settings, latest_settings = (
        [scored.manifest.recipe["validation"].get(key) for key in _SPLIT_KEYS]
        for scored in (candidate, latest)
    )
    is_same_model = candidate.manifest.model_digest == latest.manifest.model_digest
    return (
        settings == latest_settings
        and candidate.manifest.recipe["spacing"] == latest.manifest.recipe["spacing"]
        and candidate.validation.baseline == latest.validation.baseline
        and bool(candidate.validation.leakage_evidence) == bool(latest.validation.leakage_evidence)
        and (is_same_model or not latest.validation.trained_cruises)
    )


def _compare_at_shared_points(
    candidate: ScoredVersion, latest: ScoredVersion, margin: float
) -> _Comparison | None:
    """Compare on the points that both versions withheld; None if those are too few."""
    latest_points = latest.points.drop(columns=_BASELINE_COLUMN)
    shared = latest_points.rename(columns={_MODEL_COLUMN: _BASELINE_COLUMN}).merge(
        candidate.points.drop(columns=_BASELINE_COLUMN), on=_POINT_KEY
    )
    if len(shared) < MIN_POINT_COUNT:
        return None
    block_km = candidate.manifest.recipe["validation"]["block_km"]
    groups = split_into_groups(shared, "blocks", MIN_GROUP_COUNT, block_km)
    if len(np.unique(groups)) < MIN_GROUP_COUNT:
        return None
    change = _compute_change(shared, candidate.validation.units)
    # The intervals are of each grid's RMSE minus that of the first grid.
    min_increase = float(compute_bootstrap_intervals(shared, groups).loc["model", "change_low"])
    if not len(shared) == len(candidate.points) == len(latest.points):
        # The versions also withheld other points, which were training data for only one of them.
        min_increase -= margin * change.baseline_rmse
    return _Comparison("the latest version", change, min_increase, shared)


def _compare_through_reference(
    candidate: ScoredVersion, latest: ScoredVersion
) -> _Comparison | None:
    """Compare RMSEs relative to the same reference, each on its version's own withheld points.

    The latest version's figures are scaled to the candidate's points. The loss is beyond chance
    only if the two 95% intervals do not overlap.
    """
    own = _compare_with_reference(candidate)
    other = _compare_with_reference(latest)
    latest_interval = latest.validation.change_interval
    reference_digests = {s.manifest.grid_digests.get("reference") for s in (candidate, latest)}
    if not (own and other and latest_interval) or len(reference_digests) > 1:
        return None
    if replace(other.change, model_rmse=0).is_negligible:
        return None
    scale = own.change.baseline_rmse / other.change.baseline_rmse
    change = replace(own.change, baseline_rmse=scale * other.change.model_rmse)
    ratio = other.change.model_rmse / other.change.baseline_rmse
    points = own.points
    expected = points.value + ratio * (points[_BASELINE_COLUMN] - points.value)
    min_increase = own.min_increase - scale * latest_interval[1]
    points = points.assign(**{_BASELINE_COLUMN: expected})
    return _Comparison("the latest version", change, min_increase, points)
