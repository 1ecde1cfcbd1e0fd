"""Write the format-2 archives. Run it with oceangrid installed from commit 1d035ec.

PYTHONPATH=tests/data python tests/data/format2/generate.py WORK_DIRECTORY
"""

from pathlib import Path

import archives
from archives import GRAVITY_GRIDS, GRAVITY_TRACKS, GRIDS

from oceangrid.analysis.synthetic import SyntheticSeafloor

TRAINING = {"steps": 150, "members": 2}
RECIPES = {
    "hybrid-reference": {"grids": GRIDS | {"reference": "displaced.nc"}, "model": TRAINING},
    "hybrid-compiled": {
        "grids": GRIDS | {"reference": "compiled.nc", "tid": "tid.nc"},
        "model": TRAINING,
    },
    "hybrid-tid": {
        "region": [-30.4, -29.6, -0.4, 0.4],
        "spacing": "30s",
        "grids": GRIDS | {"reference": "fine-compiled.nc", "tid": "fine-tid.nc"},
        "tracks": None,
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
}


def main() -> None:
    """Run every recipe in the directory that the command line names, and archive the results."""
    archive_directory = Path(__file__).resolve().parent
    archives.enter_work_directory()
    seafloor = SyntheticSeafloor.simulate()
    cruises = seafloor.simulate_cruises(32)
    archives.write_inputs(seafloor.build_grid, cruises)
    truth = seafloor.build_grid("elevation", 1 / 120, 70)
    blurred = seafloor.build_grid("blurred elevation", 1 / 120, 70)
    tracks = cruises.query("abs(lon + 30) < 0.59 and abs(lat) < 0.59")
    compiled, tid = archives.simulate_compilation(truth, blurred, tracks)
    archives.write_grids({"fine-compiled": compiled, "fine-tid": tid})
    archives.archive_outputs(archive_directory, RECIPES)


if __name__ == "__main__":
    main()
