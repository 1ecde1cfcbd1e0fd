"""Jobs with a lake that the mask or the TID grid marks as water."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import make_grid

import oceangrid as og
from oceangrid.model.metadata import Source

CENTRE = (10.3, 1.3)
LAKE_REGION = [10.1, 10.5, 1.1, 1.5]
COAST_LON = 9.9
SHOAL_M = 8.0
LEVELS_AND_DEPTHS = {"above": (230, 30), "crossing": (455, 900), "below": (-28, 200)}


class LakeJob:
    """A circular lake east of the sea. Its bed has a shoal that the reference lacks."""

    def __init__(self, level, depth, role="mask"):
        self.level = level
        self.depth = depth
        axes = np.arange(9.5, 10.7, 1 / 240) + 1 / 480, np.arange(1, 1.6, 1 / 240) + 1 / 480
        self.grids = {
            "reference": make_grid(self.evaluate_reference, *axes),
            role: make_grid(lambda *p: 40 * (self.is_lake(*p) | (p[0] < COAST_LON)), *axes),
        }

    def evaluate_bowl(self, lon, lat):
        return (np.hypot(lon - CENTRE[0], lat - CENTRE[1]) / 0.15) ** 2 - 1

    def is_lake(self, lon, lat):
        return self.evaluate_bowl(lon, lat) < 0

    def evaluate_reference(self, lon, lat):
        bowl = self.evaluate_bowl(lon, lat)
        inland = self.level + np.where(bowl < 0, self.depth, 20) * bowl
        return np.minimum(inland, np.where(lon < COAST_LON, 1000, 30_000) * (lon - COAST_LON))

    def evaluate_bed(self, lon, lat):
        shoal = SHOAL_M * np.exp(-((np.hypot(lon - CENTRE[0], lat - CENTRE[1]) / 0.02) ** 2))
        return self.evaluate_reference(lon, lat) + shoal

    def build_survey(self, centre=CENTRE):
        offsets = np.linspace(-0.05, 0.05, 73)
        return make_grid(self.evaluate_bed, centre[0] + offsets, centre[1] + offsets)

    def fit(self, tracks, client, method="kriging", region=LAKE_REGION, **options):
        return og.fit(
            self.grids,
            tracks,
            spacing="15s",
            region=region,
            method=method,
            split="none",
            client=client,
            **options,
        )

    def assert_bed_is_mapped(self, grid):
        lon, lat = np.meshgrid(grid.lon, grid.lat)
        error = abs(grid.elevation.values - self.evaluate_bed(lon, lat))
        is_lake = self.is_lake(lon, lat)
        is_measured = grid.source.values == Source.MEASURED
        assert (is_measured & is_lake).sum() >= 24**2
        assert error[is_measured & is_lake].max() < 1
        assert error[is_lake].max() < SHOAL_M / 2
        assert np.isfinite(grid.uncertainty.values[is_lake]).all()
        assert error[~is_lake & (lon > COAST_LON)].max() < 0.01


def convert_to_points(survey, name="survey"):
    return survey.to_dataframe("elevation").reset_index().assign(cruise=name)


@pytest.mark.parametrize("is_depth", [False, True], ids=["elevations", "depths"])
@pytest.mark.parametrize("is_gridded", [False, True], ids=["points", "grid"])
@pytest.mark.parametrize("name", LEVELS_AND_DEPTHS)
def test_lake_alone_keeps_its_bed_and_uses_its_survey(name, is_gridded, is_depth, client, tmp_path):
    job = LakeJob(*LEVELS_AND_DEPTHS[name])
    survey = job.level - job.build_survey() if is_depth else job.build_survey()
    if is_gridded:
        survey.to_netcdf(tmp_path / "survey.nc")
        model = job.fit(None, client, surveys=[str(tmp_path / "survey.nc")])
    else:
        model = job.fit(convert_to_points(survey), client)
    job.assert_bed_is_mapped(model.predict(job.grids, LAKE_REGION).load())


@pytest.mark.parametrize(
    ("method", "role"), [("hybrid", "mask"), ("hybrid", "tid"), ("kriging", "tid")]
)
def test_lake_and_sea_have_their_own_levels_in_any_tiling(method, role, client):
    job = LakeJob(*LEVELS_AND_DEPTHS["above"], role)
    job.grids["gravity"] = job.grids["reference"] / 50
    sea = convert_to_points(-job.build_survey((9.75, 1.3)), "sea")
    tracks = pd.concat([convert_to_points(job.build_survey()), sea])
    region = [9.6, *LAKE_REGION[1:]]
    model = job.fit(tracks, client, method, region, **({"steps": 20} if method == "hybrid" else {}))
    grid = model.predict(job.grids, region, tile=256).load()
    job.assert_bed_is_mapped(grid)
    assert float(grid.elevation.sel(lon=slice(None, COAST_LON)).max()) < 0
    assert int(grid["count"].sum()) == len(tracks)
    xr.testing.assert_allclose(model.predict(job.grids, region, tile=64).load(), grid, atol=0.01)


@pytest.mark.parametrize("method", ["ggm", "smith-sandwell"])
def test_methods_without_a_reference_base_map_a_lake_at_its_own_level(method, client):
    job = LakeJob(*LEVELS_AND_DEPTHS["above"])
    job.grids["gravity"] = job.grids["reference"] / 50
    model = job.fit(convert_to_points(job.build_survey()), client, method)
    grid = model.predict(job.grids, LAKE_REGION).load()
    lon, lat = np.meshgrid(grid.lon, grid.lat)
    error = abs(grid.elevation.values - job.evaluate_bed(lon, lat))
    assert error[grid.source.values == Source.MEASURED].max() < 1
    assert error[job.is_lake(lon, lat)].max() < job.depth


def test_screening_and_noise_are_relative_to_the_surface_of_a_high_lake(client):
    job = LakeJob(3812, 100)
    lon = np.linspace(10.2, 10.68, 481)
    tracks = pd.DataFrame({"lon": lon, "lat": 1.3, "cruise": "line"})
    tracks["elevation"] = np.minimum(job.evaluate_bed(lon, 1.3), job.level - 5)
    tracks.loc[50, "elevation"] = job.level + 500
    tracks.loc[150, "elevation"] -= 90  # under the spike threshold for a depth of 3,812 m
    points = job.fit(tracks, client, region=[10.1, 10.7, 1.1, 1.5]).measurements.tracks[0].read()
    assert list(points.flag[[50, 150]]) == ["impossible value", "spike"]
    assert (points.flag[lon < 10.44] == "").sum() == (lon < 10.44).sum() - 2
    assert (points.flag[lon > 10.5] == "on land").all()
    assert points.noise.max() < 1


def test_measured_cells_of_a_lake_have_errors_in_proportion_to_its_depth(client):
    job = LakeJob(3812, 100, "tid")
    tid = job.grids["tid"]
    job.grids["tid"] = tid.where((tid == 0) | (abs(tid.lat - CENTRE[1]) > 0.03), 10)
    grid = job.fit(None, client).predict(job.grids, LAKE_REGION).load()
    assert float(grid.uncertainty.where(grid.source == Source.MEASURED).max()) < 2
