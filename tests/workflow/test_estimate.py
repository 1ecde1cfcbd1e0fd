"""The dry run's sample of the coverage, and its byte counts."""

import numpy as np
import pytest
from support import make_grid

import oceangrid as og
from oceangrid.config.recipe import load_recipe
from oceangrid.workflow.coverage import MEASURED_RADIUS, JobCoverage
from oceangrid.workflow.plan import JobPlan

STEP = 1 / 240
AXIS = (np.arange(960) + 0.5) * STEP


def count_bytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


def evaluate_relief(lon, lat):
    return np.sin(9 * lon + 2 * np.sin(5 * lat)) * np.cos(7 * lat)


def select_swaths(lon):
    """One north-south swath of 15 cells in every 60."""
    return lon // STEP % 60 < 15


@pytest.fixture(scope="module")
def dense_recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dense")
    noise = np.random.default_rng(0).normal(0, 8, (len(AXIS),) * 2)
    fields = {
        "reference": lambda lon, lat: -4000 + 400 * evaluate_relief(lon, lat) + noise,
        "gravity": lambda lon, lat: 20 * evaluate_relief(lon, lat),
        "tid": lambda lon, lat: np.where(select_swaths(lon), 11, 40),
    }
    for role, function in fields.items():
        make_grid(function, AXIS, AXIS).astype("f4").to_netcdf(directory / f"{role}.nc")
    return {
        "task": "bathymetry",
        "region": [0, 4, 0, 4],
        "spacing": "15s",
        "output": str(directory / "out"),
        "grids": {role: str(directory / f"{role}.nc") for role in fields},
        "model": {"steps": 5, "max_samples": 500},
        "validation": {"split": "none"},
    }, directory


def test_coverage_of_reference_matches_its_swaths(dense_recipe):
    coverage = JobCoverage(JobPlan(load_recipe(dense_recipe[0])))
    assert coverage.sea_fraction == 1
    assert coverage.compute_near_fraction(MEASURED_RADIUS) == pytest.approx(15 / 60, abs=0.03)
    assert coverage.compute_near_fraction(6.5) == pytest.approx(27 / 60, abs=0.04)


def test_coverage_of_tracks_matches_their_strips(dense_recipe, tmp_path):
    lon, lat = np.meshgrid([0.5, 1.5, 2.5, 3.5], AXIS, indexing="ij")
    np.savetxt(tmp_path / "lines.xyz", np.c_[lon.ravel(), lat.ravel(), np.full(lon.size, -4000)])
    recipe = dense_recipe[0] | {"tracks": {"paths": str(tmp_path / "lines.xyz")}}
    coverage = JobCoverage(JobPlan(load_recipe(recipe)))
    assert coverage.compute_ship_fraction(12) == pytest.approx(4 * 24 / 960, abs=0.01)


def test_byte_counts_of_dense_job_match_its_files(dense_recipe, client):
    recipe, directory = dense_recipe
    plan = og.run(recipe, dry_run=True).plan
    og.run(recipe, client)
    assert plan["read_bytes"] == pytest.approx(count_bytes(directory.glob("*.nc")), rel=0.02)
    written_bytes = count_bytes((directory / "out").rglob("*"))
    assert plan["written_bytes"] == pytest.approx(written_bytes, rel=0.3)
    assert og.run(recipe, dry_run=True).plan["read_bytes"] == 0
