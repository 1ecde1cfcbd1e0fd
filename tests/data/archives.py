"""What the generators of the stored-format archives share. It must run with every release.

All data is simulated. Each archive holds one output; `inputs.tar.xz` holds the input files and
`recipes.json`, the recipe of each output with paths relative to the archive's root.
"""

import json
import os
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

import oceangrid as og

COMMON = {
    "task": "bathymetry",
    "region": [-30.6, -29.4, -0.6, 0.6],
    "spacing": "1m",
    "tracks": {"paths": ["elevation/*.xyz"]},
}
GRAVITY_TRACKS = {"paths": ["gravity/*.xyz"]}
GRIDS = {"reference": "reference.nc", "gravity": "gravity.nc"}
GRAVITY_GRIDS = {"reference": "gravity.nc", "bathymetry": "truth.nc"}

type GridBuilder = Callable[[str, float, float], xr.DataArray]


def simulate_compilation(
    truth: xr.DataArray, blurred: xr.DataArray, tracks: pd.DataFrame
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return a reference that contains the first 24 cruises of `tracks`, and its TID grid."""
    is_measured = xr.zeros_like(truth, bool)
    rows = np.abs(truth.lat.values - tracks.lat.to_numpy()[:, None]).argmin(1)
    columns = np.abs(truth.lon.values - tracks.lon.to_numpy()[:, None]).argmin(1)
    is_compiled = (tracks.cruise < "cruise24").to_numpy()
    is_measured.values[rows[is_compiled], columns[is_compiled]] = True
    near_tracks = ndimage.binary_dilation(is_measured.values)
    tid = xr.where(is_measured, 10, 40).astype("i1").drop_attrs(deep=False)
    return truth.where(near_tracks, blurred), tid


def write_grids(grids: dict[str, xr.DataArray]) -> None:
    """Write each grid, rounded so that it compresses, into the current directory."""
    for name, grid in grids.items():
        rounded = grid if "tid" in name else grid.round(2 if name == "geoid" else 1)
        rounded.rename(name).to_netcdf(f"{name}.nc", engine="scipy")


def write_inputs(build_grid: GridBuilder, cruises: pd.DataFrame) -> None:
    """Write the simulated grids and tracks into the current directory."""
    tracks = cruises.query("abs(lon + 30) < 0.59 and abs(lat) < 0.59")
    truth = build_grid("elevation", 1 / 60, 110)
    coarse = build_grid("elevation", 3 / 60, 110)
    gravity = build_grid("altimetry", 1 / 60, 110)
    blurred = build_grid("blurred elevation", 1 / 60, 110)
    compiled, tid = simulate_compilation(truth, blurred, tracks)
    write_grids(
        {
            "truth": truth,
            "gravity": gravity,
            "reference": build_grid("blurred elevation", 3 / 60, 110),
            "displaced": coarse.assign_coords(lat=coarse.lat + 1.5 / 60),
            "compiled": compiled,
            "tid": tid,
            "geoid": (gravity / 100).assign_attrs(units="m"),
            "sediment": (abs(coarse) / 20).assign_attrs(units="m"),
        }
    )
    for quantity in ("elevation", "gravity"):
        Path(quantity).mkdir()
        for name, cruise in tracks.groupby("cruise"):
            np.savetxt(f"{quantity}/{name}.xyz", cruise[["lon", "lat", quantity]], "%.5f")


def write_archive(target: Path, members: list[Path]) -> None:
    """Write `members` to an xz-compressed tar file."""
    with tarfile.open(target, "w:xz") as archive:
        for member in members:
            archive.add(member, filter=lambda entry: entry.replace(uname="", gname="", deep=False))


def enter_work_directory() -> None:
    """Create the directory that the command line names, and make it the current one."""
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])


def archive_outputs(archive_directory: Path, changes_by_name: dict[str, dict]) -> None:
    """Archive the current directory's inputs; then run each recipe, and archive its output."""
    recipes = {
        name: {key: value for key, value in (COMMON | changes).items() if value} | {"output": name}
        for name, changes in changes_by_name.items()
    }
    Path("recipes.json").write_text(json.dumps(recipes, indent=1))
    write_archive(archive_directory / "inputs.tar.xz", sorted(Path().iterdir()))
    for name, recipe in recipes.items():
        if name == "kriging":  # an earlier version with fewer cruises, so that there is a ledger
            og.run(recipe | {"tracks": {"paths": ["elevation/cruise[01]*.xyz"]}})
        og.run(recipe)
        shutil.rmtree(f"{name}/cache")
        write_archive(archive_directory / f"{name}.tar.xz", [Path(name)])
