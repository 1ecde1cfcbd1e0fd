"""Scores by class."""

import pandas as pd
import pytest

from oceangrid.tasks import BATHYMETRY
from oceangrid.validation.breakdown import compute_breakdowns, label_quartiles, score_grids

WITHHELD = pd.DataFrame(
    {
        "value": [-100.0, -200.0, -300.0, -400.0],
        "grid:model": [-103.0, -196.0, -300.0, -412.0],
        "uncertainty:model": [5.0, 3.0, 1.0, 15.0],
        "distance": [0.0, 1.9, 2.0, 50.0],
    }
)


def test_score_grids_matches_manual_calculation():
    scores = score_grids(WITHHELD, BATHYMETRY)["model"]
    expected = {"n": 4, "rmse": 6.5, "mae": 4.75, "bias": -2.75, "covered": 0.75, "half_width": 6}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_distance_classes_include_their_lower_edge():
    rows = compute_breakdowns(WITHHELD, BATHYMETRY)["by distance"]
    expected = {"0-2 km": 3.5, "2-5 km": 0.0, "over 20 km": 12.0}
    assert {row["distance"]: row["mae"] for row in rows} == expected


def test_quartiles_are_equal_despite_ties():
    counts = label_quartiles(pd.Series([1, 1, 1, 1, 2, 3, 4, 9])).value_counts().to_dict()
    assert counts == dict.fromkeys(["Q1 (1 to 1)", "Q2 (1 to 1)", "Q3 (2 to 3)", "Q4 (4 to 9)"], 2)
