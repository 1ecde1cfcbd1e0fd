"""Differences between versions, against the subtraction of their whole grids."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import Job, evaluate_test_field, make_grid
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app
from oceangrid.workflow import version_diff

ARCHIVES = Path(__file__).parents[1] / "data" / "format1"
CRUISE_LONGITUDES = {"west": 176.3, "kept": 178.0, "east": -176.3}


def evaluate_elevation(lon, lat):
    return evaluate_test_field(lon, lat) - 4000


@pytest.fixture(scope="module")
def output(tmp_path_factory, seafloor, client):
    """Across the antimeridian: a first version; one that swaps a cruise; and one a survey."""
    directory = tmp_path_factory.mktemp("diff")
    lon, lat = np.arange(175, 185.01, 0.05), np.arange(-1, 1.01, 0.05)
    make_grid(evaluate_elevation, lon, lat).to_netcdf(directory / "reference.nc")
    for name, longitude in CRUISE_LONGITUDES.items():
        track = pd.DataFrame({"lon": longitude, "lat": np.linspace(-0.4, 0.4, 200)})
        track["elevation"] = evaluate_elevation(track.lon, track.lat) + 20 * np.cos(9 * track.lat)
        track.to_csv(directory / f"{name}.csv", index=False)
    job = Job(seafloor, directory, directory / "out", client)
    job.base |= {"region": [176, 184, -0.5, 0.5], "compute": {"tile": 60}}
    job.base["grids"] = {"reference": str(directory / "reference.nc")}
    survey = make_grid(evaluate_elevation, np.arange(176.9, 177, 0.005), np.arange(0, 0.1, 0.005))
    model = {"method": "kriging"}
    for cruise, survey_offset in (("west", 10), ("east", 10), ("east", 40)):
        (survey + survey_offset).to_netcdf(directory / "survey.nc")
        names = [f"{cruise}.csv", "kept.csv", "survey.nc"]
        job.run(tracks={"paths": [str(directory / name) for name in names]}, model=model)
        model = {"trained": str(job.output)}
    return job.output


def subtract_versions(output, first, second):
    before, after = (og.open(output, version).elevation.load() for version in (first, second))
    return (after - before).where(abs(after - before) > 0.01)


def assert_statistics(row, change):
    assert row["cells"] == change.count() > 0
    expected = np.array([change.mean(), np.sqrt((change**2).mean()), change.min(), change.max()])
    assert [row[name] for name in ("mean", "rms", "min", "max")] == pytest.approx(
        expected, abs=1e-3
    )
    assert row["area_km2"] == pytest.approx(row["cells"] * 1.853**2, rel=1e-3)


def test_changes_are_measured_and_attributed(output, monkeypatch):
    monkeypatch.setattr(version_diff, "_MAX_MAP_SIDE", 70)  # pixels of 7 cells straddle the tiles
    first, second, _ = og.versions(output).index
    change = subtract_versions(output, first, second)
    arguments = ["diff", str(output), first, second, "--json"]
    summary = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert_statistics(summary, change)
    inputs = {(row["input"], row["change"]): row for row in summary["inputs"]}
    assert set(inputs) == {("west", "withdrawn"), ("east", "added")}
    assert_statistics(inputs["west", "withdrawn"], change.sel(lon=slice(None, 180)))
    assert_statistics(inputs["east", "added"], change.sel(lon=slice(180, None)))
    assert inputs["east", "added"]["west"] < 183.7 < inputs["east", "added"]["east"]
    largest = change.sel(
        lon=summary["largest_lon"] % 360, lat=summary["largest_lat"], method="nearest"
    )
    assert abs(largest) == abs(change).max()
    assert sum(row["cells"] for row in summary["tiles"]) == summary["cells"]
    assert (output / "studies" / second / f"diff-{first}" / "change.png").exists()


def test_changed_survey_is_found_without_reading_identical_tiles(output, tmp_path):
    _, second, third = og.versions(output).index
    change = subtract_versions(output, second, third)
    copy = shutil.copytree(output, tmp_path / "out")
    for shard in copy.glob("versions/*/grid.zarr/elevation/c/0/[4-7]"):
        shard.unlink()
    result = og.diff(copy)
    (row,) = result.tables["inputs"].to_dict("records")
    assert (row["input"], row["change"]) == ("survey", "changed")
    assert_statistics(row, change)
    assert row["max"] == pytest.approx(30, abs=3)
    assert result.tables["summary"].skipped_tiles[0] >= 4
    assert og.diff(copy, second).files == result.files


def test_report_of_regenerated_version_has_the_difference(output):
    first, second, _ = og.versions(output).index
    reports = [(output / "versions" / name / "report.html").read_text() for name in (first, second)]
    assert ["Changes from the previous" in text for text in reports] == [False, True]
    assert (
        f"{int(subtract_versions(output, first, second).count()):,} of 28,800 cells" in reports[1]
    )
    assert "<td>west</td><td>withdrawn</td>" in reports[1]
    assert "this version − previous version (m)" in reports[1]


def test_identical_versions_have_no_difference(output):
    latest = og.info(output)["version"]
    result = og.diff(output, latest, latest)
    assert "No cell changed" in repr(result)
    assert json.loads(result.files["diff.json"])["skipped_tiles"] == 8


def test_datasets_are_compared_on_the_later_cells(monkeypatch):
    monkeypatch.setattr(version_diff, "_DEFAULT_TILE_SIZE", 25)
    monkeypatch.setattr(version_diff, "_MAX_MAP_SIDE", 10)
    before = make_grid(evaluate_elevation, np.arange(0.1, 3, 0.2), np.arange(-0.9, 5, 0.2))
    after = make_grid(evaluate_elevation, np.arange(1.05, 5, 0.1), np.arange(0.05, 4, 0.1))
    after[26, 10] -= 50
    after[0, :3] = np.nan
    result = og.diff(before.rename("elevation"), after.rename("elevation"), threshold=0.1)
    summary = result.tables["summary"].iloc[0]
    assert (summary.cells, summary.filled_cells, summary.emptied_cells) == (1, 800, 3)
    assert summary[["min", "largest_lon", "largest_lat"]].tolist() == pytest.approx(
        [-50, 2.05, 2.65], abs=0.01
    )
    image = result.figures["change"].axes[0].images[0]
    assert image.get_extent() == pytest.approx([1, 3, 1.6, 3.6])
    assert np.argwhere(image.get_array()[..., 3]).tolist() == [[2, 2]]


def test_format1_version_is_compared_with_its_successor(tmp_path, monkeypatch, client):
    for name in ("inputs", "kriging"):
        with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    recipe = json.loads(Path("recipes.json").read_text())["kriging"]
    output = recipe["output"]
    stored = og.info(output)
    withdrawn = next(iter(stored["cruises"]))
    Path(f"elevation/{withdrawn}.xyz").unlink()
    result = og.run(
        recipe | {"model": {"trained": output}, "validation": {"split": "none"}}, client
    )
    tables = og.diff(output, stored["version"], result.version).tables
    change = subtract_versions(output, stored["version"], result.version)
    assert_statistics(tables["summary"].iloc[0], change)
    assert set(tables["inputs"].input) == {withdrawn, "oceangrid release"}


def test_invalid_comparison_is_rejected(output):
    first = og.versions(output).index[0]
    with pytest.raises(og.ParameterError, match="is the first version"):
        og.diff(output / "versions" / first)
    with pytest.raises(og.OutputError, match="has no version 'latest'"):
        og.diff(output, "latest")
    with pytest.raises(og.ParameterError, match="threshold=-1"):
        og.diff(output, threshold=-1)
    with pytest.raises(og.ParameterError, match="expected one task and a common area"):
        og.diff(output, og.open(output).elevation.rename("gravity").drop_attrs())
