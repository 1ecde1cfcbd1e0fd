"""Spatial partitions, their halos, and the spill from which they are read."""

import numpy as np
import pandas as pd
import pytest

from oceangrid.grid.region import Region, parse_region
from oceangrid.grid.spec import GridSpec
from oceangrid.ingestion.batch import PointBatch
from oceangrid.ingestion.partitions import (
    MAX_PARTITION_POINTS,
    get_halo_mask,
    get_partition_mask,
    split_region,
)
from oceangrid.ingestion.spill import SpilledBatch
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.storage.path import StoragePath

GLOBE = GridSpec.from_region(parse_region("global"), 0.3)


def draw_positions(count):
    rng = np.random.default_rng(0)
    return wrap_longitude(rng.normal(180, 20, count)), rng.integers(-900, 901, count) / 10


def split_globe(lon, lat, max_count):
    probe = np.array([lon, lat, np.full(len(lon), MAX_PARTITION_POINTS // max_count)])
    return split_region(GLOBE.region.pad_degrees(1e-3), GLOBE, probe)


def test_split_region_gives_each_point_and_each_cell_one_partition():
    lon, lat = draw_positions(9000)
    masks = np.array([get_partition_mask(box, lon, lat) for box in split_globe(lon, lat, 500)])
    assert (masks.sum(0) == 1).all()
    assert masks.sum(1).max() <= 500
    owners = pd.Series(masks.argmax(0)).groupby(list(GLOBE.find_cells(lon, lat)))
    assert owners.nunique().max() == 1


def test_halo_wraps_in_longitude():
    lon = np.array([-179.6, -179.3, 169.6, 169.3])
    assert get_halo_mask(Region(170, 180, -5, 5), lon, 0 * lon).tolist() == [True, False] * 2


@pytest.mark.parametrize("count", [1, 30_000])
def test_spill_returns_the_points_of_each_halo_in_order(count, tmp_path):
    lon, lat = draw_positions(count)
    labels = np.arange(count)
    points = PointBatch(
        pd.DataFrame({"is_swath": [False]}),
        lon,
        lat,
        lon * lat,
        np.int32(3),
        labels,
        labels,
        labels,
    )
    spilled = SpilledBatch.write(points, StoragePath.from_path(tmp_path / "spill"))
    for box in split_globe(lon, lat, 2000):
        expected = points[get_halo_mask(box, lon, lat)]
        for name, column in (spilled.read(box) or expected[labels[:0]]).columns.items():
            np.testing.assert_array_equal(column, getattr(expected, name))
