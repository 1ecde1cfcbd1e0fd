"""The hindcast table of docs/accuracy.md: real compilations, on seafloor that was surveyed later.

    python benchmarks/hindcast.py [AREA...] [--jobs JOB...] [--prior DIRECTORY] [--relief DIRECTORY]

Each file of `hindcast/` has a `compilation`, its `tid`, `gravity` and the `later` depths, and may
have the predicted `base` of the compilation. No file overlaps the prior's training blocks.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from harness import get_data_directory
from matplotlib.colors import LightSource
from matplotlib.figure import Figure
from scipy import ndimage

import oceangrid as og
from oceangrid.grid import tid
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.numerics.sphere import KM_PER_DEGREE

JOBS = ("improve", "update")
SUMMIT_RADIUS_KM = 8
SUMMIT_HEIGHT_M = 500  # above the median of three times that radius


def run_job(area: xr.Dataset, job: str, prior: str) -> xr.Dataset:
    """Improve the compilation with its TID grid, or update its base with its measured cells."""
    grids = {"gravity": area.gravity.assign_attrs(units="mGal")}
    if job == "improve":
        grids |= {"reference": area.compilation, "tid": area.tid}
    else:
        survey = area.compilation.where(tid.is_measured(area.tid.values))
        grids |= {"reference": area.base, "survey": survey}
    spec = to_lazy_grid(area.compilation).spec
    with tempfile.TemporaryDirectory() as directory:
        paths = {role: Path(directory, f"{role}.nc") for role in grids}
        for role, grid in grids.items():
            grid.rename(role).drop_encoding().to_netcdf(paths[role])
        recipe = {
            "task": "bathymetry",
            "region": np.round(spec.region.bounds, 7).tolist(),
            "spacing": f"{round(spec.lat.step * 3600)}s",
            "output": Path(directory, "output"),
            "tracks": {"paths": [paths.pop("survey")] if job == "update" else []},
            "grids": paths,
            "model": {"prior": prior},
        }
        return og.open(og.run(recipe).output).load()


def find_summits(seafloor: np.ndarray, cell_km: float) -> np.ndarray:
    """Mark the local maxima that stand `SUMMIT_HEIGHT_M` above their surroundings."""
    side = 2 * round(SUMMIT_RADIUS_KM / cell_km) + 1
    stride = max(side // 7, 1)
    floor = ndimage.median_filter(seafloor[::stride, ::stride], 3 * side // stride)
    floor = floor.repeat(stride, 0).repeat(stride, 1)[: len(seafloor), : seafloor.shape[1]]
    is_maximum = seafloor == ndimage.maximum_filter(seafloor, side)
    return is_maximum & (seafloor > floor + SUMMIT_HEIGHT_M)


def score_output(area: xr.Dataset, output: xr.Dataset) -> dict[str, float]:
    """Score the later cells, which may be means of several cells of the output."""
    later = area.later.values
    factor = area.lat.size // len(later)
    result, half_width, compilation = (
        grid.coarsen(lat=factor, lon=factor).mean().values
        for grid in (output.elevation, output.uncertainty, area.compilation)
    )
    is_later = np.isfinite(later)
    errors, old_errors = abs(result - later), abs(compilation - later)
    rmse, old_rmse = (np.sqrt(np.mean(values[is_later] ** 2)) for values in (errors, old_errors))
    cell_km = factor * float(area.lat[1] - area.lat[0]) * KM_PER_DEGREE
    is_summit = is_later & find_summits(np.where(is_later, later, compilation), cell_km)
    misses = np.maximum(errors - half_width, 0)
    return {
        "compilation": old_rmse,
        "ratio": rmse / old_rmse,
        "covered": np.mean(misses[is_later] == 0),
        "score": np.mean((2 * half_width + 2 / 0.05 * misses)[is_later]) / old_rmse,
        "summits": is_summit.sum(),
        "summit_squares": np.sum(errors[is_summit] ** 2),
        "old_summit_squares": np.sum(old_errors[is_summit] ** 2),
    }


def draw_relief(area: xr.Dataset, output: xr.Dataset, path: Path) -> None:
    """Draw the compilation and the result in one shading, beside the change and the error bars."""
    figure = Figure((20, 5), layout="constrained")
    axes = figure.subplots(1, 4)
    cell_m = 1000 * float(area.lat[1] - area.lat[0]) * KM_PER_DEGREE
    for axis, grid in zip(axes, (area.compilation, output.elevation), strict=False):
        shading = LightSource().hillshade(grid.values.astype(float), 10, cell_m, cell_m)
        axis.imshow(shading, "gray", origin="lower")
    og.plot_grid((output.elevation - area.compilation.values).rename("change"), axes[2], "signed")
    og.plot_grid(output.uncertainty, axes[3])
    figure.savefig(path)


def summarise_set(table: pd.DataFrame) -> pd.Series:
    """Return the geometric means, the worst ratio, and the pooled RMSE on summits."""
    totals = table.sum()
    return pd.Series(
        {
            **np.exp(np.log(table[["ratio", "score"]]).mean()),
            "worst": table.ratio.max(),
            "covered": table.covered.mean(),
            "summits": totals.summits,
            "summit_rmse": np.sqrt(totals.summit_squares / max(totals.summits, 1)),
            "old_summit_rmse": np.sqrt(totals.old_summit_squares / max(totals.summits, 1)),
        }
    )


def main() -> None:
    """Print the scores of each area, and of each set of areas."""
    parser = argparse.ArgumentParser(description=__doc__)
    directory = get_data_directory() / "hindcast"
    parser.add_argument("areas", nargs="*", default=sorted(p.stem for p in directory.glob("*.nc")))
    parser.add_argument("--jobs", nargs="+", default=JOBS, choices=JOBS)
    parser.add_argument("--prior", default="default")
    parser.add_argument("--relief", type=Path, help="a directory for a picture of each result")
    options = parser.parse_args()
    rows = {}
    for job in options.jobs:
        for name in options.areas:
            area = xr.load_dataset(directory / f"{name}.nc")
            if job == "update" and "base" not in area:
                continue
            output = run_job(area, job, options.prior)
            set_name = name.partition("_")[0] if "_" in name else "blocks"
            rows[job, set_name, name] = score_output(area, output)
            if options.relief:
                draw_relief(area, output, options.relief / f"{name}-{job}.png")
    table = pd.DataFrame.from_dict(rows, "index")
    print(table.iloc[:, :4].round(3).to_string())
    print(table.groupby(level=[0, 1]).apply(summarise_set).round(3).to_string())


if __name__ == "__main__":
    main()
