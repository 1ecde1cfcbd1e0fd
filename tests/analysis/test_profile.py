"""Profiles along a great circle."""

import numpy as np
import pytest

import oceangrid as og


def test_profile_scores_withheld_points_with_holdout_model(published):
    result = og.profile(published.output, (-31.8, 0), "-28.2/0", within_km=250)
    errors = result.tables["errors"].set_index(["points", "grid"]).rmse
    scores = published.result.validation["scores"]
    assert errors["withheld", "model"] == pytest.approx(scores["model"]["rmse"], rel=1e-3)
    line = result.tables["line"]
    expected = og.sample(published.grid.elevation, line.lon, line.lat)
    np.testing.assert_allclose(line["grid:model"], expected, atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"within_km": 0}, "within_km=0"), ({"end": "1/95"}, "end='1/95'")]
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(og.ParameterError, match=message):
        og.profile("unused", **({"start": "0/0", "end": "1/1"} | arguments))
