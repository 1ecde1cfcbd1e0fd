"""The ledger: how each new cruise scored against the grid that was current when it arrived.

It is a record only. Our own prediction is no evidence against a measurement, so screening alone
decides which points are used.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oceangrid.config.recipe import build_recorded_spec
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.ingestion.batch import FLAG_CODES, PointBatch
from oceangrid.schema import QualityFlag
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import Manifest
from oceangrid.storage.tables import read_optional_table
from oceangrid.storage.versions import Version
from oceangrid.storage.zarr_arrays import StoredArray
from oceangrid.tasks import Task
from oceangrid.tracks.preparation import apply_reference_levelling

# Points with these flags carry no information about the quality of their cruise.
_UNUSABLE_FLAGS = (
    QualityFlag.NO_REFERENCE,
    QualityFlag.IMPOSSIBLE_VALUE,
    QualityFlag.EXCLUDED,
    QualityFlag.NO_POSITION,
    QualityFlag.REPEATED_CRUISE,
)
# `reason` is not empty only in rows of format 1, where the ledger could hold a cruise out.
LEDGER_COLUMNS = ["version", "cruise", "digest", "n", "rmse", "mae", "bias", "covered", "reason"]


def read_ledger(version: Version | None) -> pd.DataFrame:
    """Read the ledger up to `version`; empty if there is none."""
    ledger = read_optional_table(version.ledger) if version else None
    return pd.DataFrame(columns=LEDGER_COLUMNS) if ledger is None else ledger


@dataclass(frozen=True, eq=False)
class NewCruiseScorer:
    """The current grid, and the digests of the cruises that it has used or scored."""

    task: Task
    spec: GridSpec
    grid: StoragePath
    known_digests: list[str]

    @classmethod
    def from_version(cls, current: Version | None, task: Task) -> Self | None:
        """Build the scorer for `current`; None if there is no such version for `task`."""
        if current is None:
            return None
        manifest = Manifest.read(current.manifest)
        if manifest.recipe["task"] != task.name:
            return None
        known = [digest for digests in manifest.cruise_digests.values() for digest in digests]
        known += list(read_ledger(current).digest)
        return cls(task, build_recorded_spec(manifest.recipe), current.grid, known)

    def compute_score_sums(self, points: PointBatch) -> pd.DataFrame | None:
        """Sum the terms of the scores for each new cruise among screened `points`."""
        points = points[points.expand(~points.parts.digest.isin(self.known_digests).to_numpy())]
        is_usable = ~np.isin(points.flag, [FLAG_CODES[flag] for flag in _UNUSABLE_FLAGS])
        if not (points := points[is_usable & self.spec.contains_points(points.lon, points.lat)]):
            return None
        new = points.to_table("is_swath").astype({"reference": float})
        new = apply_reference_levelling(new, self.task)
        positions = new.lon.to_numpy(), new.lat.to_numpy()
        values, half_width = (
            LazyGrid(self.spec, StoredArray(self.grid / name)).sample(*positions)
            for name in (self.task.quantity, "uncertainty")
        )
        error = values - new.value.to_numpy()
        terms = new[["cruise", "digest"]].assign(
            n=1, rmse=error**2, mae=abs(error), bias=error, covered=abs(error) <= half_width
        )
        return terms[~np.isnan(half_width + error)].groupby(["cruise", "digest"], sort=False).sum()


def extend_ledger(
    ledger: pd.DataFrame, sums: list[pd.DataFrame | None], version_id: str
) -> pd.DataFrame:
    """Append a row for each cruise in `sums`, the results of `compute_score_sums`."""
    if all(table is None for table in sums):
        return ledger
    totals = pd.concat(sums).groupby(["cruise", "digest"], sort=False).sum()
    rows = totals.div(totals.n, axis=0).assign(n=totals.n, version=version_id, reason="")
    rows["rmse"] = np.sqrt(rows.rmse)
    rows = rows.reset_index()
    rows = rows[~rows.digest.isin(ledger.digest)]  # after a repair, `ledger` is newer than the grid
    records = [*ledger.to_dict("records"), *rows.to_dict("records")]
    return pd.DataFrame(records, columns=LEDGER_COLUMNS)
