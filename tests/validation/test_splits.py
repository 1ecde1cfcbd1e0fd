"""Groups, folds and holdout masks."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from oceangrid.numerics.sphere import to_cartesian
from oceangrid.validation.splits import (
    assign_folds,
    compute_nearest_distance_km,
    select_holdout_mask,
    split_into_groups,
)


def make_points(extent_degrees, count=5000):
    lon, lat = np.random.default_rng(0).uniform(0, extent_degrees, (2, count))
    return pd.DataFrame({"lon": lon, "lat": lat})


@pytest.mark.parametrize("extent_degrees", [10, 0.1])
def test_folds_are_balanced_and_consist_of_whole_blocks(extent_degrees):
    points = make_points(extent_degrees)
    groups = split_into_groups(points, "blocks", 5)
    folds = assign_folds(groups, 5, seed=0)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert (points.groupby(groups).lat.agg(np.ptp) < 50 / 111).all()
    np.testing.assert_allclose(np.bincount(folds), 1000, rtol=0.1)


def test_cruise_holdout_takes_whole_cruises_and_never_the_only_one():
    points = make_points(1).assign(cruise=np.arange(5000) % 10, track=0)
    is_withheld = select_holdout_mask(points, "cruises", 0.2, 0)
    assert points.cruise[is_withheld].value_counts().tolist() == [500, 500]
    assert not select_holdout_mask(points.assign(cruise=0), "cruises", 0.2, 0).any()


def test_nearest_distance_matches_exhaustive_search():
    points, targets = make_points(5, 50), pd.concat([make_points(3, 20)] * 3)
    expected = cdist(*(to_cartesian(table.lon, table.lat) for table in (points, targets))).min(1)
    np.testing.assert_allclose(compute_nearest_distance_km(points, targets), expected)


def test_stratified_split_is_65_15_20_in_every_stratum():
    points = pd.DataFrame({"stratum": np.repeat([0, 1, 2, 3], [4000, 1000, 400, 20])})
    test_mask = select_holdout_mask(points, "stratified", 0.2, 0)
    validation_mask = select_holdout_mask(points[~test_mask], "stratified", 15 / 80, 1)
    assert list(np.bincount(points.stratum[test_mask])) == [800, 200, 80, 4]
    assert list(np.bincount(points.stratum[~test_mask][validation_mask])) == [600, 150, 60, 3]
