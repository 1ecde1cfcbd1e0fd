"""`mlp`, from recipe to tables and figures."""

import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread
from support import Job
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app
from oceangrid.methods.training import inference, loop

SMALL_MLP = {
    "method": "mlp",
    "hidden": [24, 16],
    "epochs": 8,
    "batch": 256,
    "learning_rate": 4e-3,
    "min_zone_points": 60,
}


def build_gravity_job(seafloor, files, output, client):
    job = Job(seafloor, files, output, client)
    gravity_path = str(files / "gravity.nc")
    job.base |= {
        "task": "gravity",
        "grids": {
            "reference": gravity_path,
            "bathymetry": str(files / "truth.nc"),
            "sediment": str(files / "truth.nc"),
            "geoid": {"path": gravity_path, "units": "cm"},
        },
        "tracks": {"paths": [str(files / "gravity")]},
        "model": SMALL_MLP | {"coast_minutes": 12},
        "validation": {"split": "stratified"},
        "compare": {"=$other_$": gravity_path},
    }
    return job


@pytest.fixture(scope="module")
def grids(seafloor):
    gravity = seafloor.build_grid("altimetry", 1 / 60)
    elevation = seafloor.build_grid("elevation", 1 / 60)
    geoid = (gravity / 100).assign_attrs(units="m")
    return {"reference": gravity, "geoid": geoid, "bathymetry": elevation, "sediment": elevation}


def fit_mlp(seafloor, grids, client, settings):
    options = {"region": seafloor.get_region().bounds, "split": "stratified", "screen": False}
    return og.fit(
        grids, seafloor.simulate_cruises(), "gravity", client=client, **options, **settings
    )


@pytest.fixture(scope="module")
def mlp_job(seafloor, files, tmp_path_factory, client):
    job = build_gravity_job(seafloor, files, tmp_path_factory.mktemp("mlp") / "out", client)
    job.result = job.run()
    return job


def test_two_zone_fit_improves_on_reference(mlp_job):
    scores = mlp_job.result.validation["scores"]
    assert scores["model"]["rmse"] < scores["reference"]["rmse"]
    assert scores["=$other_$"]["rmse"] == pytest.approx(scores["reference"]["rmse"], rel=1e-3)
    assert "as in the papers" in str(mlp_job.result)
    assert not mlp_job.result.validation["refitted"]
    assert list(og.load_model(mlp_job.output).state.parameters.networks) == ["coastal", "offshore"]


def test_figures_command_writes_paper_tables(mlp_job, tmp_path):
    arguments = ["figures", str(mlp_job.output), "--out", str(tmp_path / "figures")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    names = "inputs result 3-d-view histograms tracks patch training layers errors-by-depth-band"
    for name in names.split():
        assert imread(tmp_path / "figures" / f"{name}.png").std() > 0.03, name
    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "figures").glob("*.csv")}
    assert tables["editing"].rms.is_monotonic_decreasing
    assert tables["editing"].rms[1] < tables["editing"].rms[0] / 2
    assert list(tables["training-accuracy"].stage) == ["coastal", "offshore"]
    assert tables["ship-data"]["count"].sum() == mlp_job.result.plan["points"]
    assert tables["scores-by-depth-band"].n.sum() == tables["scores"].n.sum()
    assert "'=$other_$" in list(tables["scores"].grid)


def test_zones_are_pooled_below_min_zone_points(seafloor, grids, client):
    settings = SMALL_MLP | {"epochs": 1, "min_zone_points": 5000}
    assert list(fit_mlp(seafloor, grids, client, settings).state.parameters.networks) == ["pooled"]


def test_cruises_are_levelled_against_screen_grid(seafloor, files, tmp_path, client):
    (xr.load_dataarray(files / "gravity.nc") + 20).to_netcdf(tmp_path / "screen.nc")
    job = build_gravity_job(seafloor, files, tmp_path / "out", client)
    grids = job.base["grids"] | {"screen": str(tmp_path / "screen.nc")}
    result = job.run(grids=grids, model=SMALL_MLP | {"epochs": 1})
    assert result.validation["scores"]["reference"]["bias"] == pytest.approx(-20, abs=0.3)


def test_result_is_independent_of_tile_size(mlp_job, tmp_path):
    actual = mlp_job.run_and_open(
        output=str(tmp_path / "out"), model={"trained": str(mlp_job.output)}, compute={"tile": 70}
    )
    np.testing.assert_allclose(actual.gravity, og.open(mlp_job.output).gravity, atol=2e-3)


def test_interrupted_training_resumes_to_identical_weights(mlp_job, tmp_path, monkeypatch, caplog):
    save_checkpoint = loop.save_checkpoint
    output = str(tmp_path / "out")

    def save_and_interrupt(file, modules, optimiser, progress):
        save_checkpoint(file, modules, optimiser, progress)
        if len(progress.history) == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_INTERVAL_FACTOR", 0)
        patch.setattr(loop, "save_checkpoint", save_and_interrupt)
        mlp_job.run(output=output)
    with caplog.at_level(logging.INFO, "oceangrid"):
        mlp_job.run(output=output)
    assert "after epoch 5" in caplog.text
    actual = og.load_model(output).state.arrays
    for name, expected in og.load_model(mlp_job.output).state.arrays.items():
        np.testing.assert_array_equal(actual[name], expected)
    assert not list((tmp_path / "out" / "cache").glob("checkpoints*"))


@pytest.mark.parametrize(("tolerance", "expects_bfloat16"), [(1e-9, False), (1.0, True)])
def test_bfloat16_is_used_only_within_tolerance(
    seafloor, grids, client, monkeypatch, tolerance, expects_bfloat16
):
    monkeypatch.setattr(inference, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(inference, "RMS_TOLERANCE", tolerance)
    monkeypatch.setattr(inference, "MAX_TOLERANCE", tolerance)
    model = fit_mlp(seafloor, grids, client, SMALL_MLP | {"epochs": 2, "min_zone_points": 5000})
    auto_grid, float32_grid = (
        model.with_settings({"precision": precision}).predict(grids, model.region.bounds)
        for precision in ("auto", "float32")
    )
    max_difference = float(abs(auto_grid.gravity - float32_grid.gravity).max())
    assert (max_difference > 0) == expects_bfloat16
    assert max_difference < 0.05 * model.metrics["scores"]["model"]["rmse"]


@pytest.mark.parametrize("mode", ["retraining", "masking"])
def test_ablation_with_all_inputs_reproduces_published_score(mlp_job, mode, client):
    rmse = og.ablate(mlp_job.output, mode, client=client).tables["ablation"].set_index("grid").rmse
    published_rmse = mlp_job.result.validation["scores"]["model"]["rmse"]
    assert rmse["position, gravity, geoid, depth, sediment"] == pytest.approx(published_rmse)
    assert rmse.filter(like="position").nunique() == 4
    assert rmse["position, gravity, geoid"] > published_rmse


def test_run_rejects_wrong_task_and_names_missing_grid(job):
    with pytest.raises(og.RecipeError, match="method for gravity"):
        job.run(model={"method": "mlp"})
    grids = dict.fromkeys(["reference", "mss"], job.grids["gravity"])
    with pytest.raises(og.RecipeError, match="'mdt' is missing"):
        job.run(task="gravity", grids=grids, model={"method": "mlp"})
