"""Write the format-1 archives. Run it with oceangrid installed from commit 5e2bd04.

    python generate.py WORK_DIRECTORY

All data is simulated. Each archive holds one output; `inputs.tar.xz` holds the input files and
`recipes.json`, the recipe of each output with paths relative to the archive's root.
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import ndimage

import oceangrid as og
from oceangrid.methods import trend, trials
from oceangrid.methods.networks import convolutional
from oceangrid.studies.world import World

TRAINING = {"steps": 60, "members": 2, "width": 2}
DEPTH_TRACKS = {"paths": ["elevation/*.xyz"]}
GRAVITY_TRACKS = {"paths": ["gravity/*.xyz"]}
COMMON = {"task": "bathymetry", "region": [-30.6, -29.4, -0.6, 0.6], "spacing": "1m"}
GRIDS = {"reference": "reference.nc", "gravity": "gravity.nc"}
GRAVITY_GRIDS = {"reference": "gravity.nc", "bathymetry": "truth.nc"}
RECIPES = {
    "hybrid-reference": {"grids": GRIDS | {"reference": "displaced.nc"}, "model": TRAINING},
    "hybrid-erased": {
        "grids": GRIDS | {"reference": "compiled.nc", "tid": "tid.nc"},
        "model": TRAINING,
    },
    "hybrid-ships": {"grids": {"gravity": "gravity.nc"}, "model": TRAINING},
    "hybrid-gravity": {
        "task": "gravity",
        "grids": GRAVITY_GRIDS,
        "tracks": GRAVITY_TRACKS,
        "model": TRAINING,
    },
    "kriging": {"grids": {"reference": "reference.nc"}, "model": {"method": "kriging"}},
    "ggm": {"grids": {"gravity": "gravity.nc"}, "model": {"method": "ggm"}},
    "densenet": {
        "grids": GRIDS,
        "model": {"method": "densenet", "epochs": 1, "stride": 4, "precision": "float32"},
    },
    "mlp": {
        "task": "gravity",
        "grids": GRAVITY_GRIDS | {"geoid": "geoid.nc", "sediment": "sediment.nc"},
        "tracks": GRAVITY_TRACKS,
        "model": {"method": "mlp", "hidden": [4], "epochs": 2, "precision": "float32"},
    },
}


def write_inputs() -> None:
    """Write the simulated grids and tracks into the current directory."""
    seafloor = World.simulate()
    tracks = seafloor.cruises(32).query("abs(lon + 30) < 0.59 and abs(lat) < 0.59")
    truth = seafloor.grid("elevation", 1 / 60, 110)
    coarse = seafloor.grid("elevation", 3 / 60, 110)
    gravity = seafloor.grid("altimetry", 1 / 60, 110)
    is_measured = xr.zeros_like(truth, bool)
    rows = np.abs(truth.lat.values - tracks.lat.to_numpy()[:, None]).argmin(1)
    columns = np.abs(truth.lon.values - tracks.lon.to_numpy()[:, None]).argmin(1)
    is_compiled = (tracks.cruise < "cruise24").to_numpy()
    is_measured.values[rows[is_compiled], columns[is_compiled]] = True
    near_tracks = ndimage.binary_dilation(is_measured.values)
    grids = {
        "truth": truth,
        "gravity": gravity,
        "reference": seafloor.grid("blurred elevation", 3 / 60, 110),
        "displaced": coarse.assign_coords(lat=coarse.lat + 1.5 / 60),
        "compiled": truth.where(near_tracks, seafloor.grid("blurred elevation", 1 / 60, 110)),
        "tid": xr.where(is_measured, 10, 40).astype("i1").drop_attrs(deep=False),
        "geoid": (gravity / 100).assign_attrs(units="m"),
        "sediment": (abs(coarse) / 20).assign_attrs(units="m"),
    }
    for name, grid in grids.items():
        rounded = grid if name == "tid" else grid.round(2 if name == "geoid" else 1)
        rounded.rename(name).to_netcdf(f"{name}.nc", engine="scipy")
    for quantity in ("elevation", "gravity"):
        Path(quantity).mkdir()
        for name, cruise in tracks.groupby("cruise"):
            np.savetxt(f"{quantity}/{name}.xyz", cruise[["lon", "lat", quantity]], "%.5f")


def patch_release() -> None:
    """Shrink the files, and make every stored parameter matter. The stored layout is untouched."""
    save_figure = Figure.savefig
    Figure.savefig = lambda self, file, **options: save_figure(self, file, **options | {"dpi": 12})
    # Inner folds of so small a job give some steps zero weight, which would hide their parameters.
    trend.earned_gain = trials.earned_gain = lambda *_: 0.8
    export_weights = convolutional.weights_of

    def export_binary_weights(network: object) -> dict[str, np.ndarray]:
        return {
            name: np.sign(values) * abs(values).mean() if values.size > 2000 else values
            for name, values in export_weights(network).items()
        }

    convolutional.weights_of = export_binary_weights


def write_archive(target: Path, members: list[Path]) -> None:
    """Write `members` to an xz-compressed tar file."""
    with tarfile.open(target, "w:xz") as archive:
        for member in members:
            archive.add(member, filter=lambda entry: entry.replace(uname="", gname="", deep=False))


def main() -> None:
    """Run every recipe in the directory that the command line names, and archive the results."""
    archive_directory = Path(__file__).resolve().parent
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    patch_release()
    write_inputs()
    recipes = {
        name: COMMON | {"tracks": DEPTH_TRACKS, "output": name} | changes
        for name, changes in RECIPES.items()
    }
    Path("recipes.json").write_text(json.dumps(recipes, indent=1))
    write_archive(archive_directory / "inputs.tar.xz", sorted(Path().iterdir()))
    for name, recipe in recipes.items():
        if name == "kriging":  # an earlier version with fewer cruises, so that there is a ledger
            og.run(recipe | {"tracks": {"paths": ["elevation/cruise[01]*.xyz"]}})
        og.run(recipe)
        shutil.rmtree(f"{name}/cache")
        write_archive(archive_directory / f"{name}.tar.xz", [Path(name)])


if __name__ == "__main__":
    main()
