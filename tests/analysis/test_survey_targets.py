"""The search for discrepancy targets."""

import json

import numpy as np
import pytest

import oceangrid as og
from oceangrid.analysis import survey_targets


def test_targets_do_not_depend_on_blocks(published, client, monkeypatch):
    whole = og.targets(published.output, client=client)
    monkeypatch.setattr(survey_targets, "_BLOCK_SIDE", 50)
    tiled = og.targets(published.grid, client=client)
    areas = [np.sort(result.tables["targets"].area_km2) for result in (whole, tiled)]
    np.testing.assert_allclose(*areas, rtol=0.01)
    overall = whole.tables["thresholds"].iloc[0]
    assert 0 < overall.iou_percent < overall.overlap_percent < 100
    assert overall.area_km2 == pytest.approx(areas[0].sum())
    empty_result = og.targets(published.grid, difference=1e5, client=client)
    assert json.loads(empty_result.files["targets.geojson"])["features"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"difference": -1}, "difference=-1"), ({"percentile": 100}, "percentile=100")],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(og.ParameterError, match=message):
        og.targets("unused", **arguments)
