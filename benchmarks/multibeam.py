"""The multibeam table of docs/accuracy.md: the gaps between simulated transits, cell by cell.

    python benchmarks/multibeam.py [AREA...] [--jobs JOB...]

Each file of `multibeam/` holds real multibeam `elevation` and `gravity` on a 15″ grid, the number
(`line`) and `tid` of simulated transits, and GMT grids from all the transits (`compilation`) and
from two thirds of them (`older`).
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from harness import get_data_directory

import oceangrid as og
from oceangrid.grid.tid import PREDICTED

AREAS = ("marathon", "atlantis", "clipperton", "blanco", "mariana", "hatteras")
JOBS = ("soundings", "compilation", "update", "together")
SPACING_DEGREES = 1 / 240
AREA_OFFSET_DEGREES = 6  # between the west edges of the areas when they form one job


def compute_bounds(area: xr.Dataset) -> list[float]:
    """Return the west, east, south and north edges of the cells."""
    return [
        round(float(axis[index]) + sign * SPACING_DEGREES / 2, 9)
        for axis in (area.lon, area.lat)
        for index, sign in ((0, -1), (-1, 1))
    ]


def build_gravity(area: xr.Dataset) -> xr.DataArray:
    """Return the area's gravity on a 30″ grid."""
    return area.gravity.coarsen(lon=2, lat=2).mean().assign_attrs(units="mGal")


def select_cells(area: xr.Dataset, mask: xr.DataArray) -> pd.DataFrame:
    """Return the lon, lat, elevation and line of the cells in `mask`, each line in order."""
    cells = area[["elevation", "line"]].to_dataframe(["lat", "lon"]).reset_index()
    tracks = [
        track.sort_values("lon" if np.ptp(track.lon) >= np.ptp(track.lat) else "lat", kind="stable")
        for _, track in cells[mask.values.ravel()].groupby("line")
    ]
    return pd.concat(tracks or [cells[:0]])


def build_recipe(area: xr.Dataset, job: str, directory: Path) -> dict:
    """Write the inputs of one job, and return its recipe."""
    is_sounded = area.line > 0
    is_track = is_sounded & (job != "compilation")
    grids = {"gravity": build_gravity(area)}
    if job == "update":
        is_track &= (area.line - 1) // 2 % 3 == 2  # the transits that `older` lacks
    if job != "soundings":
        grids["reference"] = area.older if job == "update" else area.compilation
        grids["tid"] = area.tid.where(is_sounded & ~is_track, PREDICTED)
    for role, grid in grids.items():
        grid.rename(role).drop_encoding().to_netcdf(directory / f"{role}.nc")
    recipe = {
        "task": "bathymetry",
        "region": compute_bounds(area),
        "spacing": "15s",
        "output": directory / "output",
        "grids": {role: directory / f"{role}.nc" for role in grids},
    }
    for line, track in select_cells(area, is_track).groupby("line"):
        np.savetxt(directory / f"line{line:02}.xyz", track[["lon", "lat", "elevation"]], "%.6f")
        recipe["tracks"] = {"paths": [directory / "*.xyz"]}
    return recipe


def run_job(area: xr.Dataset, job: str) -> xr.Dataset:
    """Run one job on one area, and return its grid."""
    with tempfile.TemporaryDirectory() as directory:
        return og.open(og.run(build_recipe(area, job, Path(directory))).output).load()


def predict_together(areas: list[xr.Dataset]) -> list[xr.Dataset]:
    """Train one model on the soundings of all `areas`, moved in longitude, and predict each."""
    areas = [
        area.assign_coords(lon=area.lon - compute_bounds(area)[0] + index * AREA_OFFSET_DEGREES)
        for index, area in enumerate(areas)
    ]
    bounds = np.array([compute_bounds(area) for area in areas])
    region = [0, bounds[:, 1].max(), bounds[:, 2].min(), bounds[:, 3].max()]
    step = 2 * SPACING_DEGREES
    lon, lat = (np.arange(low + step / 2, high, step) for low, high in (region[:2], region[2:]))
    empty = np.full((len(lat), len(lon)), np.nan, np.float32)
    gravity = xr.DataArray(empty, {"lat": lat, "lon": lon}, ("lat", "lon"))
    tracks = []
    for index, area in enumerate(areas):
        part = build_gravity(area).reindex_like(gravity, method="nearest", tolerance=step / 2)
        gravity = gravity.fillna(part)
        cells = select_cells(area, area.line > 0)
        tracks.append(cells.assign(cruise=f"{index}-" + cells.pop("line").astype(str)))
    grids = {"gravity": gravity.assign_attrs(units="mGal")}
    model = og.fit(grids, pd.concat(tracks), spacing="15s", region=region, split="none")
    return [model.predict(grids, list(area_bounds)).load() for area_bounds in bounds]


def score_gaps(area: xr.Dataset, output: xr.Dataset) -> dict[str, float]:
    """Return the RMSE in the gaps (m), that of GMT, and the coverage of the 95% intervals."""
    is_gap = ((area.line <= 0) & area.elevation.notnull()).values
    error, gmt_error = (
        (grid.values - area.elevation.values)[is_gap]
        for grid in (output.elevation, area.compilation)
    )
    rmse, gmt_rmse = (float(np.sqrt(np.mean(values**2))) for values in (error, gmt_error))
    coverage = float(np.mean(abs(error) <= output.uncertainty.values[is_gap]))
    return {"rmse": rmse, "gmt": gmt_rmse, "ratio": rmse / gmt_rmse, "covered": coverage}


def main() -> None:
    """Print the scores of each job, and the geometric mean of its ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS)
    parser.add_argument("--jobs", nargs="+", default=JOBS, choices=JOBS)
    options = parser.parse_args()
    directory = get_data_directory() / "multibeam"
    areas = [xr.load_dataset(directory / f"{name}.nc") for name in options.areas]
    for job in options.jobs:
        outputs = (
            predict_together(areas) if job == "together" else [run_job(area, job) for area in areas]
        )
        table = pd.DataFrame(map(score_gaps, areas, outputs, strict=True), options.areas)
        print(f"{job}: ratio {np.exp(np.log(table.ratio).mean()):.3f}\n{table.round(3)}\n")


if __name__ == "__main__":
    main()
