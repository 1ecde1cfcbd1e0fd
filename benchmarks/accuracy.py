"""The tables of docs/accuracy.md: `oceangrid compare` on each recipe, and GMT on the same folds.

    python benchmarks/accuracy.py [RECIPE [COMPARE OPTIONS...]]

GMT removes the reference, takes block medians, constrains the residual to zero beyond 10 km from
the data, runs `surface`, and restores the reference.
"""

import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import get_data_directory, run_shell

import oceangrid as og
from oceangrid.analysis.method_comparison import BLOCK_BUFFER_KM
from oceangrid.config.recipe import Recipe, load_recipe
from oceangrid.validation.bootstrap import compute_bootstrap_intervals
from oceangrid.validation.splits import compute_nearest_distance_km, split_into_groups

RECIPE_DIRECTORY = Path(__file__).resolve().parent / "recipes"
DEFAULT_RECIPE_NAMES = ("izu-bonin", "guinea", "indian-ocean")
TENSIONS_BY_TASK = {"bathymetry": 0.35, "gravity": 0.25}
ZERO_RESIDUAL_DISTANCE_KM = 10


def predict_gmt_residuals(
    recipe: Recipe, train_points: pd.DataFrame, test_points: pd.DataFrame, directory: Path
) -> np.ndarray:
    """Grid the residuals of `train_points` with `gmt surface`, and sample it at `test_points`."""
    coarse_spec = recipe.spec.coarsen(3)
    lon, lat = np.meshgrid(coarse_spec.lon.values, coarse_spec.lat.values)
    nodes = pd.DataFrame({"lon": lon.ravel(), "lat": lat.ravel(), "residual": 0.0})
    is_distant = compute_nearest_distance_km(nodes, train_points) > ZERO_RESIDUAL_DISTANCE_KM
    constraints = pd.concat([train_points[list(nodes)], nodes[is_distant]])
    constraints.to_numpy().tofile(directory / "constraints.bin")
    grid_options = "-R{}/{}/{}/{}".format(*recipe.region.bounds) + f" -I{60 * recipe.spacing:g}m"
    run_shell(
        f"gmt blockmedian constraints.bin -bi3d -bo3d {grid_options} | "
        f"gmt surface -bi3d {grid_options} -T{TENSIONS_BY_TASK[recipe.task.name]} -Gsurface.nc",
        directory,
    )
    return og.sample(og.read_grid(directory / "surface.nc"), test_points.lon, test_points.lat)


def score_gmt(recipe: Recipe, points: pd.DataFrame, directory: Path) -> None:
    """Print GMT's errors on the folds of `points`, the table that `oceangrid compare` writes."""
    reference = og.read_grid(recipe.grids["reference"].path.url, recipe.task.quantity)
    points = points.assign(residual=points.value - og.sample(reference, points.lon, points.lat))
    buffer_km = BLOCK_BUFFER_KM if recipe.validation.split == "blocks" else 0
    scored = points.dropna(subset="grid:reference").assign(**{"grid:GMT": np.nan})
    for fold, test_points in scored.groupby("fold"):
        is_outside_buffer = compute_nearest_distance_km(points, test_points) > buffer_km
        train_points = points[(points.fold != fold) & is_outside_buffer].dropna(subset="residual")
        residuals = predict_gmt_residuals(recipe, train_points, test_points, directory)
        scored.loc[test_points.index, "grid:GMT"] = test_points["grid:reference"] + residuals
    errors = scored["grid:GMT"] - scored.value
    groups = split_into_groups(scored, recipe.validation.split, recipe.validation.folds)
    interval = compute_bootstrap_intervals(scored, groups).loc["GMT"]
    print(
        f"GMT: RMSE {np.sqrt((errors**2).mean()):.2f} ({interval.rmse_low:.2f} to "
        f"{interval.rmse_high:.2f}), MAE {errors.abs().mean():.2f}\n",
        flush=True,
    )


def score_recipe(name: str, compare_options: list[str], directory: Path) -> None:
    """Print the errors of oceangrid's methods and of GMT on the recipe `name`."""
    path = RECIPE_DIRECTORY / f"{name}.toml"
    command = shlex.join(["oceangrid", "compare", str(path), *compare_options, "--out", name])
    print(name, run_shell(command, directory))
    score_gmt(load_recipe(path), pd.read_csv(directory / name / "points.csv"), directory)


def main() -> None:
    if not (RECIPE_DIRECTORY / "data").exists():
        (RECIPE_DIRECTORY / "data").symlink_to(get_data_directory())
    with tempfile.TemporaryDirectory() as scratch_directory:
        for name in sys.argv[1:2] or DEFAULT_RECIPE_NAMES:
            score_recipe(name, sys.argv[2:], Path(scratch_directory))


if __name__ == "__main__":
    main()
