"""The release gate: whether a version's scores allow it to become the latest.

A version is held back only for an RMSE increase that exceeds the margin, chance and rounding.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from oceangrid.config import ReleaseConfig
from oceangrid.report.text import RmseChange
from oceangrid.storage.records import Manifest, Metrics, ValidationScores
from oceangrid.storage.tables import read_optional_table
from oceangrid.storage.versions import Version
from oceangrid.validation.bootstrap import compute_bootstrap_intervals
from oceangrid.validation.breakdown import VALUE_PREFIX
from oceangrid.validation.splits import split_into_groups

MIN_SHARED_POINT_COUNT = 30
MIN_GROUP_COUNT = 5  # a bootstrap over fewer blocks understates chance
_POINT_KEY = ["lon", "lat", "value"]
_MODEL_COLUMN = f"{VALUE_PREFIX}model"
_LATEST_COLUMN = f"{VALUE_PREFIX}latest"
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


@dataclass(frozen=True)
class _Comparison:
    """A candidate's RMSE beside a baseline's, and the lower 95% bound of their difference."""

    baseline_name: str
    rmse: float
    baseline_rmse: float
    min_increase: float


def evaluate_release_gate(
    release: ReleaseConfig | None, candidate: ScoredVersion, latest: ScoredVersion | None
) -> str | None:
    """Return why `candidate` may not follow `latest`, or None if it may.

    `release` is None where the recipe has no [release] table, which means the default margin.
    """
    margin = (release or ReleaseConfig()).margin
    comparisons = [_compare_with_reference(candidate.validation)]
    if latest and _are_comparable(candidate, latest):
        comparisons.append(
            _compare_at_shared_points(candidate, latest, margin)
            or _compare_through_reference(candidate, latest)
        )
    for comparison in filter(None, comparisons):
        change = RmseChange(comparison.rmse, comparison.baseline_rmse, candidate.validation.units)
        exceeds_margin = change.difference > margin * change.baseline_rmse
        if exceeds_margin and comparison.min_increase > 0 and not change.is_negligible:
            return (
                f"it scores {change.format_magnitude()} worse than {comparison.baseline_name}, "
                f"and the margin is {margin:.1%}"
            )
    return None


def _compare_with_reference(validation: ValidationScores) -> _Comparison | None:
    rmse = validation.get_rmse("model")
    reference_rmse = validation.get_rmse("reference")
    if rmse is None or reference_rmse is None or validation.change_interval is None:
        return None
    return _Comparison("the reference", rmse, reference_rmse, validation.change_interval[0])


def _are_comparable(candidate: ScoredVersion, latest: ScoredVersion) -> bool:
    """Return whether the latest version's test was no easier than the candidate's."""
    settings, latest_settings = (
        [scored.manifest.recipe["validation"].get(key) for key in _SPLIT_KEYS]
        for scored in (candidate, latest)
    )
    is_same_model = candidate.manifest.model_digest == latest.manifest.model_digest
    return (
        settings == latest_settings
        and candidate.validation.baseline == latest.validation.baseline
        and bool(candidate.validation.leakage_evidence) == bool(latest.validation.leakage_evidence)
        and (is_same_model or not latest.validation.trained_cruises)
    )


def _read_predictions(version: Version) -> pd.DataFrame:
    columns = [*_POINT_KEY, _MODEL_COLUMN]
    table = read_optional_table(version.withheld)
    if table is None:
        return pd.DataFrame(columns=columns, dtype=float)
    return table[columns].dropna().drop_duplicates(_POINT_KEY)


def _compare_at_shared_points(
    candidate: ScoredVersion, latest: ScoredVersion, margin: float
) -> _Comparison | None:
    """Compare on the points that both versions withheld; None if those are too few."""
    predictions = _read_predictions(candidate.version)
    latest_predictions = _read_predictions(latest.version)
    shared = latest_predictions.rename(columns={_MODEL_COLUMN: _LATEST_COLUMN}).merge(
        predictions, on=_POINT_KEY
    )
    if len(shared) < MIN_SHARED_POINT_COUNT:
        return None
    block_km = candidate.manifest.recipe["validation"]["block_km"]
    groups = split_into_groups(shared, "blocks", MIN_GROUP_COUNT, block_km)
    if len(np.unique(groups)) < MIN_GROUP_COUNT:
        return None
    rmse, latest_rmse = (
        float(np.sqrt(np.mean((shared[column] - shared.value) ** 2)))
        for column in (_MODEL_COLUMN, _LATEST_COLUMN)
    )
    # The intervals are of each grid's RMSE minus that of the first grid.
    min_increase = float(compute_bootstrap_intervals(shared, groups).loc["model", "change_low"])
    if not len(shared) == len(predictions) == len(latest_predictions):
        # The versions also withheld other points, which were training data for only one of them.
        min_increase -= margin * latest_rmse
    return _Comparison("the latest version", rmse, latest_rmse, min_increase)


def _compare_through_reference(
    candidate: ScoredVersion, latest: ScoredVersion
) -> _Comparison | None:
    """Compare RMSEs relative to the same reference, each on its version's own withheld points.

    The latest version's figures are scaled to the candidate's points. The loss is beyond chance
    only if the two 95% intervals do not overlap.
    """
    scores = candidate.validation
    latest_scores = latest.validation
    own = _compare_with_reference(scores)
    other = _compare_with_reference(latest_scores)
    reference_digests = {s.manifest.grid_digests.get("reference") for s in (candidate, latest)}
    if not (own and other and latest_scores.change_interval) or len(reference_digests) > 1:
        return None
    if RmseChange(0, other.baseline_rmse, scores.units).is_negligible:
        return None
    scale = own.baseline_rmse / other.baseline_rmse
    min_increase = own.min_increase - scale * latest_scores.change_interval[1]
    return _Comparison("the latest version", own.rmse, scale * other.rmse, min_increase)
