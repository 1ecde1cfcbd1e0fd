"""Summaries of records by cell of the working grid."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.measurements.records import SourceRecords, reduce_sample
from oceangrid.tracks.measurements.summaries import CellSummaries, summarise_records

SPEC = GridSpec.from_region(Region(0, 0.1, 0, 0.1), 1 / 1200)


@pytest.fixture(scope="module")
def records():
    lon, lat, value = np.random.default_rng(0).uniform(0.001, 0.099, (3, 3000))
    points = pd.DataFrame({"lon": lon, "lat": lat, "value": value, "track": "a", "noise": 1.0})
    return reduce_sample(points, BATHYMETRY, SPEC)


def test_summary_has_the_southernmost_record_of_each_cell_for_any_partitions(records):
    whole = summarise_records(SPEC, records)
    cells = [np.floor(60 * records.lon), np.floor(60 * records.lat)]
    np.testing.assert_array_equal(whole.lat, np.sort(pd.Series(records.lat).groupby(cells).min()))
    masks = [records.lon < 0.04, records.lon >= 0.04, records.lon > 1]
    parts = CellSummaries.concatenate([summarise_records(SPEC, records[mask]) for mask in masks])
    for actual, expected in zip(parts.merge_cells().columns, whole.columns, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", [column.name for column in fields(SourceRecords)])
def test_any_change_of_a_record_changes_one_digest(records, name):
    column = getattr(records, name).copy()
    column.view(f"u{column.itemsize}")[1234] ^= 1
    changed = summarise_records(SPEC, replace(records, **{name: column}))
    assert np.count_nonzero(changed.digest != summarise_records(SPEC, records).digest) == 1
