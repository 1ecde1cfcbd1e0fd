"""The true squared error that a planned route removes, from surveys of simulated seafloors.

The zigzag baseline has the planned route's length, and is the best of 4, 8 and 16 turns.
"""

import logging
import sys
import tempfile
from pathlib import Path

import oceangrid as og
from oceangrid.analysis.synthetic import SyntheticSeafloor
from oceangrid.parallel.cluster import connect_cluster

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import Job, write_simulated_inputs
from survey_simulation import (
    SWATH_DEPTH_RATIO,
    build_zigzag_route,
    compute_route_length_km,
    measure_error_reduction,
)

ENDPOINTS_BY_SEED = {
    11: ((-30.8, -1.0), (-28.6, 0.6)),
    12: ((-30.6, 1.0), (-28.8, -1.0)),
    13: ((-29.8, -1.3), (-29.4, 1.3)),
    14: ((-30.9, 0.1), (-28.5, -0.1)),
}
SPARE_HOURS = 24
ZIGZAG_TURN_COUNTS = (4, 8, 16)

if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    for seed, endpoints in ENDPOINTS_BY_SEED.items():
        with tempfile.TemporaryDirectory() as scratch_directory, connect_cluster() as client:
            seafloor = SyntheticSeafloor.simulate(seed=seed)
            directory = Path(scratch_directory)
            files = write_simulated_inputs(seafloor, directory)
            job = Job(seafloor, files, directory / "out", client)
            job.run(model=None)
            result = og.plan_survey(job.output, *endpoints, SPARE_HOURS, swath=SWATH_DEPTH_RATIO)
            planned = result.tables["waypoints"][["lon", "lat"]].to_numpy()
            length_km = compute_route_length_km(planned)
            direct_km = compute_route_length_km(endpoints)
            zigzags = [
                build_zigzag_route(*endpoints, length_km, count) for count in ZIGZAG_TURN_COUNTS
            ]
            planned_error, direct_error, *zigzag_errors = (
                measure_error_reduction(job, seafloor, route, directory / str(index))
                for index, route in enumerate([planned, endpoints, *zigzags])
            )
        print(
            f"Seed {seed}: planned {length_km:.0f} km, direct {direct_km:.0f} km. "
            f"Squared error removed: {planned_error / direct_error:.1f}× the direct route's, "
            f"{planned_error / max(zigzag_errors):.1f}× the best zigzag's",
            flush=True,
        )
