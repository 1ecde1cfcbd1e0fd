"""A whole `oceangrid run` with a trained model at 15″, against the DenseNet rate.

The grids are real and global, and the model is trained on the real Guinea soundings. The tracks
in the mapped region are simulated: 1 km of track per 100 km².

    python benchmarks/prediction.py [WEST EAST SOUTH NORTH]
"""

import sys
import tempfile
from pathlib import Path

from harness import measure_densenet_rate, print_comparison, print_machine
from jobs import measure_run_rate, train_model, write_trained_job

DEFAULT_BOUNDS = [-170.0, -110.0, -45.0, 15.0]


def main() -> None:
    print_machine()
    bounds = [float(bound) for bound in sys.argv[1:]] or DEFAULT_BOUNDS
    with tempfile.TemporaryDirectory() as scratch_directory:
        directory = Path(scratch_directory)
        train_model(directory)
        write_trained_job(directory, "prediction", bounds)
        rate = measure_run_rate(directory, "prediction")
    print_comparison("oceangrid run", rate, "the DenseNet rate", measure_densenet_rate(), "cells/s")


if __name__ == "__main__":
    main()
