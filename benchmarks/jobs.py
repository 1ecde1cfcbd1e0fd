"""Jobs on the real global grids with simulated tracks, shared by the benchmarks of whole runs."""

import json
from pathlib import Path

import numpy as np
from harness import generate_straight_tracks, get_data_directory, measure_run, run_shell

import oceangrid as og
from oceangrid.numerics.sphere import KM_PER_DEGREE

GRID_FILE_NAMES = {
    "reference": "ETOPO1_0.1.grd",
    "gravity": "egm2008_gravity_5m.nc",
    "sediment": "GlobSed.nc",
}
# The simulated tracks lack the relief that the model predicts, so the gate would hold it back.
TRAINED_MODEL_TOML = '[model]\ntrained = "model"\n[release]\nmargin = 0.99\n'
FIXED_TILE_TOML = "[compute]\ntile = 2048\n"
_AREA_PER_SOUNDING_KM2 = 100


def get_grid_path(role: str) -> Path:
    """Return the path of the global grid for `role`."""
    return get_data_directory() / "global" / GRID_FILE_NAMES[role]


def write_recipe(
    path: Path, bounds: list[float], tracks: str | Path, extra_toml: str = "", spacing: str = "15s"
) -> None:
    """Write a recipe on the global grids. Its output is named after the stem of `path`."""
    lines = [
        'task = "bathymetry"',
        f"region = {bounds}",
        f'spacing = "{spacing}"',
        f'output = "{path.stem}"',
        "[grids]",
        *(f"{role} = {json.dumps(str(get_grid_path(role)))}" for role in GRID_FILE_NAMES),
        "[tracks]",
        f"paths = {json.dumps(str(tracks))}",
        extra_toml,
    ]
    path.write_text("\n".join(lines))


def train_model(directory: Path) -> None:
    """Train on the real Guinea soundings, into the output that `TRAINED_MODEL_TOML` names."""
    soundings = get_data_directory() / "guinea" / "guinea.txt"
    validation_toml = '[validation]\nsplit = "none"'
    write_recipe(directory / "model.toml", [-15, 5, -4, 4], soundings, validation_toml)
    run_shell("oceangrid run model.toml", directory)


def write_tracks(path: Path, bounds: list[float], point_count: int, seed: int = 0) -> None:
    """Write ocean soundings as Parquet: the reference plus a sinusoid of 300 m amplitude."""
    tracks = generate_straight_tracks(bounds, point_count, seed)
    reference = og.sample(og.read_grid(get_grid_path("reference")), tracks.lon, tracks.lat)
    residual = 300 * np.sin(40 * tracks.lon) * np.cos(31 * tracks.lat)
    tracks = tracks.assign(elevation=reference + residual, cruise=path.stem + tracks.cruise)
    tracks[reference < -100].to_parquet(path, index=False)


def write_short_cruise(path: Path) -> None:
    """Write one cruise that crosses 2° of the South Pacific."""
    write_tracks(path, [-131, -129, -21, -19], 1, seed=1)


def write_trained_job(
    directory: Path, name: str, bounds: list[float], extra_toml: str = ""
) -> None:
    """Write the recipe `name` for the trained model, with 1 km of track per 100 km²."""
    west, east, south, north = bounds
    equal_area_height = np.degrees(np.ptp(np.sin(np.radians([south, north]))))
    area_km2 = (east - west) * equal_area_height * KM_PER_DEGREE**2
    write_tracks(directory / f"{name}.parquet", bounds, int(area_km2 / _AREA_PER_SOUNDING_KM2))
    write_recipe(
        directory / f"{name}.toml", bounds, f"{name}.parquet", TRAINED_MODEL_TOML + extra_toml
    )


def count_ocean_cells(output: Path) -> int:
    """Count the predicted and the measured cells of an output's latest version."""
    cell_counts = og.info(output)["cells"]
    return cell_counts["predicted"] + cell_counts["measured"]


def measure_run_rate(directory: Path, name: str) -> float:
    """Run the recipe `name` into an empty output, and return ocean cells per second."""
    seconds = measure_run(directory, name).seconds
    return count_ocean_cells(directory / name) / seconds
