"""Simulation of a survey along a route, to measure how much error it removes."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import oceangrid as og
from oceangrid.analysis.great_circle import GreatCircleLine
from oceangrid.numerics.sphere import KM_PER_DEGREE

SWATH_DEPTH_RATIO = 3.5  # swath width divided by depth
BEAM_SPACING_KM = 1.5


def sample_route(waypoints, step_km=1.5):
    """Sample the great circles between `waypoints` at intervals of `step_km`."""
    legs = pairwise(waypoints)
    return pd.concat(
        [GreatCircleLine.from_endpoints(*leg).sample_points(step_km).iloc[:-1] for leg in legs]
    )


def compute_route_length_km(waypoints):
    return sum(GreatCircleLine.from_endpoints(*leg).length_km for leg in pairwise(waypoints))


def build_zigzag_route(start, end, total_km, turn_count):
    """Build a zigzag of length `total_km` about the direct line. Valid near the equator."""
    start, end = np.array(start), np.array(end)
    normal = (end - start)[::-1] * [-1, 1] / np.linalg.norm(end - start)
    turn_index = np.arange(turn_count)[:, None]
    midpoints = start + (turn_index + 0.5) / turn_count * (end - start)

    def build_route(amplitude):
        return np.vstack([start, midpoints + amplitude * (-1) ** turn_index * normal, end])

    return build_route(
        brentq(lambda amplitude: compute_route_length_km(build_route(amplitude)) - total_km, 0, 10)
    )


def simulate_soundings(seafloor, waypoints):
    """Simulate multibeam soundings along `waypoints`, in random order."""
    path = sample_route(np.asarray(waypoints))[["lon", "lat"]].to_numpy()
    heading = np.gradient(path, axis=0)
    normal = heading[:, ::-1] * [-1, 1] / np.linalg.norm(heading, axis=1)[:, None] / KM_PER_DEGREE
    offset_km = np.arange(-7, 8) * BEAM_SPACING_KM
    depth = -seafloor.sample_field("elevation", *path.T)
    is_in_swath = abs(offset_km) <= SWATH_DEPTH_RATIO * depth[:, None] / 2000
    lon, lat = (path[:, None] + offset_km[:, None] * normal[:, None])[is_in_swath].T
    truth = seafloor.sample_field("elevation", lon, lat)
    noise = np.random.default_rng(0).normal(0, 1, len(lon)) * (3 + 0.004 * abs(truth))
    table = pd.DataFrame({"lon": lon, "lat": lat, "elevation": truth + noise, "cruise": "survey"})
    return table[truth < -10].sample(frac=1, random_state=0)


def measure_error_reduction(job, seafloor, waypoints, directory):
    """Compute the reduction in squared error, in m² km², from rerunning `job` with a new survey."""
    directory.mkdir(parents=True)
    simulate_soundings(seafloor, waypoints).to_parquet(directory / "survey.parquet")
    tracks = {"paths": [*job.base["tracks"]["paths"], str(directory / "survey.parquet")]}
    updated = job.run_and_open(
        output=str(directory / "out"), tracks=tracks, model={"trained": str(job.output)}
    )
    truth = seafloor.build_grid("elevation", 1 / 60, 200).values
    before, after = (
        (grid.elevation.values - truth)[truth < 0] ** 2 for grid in (og.open(job.output), updated)
    )
    return float((before - after).sum() * (KM_PER_DEGREE / 60) ** 2)
