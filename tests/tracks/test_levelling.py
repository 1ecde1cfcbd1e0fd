"""Levelling of gravity tracks."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from support import compute_rms

import oceangrid as og
from oceangrid.tracks.geometry import list_track_geometries
from oceangrid.tracks.levelling import fit_reference_levelling


def make_points(lon, value, track="a"):
    table = pd.DataFrame({"lon": lon, "lat": 0.0, "value": value, "track": track})
    return table.assign(reference=0.0, time=pd.NaT)


def test_reference_levelling_finds_bias_and_drift_despite_spikes():
    rng = np.random.default_rng(0)
    along = np.linspace(-1, 1, 900)
    errors = np.r_[12 + 4 * along - 3 * along**2, -20 + 0 * along]
    values = errors + rng.normal(0, 1, 1800) + 300 * (rng.random(1800) < 0.02)
    points = make_points(np.tile(5 * along, 2), values, np.repeat(["a", "b"], 900))
    assert compute_rms(fit_reference_levelling(points) - errors) < 0.2


@pytest.mark.parametrize("count", [1, 2, 50])
def test_reference_levelling_removes_only_bias_of_short_track(count):
    points = make_points(np.linspace(0, 0.5, count), np.linspace(0, 10, count))
    np.testing.assert_allclose(fit_reference_levelling(points), points.value.mean())


def test_reference_levelling_uses_time_order():
    hours = np.random.default_rng(0).permutation(400)
    points = make_points(hours / 50, hours / 10).assign(time=pd.to_datetime(hours, unit="h"))
    np.testing.assert_allclose(fit_reference_levelling(points), points.value, atol=1e-6)


def test_crossover_levelling_recovers_truth_and_identifies_noisy_cruise(seafloor):
    tracks = seafloor.simulate_cruises(30)
    truth = seafloor.sample_field("gravity", tracks.lon, tracks.lat)
    is_noisy = tracks.cruise == "cruise03"
    tracks.loc[is_noisy, "gravity"] += np.random.default_rng(0).normal(0, 3, is_noisy.sum())
    result = og.qc(tracks, quantity="gravity", reference=seafloor.build_grid("altimetry", 1 / 60))
    points = result.tables["points"]
    noise = result.tables["cruises"].set_index("track").noise
    assert compute_rms((points.gravity - points.correction - truth)[~is_noisy].dropna()) < 0.95
    assert noise["cruise03"] == pytest.approx(3.1, rel=0.2)
    assert noise.median() == pytest.approx(0.8, rel=0.2)
    rms = result.tables["crossover statistics"].set_index(["crossings", "stage"]).rms
    assert rms["between tracks", "after"] < rms["between tracks", "before"] / 5


def test_crossover_levelling_is_more_accurate_than_x2sys_solve(data, gmt, tmp_path):
    directory = data / "crossovers"
    truth = og.read_tracks(directory / "data", "gravity").gravity
    points = og.qc(directory / "bad", quantity="gravity").tables["points"]
    error = (points.gravity - points.correction.fillna(0) - truth)[points.flag == ""]

    names = " ".join(sorted(file.name for file in (directory / "bad").iterdir()))
    script = f"""
        export X2SYS_HOME=.; cp {directory}/bad/* .
        gmt x2sys_init T -Dgeoz -Exyg -Gg -R180/186/0/5 -Ndk
        gmt x2sys_cross -TT {names} -Qe > crossings
        gmt x2sys_list crossings -TT -Cz -Fnc | gmt x2sys_solve -TT -Cz -Ec > bias
        gmt x2sys_list crossings -TT -Cz -Fndc | gmt x2sys_solve -TT -Cz -Ed > drift
    """
    subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True, check=True)
    along_km = np.empty(len(points))
    for track in list_track_geometries(points, "cruise"):
        along_km[track.rows] = np.r_[0, track.step_km.cumsum()]
    for model in ("bias", "drift"):
        rows = (tmp_path / model).read_text().replace("*((dist))", "").splitlines()
        terms = {name: [*map(float, fit), 0][:2] for name, _, *fit in map(str.split, rows)}
        bias, drift = np.array([terms[cruise] for cruise in points.cruise]).T
        gmt_error = (points.gravity - bias - drift * along_km - truth)[points.flag == ""]
        assert error.std() <= gmt_error.std() < (points.gravity - truth).std()
        assert compute_rms(error) <= compute_rms(gmt_error)
