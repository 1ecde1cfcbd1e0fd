"""The compare command."""

import pandas as pd
import pytest
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app


def test_compare_scores_every_method_on_the_same_buffered_points(job, files, tmp_path):
    recipe = job.write_recipe(tmp_path / "recipe.toml", compare={"truth": str(files / "truth.nc")})
    options = ["--methods", "hybrid,kriging", "--fold", 0, "--fold", 3, "--buffer-km", 5]
    arguments = ["compare", recipe, *options, "--out", tmp_path / "comparison"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert "RMSE by distance" in result.stdout
    scores = pd.read_csv(tmp_path / "comparison" / "scores.csv", index_col="grid")
    assert list(scores.rmse.sort_values().index) == ["truth", "hybrid", "kriging", "reference"]
    assert scores.n.nunique() == 1
    assert (scores.rmse_low < scores.rmse).all()
    assert scores.change_high["hybrid"] < 0
    distances = pd.read_csv(tmp_path / "comparison" / "scores-by-distance.csv").distance
    assert set(distances).isdisjoint({"0-2 km", "2-5 km"})
    with pytest.raises(og.RecipeError, match="Did you mean 'kriging'"):
        og.compare(recipe, ["krigging"])
