"""Write the format-1 archives. Run it with oceangrid installed from commit 5e2bd04.

PYTHONPATH=tests/data python tests/data/format1/generate.py WORK_DIRECTORY
"""

from pathlib import Path

import archives
import numpy as np
from archives import GRAVITY_GRIDS, GRAVITY_TRACKS, GRIDS
from matplotlib.figure import Figure

from oceangrid.methods import trend, trials
from oceangrid.methods.networks import convolutional
from oceangrid.studies.world import World

TRAINING = {"steps": 60, "members": 2, "width": 2}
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


def main() -> None:
    """Run every recipe in the directory that the command line names, and archive the results."""
    archive_directory = Path(__file__).resolve().parent
    archives.enter_work_directory()
    patch_release()
    seafloor = World.simulate()
    archives.write_inputs(seafloor.grid, seafloor.cruises(32))
    archives.archive_outputs(archive_directory, RECIPES)


if __name__ == "__main__":
    main()
