"""Survey planning on published results."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import make_grid
from survey_simulation import (
    build_zigzag_route,
    compute_route_length_km,
    measure_error_reduction,
    sample_route,
)
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app

START, END = (-30.9, -1.2), (-28.6, 1.0)


def test_planned_route_removes_more_error_than_direct_or_zigzag(published, seafloor, tmp_path):
    result = og.plan_survey(published.output, START, END, 30, tmp_path / "plan")
    planned = result.tables["waypoints"][["lon", "lat"]].to_numpy()
    planned_km = compute_route_length_km(planned)
    direct_km = compute_route_length_km([START, END])
    np.testing.assert_allclose(planned[[0, -1]], [START, END], atol=1e-9)
    assert 0.95 < planned_km / (direct_km + 30 * 18.52) <= 1 + 1e-9
    assert result.tables["routes"].km.tolist() == pytest.approx([direct_km, planned_km])
    routes = {
        "planned": planned,
        "direct": [START, END],
        "zigzag": build_zigzag_route(START, END, planned_km, 8),
    }
    reductions = {
        name: measure_error_reduction(published, seafloor, route, tmp_path / name)
        for name, route in routes.items()
    }
    assert reductions["planned"] > max(2 * reductions["direct"], reductions["zigzag"])


@pytest.fixture(scope="module")
def island(tmp_path_factory, client):
    """A result across the dateline, with a long island on it and a lake in that."""

    def compute_elevation(lon, lat):
        radius = np.hypot((lon - 180) / 0.3, lat / 1.1)
        return np.where((radius < 1) & (radius > 0.35), 200.0, -3000.0)

    directory = tmp_path_factory.mktemp("island")
    make_grid(compute_elevation, np.arange(178, 182.01, 0.02), np.arange(-2, 2.01, 0.02)).to_netcdf(
        directory / "a.nc"
    )
    (directory / "sparse.xyz").write_text("179 0 -3050\n181 1 -2900\n")
    recipe = {"task": "bathymetry", "region": [178, 182, -2, 2], "spacing": "1m"}
    recipe |= {
        "grids": {"reference": directory / "a.nc"},
        "tracks": {"paths": directory / "sparse.xyz"},
    }
    og.run(recipe | {"output": directory / "out", "model": {"method": "kriging"}}, client)
    return directory / "out"


@pytest.mark.parametrize("hours", [0, 12])
def test_route_avoids_land_and_is_split_at_antimeridian(island, tmp_path, hours):
    ends = ["--start=179.4/0", "--end=-179.4/0"]
    arguments = ["plan-survey", island, *ends, "--spare-hours", hours, "--out", tmp_path]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    points = ElementTree.parse(tmp_path / "route.gpx").findall(".//{*}rtept")
    waypoints = np.array([[float(point.get(axis)) for axis in ("lon", "lat")] for point in points])
    path = sample_route(waypoints, 0.2)
    assert og.sample(og.open(island).elevation, path.lon, path.lat, "nearest").max() < -20
    routes = pd.read_csv(tmp_path / "routes.csv")
    assert 275 < routes.km[0] < 305  # by the island's tip, 1.1° off a line of 1.2°
    assert routes.hours[1] - routes.hours[0] == pytest.approx(hours, abs=0.8)
    lines = json.loads((tmp_path / "route.geojson").read_text())["features"][0]["geometry"][
        "coordinates"
    ]
    assert (lines[0][-1][0], lines[1][0][0]) == (180, -180)
    assert max(abs(np.diff(np.array(line)[:, 0])).max() for line in lines) < 0.2


@pytest.mark.parametrize(
    ("end", "hours", "message"),
    [
        ("180/0", 5, "No route deeper than min_depth=20"),
        ("170/0", 5, "Invalid end=170/0"),
        ("181/0", -1, "spare_hours=-1"),
        ("181/0", 1e6, "shorter legs"),
    ],
)
def test_infeasible_survey_is_rejected(island, end, hours, message):
    with pytest.raises(og.ParameterError, match=message):
        og.plan_survey(island, "179/0", end, hours)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"speed": 0}, "speed=0"), ({"swath": 21}, "swath=21"), ({"min_depth": -5}, "min_depth=-5")],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(og.ParameterError, match=message):
        og.plan_survey("unused", "0/0", "1/1", 5, **arguments)
