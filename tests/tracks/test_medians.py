"""Block medians."""

import numpy as np
import pandas as pd

from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.tracks.medians import compute_block_medians


def make_points(lon, lat, value, cruise="a"):
    table = pd.DataFrame({"lon": lon, "lat": lat, "value": value, "cruise": cruise})
    return table.assign(track=table.cruise, reference=0.0, residual=table.value)


def test_block_medians_match_pandas():
    rng = np.random.default_rng(0)
    points = make_points(*rng.random((3, 2000)), rng.choice(["a", "b"], 2000))
    medians = compute_block_medians(points, GridSpec.from_region(Region(0, 1, 0, 1), 0.125))

    def group_by_cell(table):
        return table.groupby([table.cruise, table.lon // 0.125, table.lat // 0.125]).residual

    assert group_by_cell(medians).size().max() == 1
    pd.testing.assert_series_equal(group_by_cell(medians).first(), group_by_cell(points).median())


def test_block_median_keeps_its_position():
    points = make_points([0.1, 0.2, 0.9], [0.3, 0.8, 0.4], [5, 900, 7])
    median = compute_block_medians(points, GridSpec.from_region(Region(0, 1, 0, 1), 1))
    assert median[["lon", "lat", "value"]].values.tolist() == [[0.9, 0.4, 7]]
