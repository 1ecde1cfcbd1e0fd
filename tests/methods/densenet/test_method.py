"""`densenet` and `cnn`, from recipe to tables and figures."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from support import Job
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app
from oceangrid.methods.densenet.method import DenseNet


@pytest.fixture(scope="module")
def densenet_job(seafloor, files, tmp_path_factory, client):
    job = Job(seafloor, files, tmp_path_factory.mktemp("densenet") / "out", client)
    job.base |= {
        "region": [-30.3, -29.9, -0.2, 0.2],
        "spacing": "15s",
        "model": {"method": "densenet", "epochs": 2, "batch": 32},
        "validation": {"split": "stratified"},
    }
    job.result = job.run()
    if job.result.status != "published":  # two epochs do not pass the release gate
        og.promote(job.output, job.result.version)
    return job


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def list_nonblank_figures(directory):
    return {path.stem for path in directory.glob("*.png") if imread(path).std() > 0.03}


@pytest.mark.parametrize(("arc_seconds", "expected"), [(5, 4), (15, 4), (30, 2), (60, 1), (150, 1)])
def test_default_stride_spans_at_most_one_arc_minute(arc_seconds, expected):
    assert DenseNet().get_stride(arc_seconds / 3600) == expected


def test_stored_parameters_use_format_1_keys(densenet_job):
    (path,) = densenet_job.output.glob("versions/*/model/model.json")
    stored = json.loads(path.read_text())["facts"]
    assert set(stored) == {"history", "reducible", "half_width", "curvature_scale", "tables"}
    assert [set(epoch) for epoch in stored["history"]] == [{"loss", "check"}] * 2


def test_result_is_independent_of_tile_size(densenet_job, tmp_path):
    actual = densenet_job.run_and_open(
        output=str(tmp_path / "out"),
        model={"trained": str(densenet_job.output)},
        compute={"tile": 70},
        validation={"split": "none"},
    )
    np.testing.assert_allclose(actual.elevation, og.open(densenet_job.output).elevation, atol=2e-3)


def test_figures_writes_paper_tables(densenet_job, tmp_path):
    tables = og.figures(densenet_job.build_recipe(), tmp_path).tables
    assert list(tables["scores"].grid) == ["reference", "model", "model unsmoothed"]
    for quantity in ("depth", "curvature"):
        point_counts = tables[f"scores by {quantity} quartile"].n
        assert len(point_counts) == 12
        assert np.ptp(point_counts) <= 1
    expected_figures = {"errors-by-depth-quartile", "3-d-view", "patch", "training"}
    assert list_nonblank_figures(tmp_path) >= expected_figures
    assert tables["layers"].outputs.iloc[[0, -3, -2, -1]].tolist() == [64, 256, 128, 1]


def test_stride_four_equals_stride_one_at_its_nodes(densenet_job, tmp_path):
    def predict_elevation(stride):
        return densenet_job.run_and_open(
            output=str(tmp_path / str(stride)),
            region=[-30.1, -30, 0, 0.1],
            model={"trained": str(densenet_job.output), "stride": stride, "smoothing": 0},
            validation={"split": "none"},
        ).elevation.values

    dense = predict_elevation(1)
    strided = predict_elevation(4)
    np.testing.assert_allclose(strided[::4, ::4], dense[::4, ::4], atol=0.01)
    assert not np.array_equal(strided, dense)


def test_cnn_sampling_and_masking_ablations(densenet_job, tmp_path, client):
    recipe = densenet_job.build_recipe(
        output=str(tmp_path / "out"), model={"method": "cnn", "epochs": 1}
    )
    sampling = og.ablate(recipe, "sampling", client=client).tables["ablation"]
    assert list(sampling.grid) == ["reference", "stratified sampling", "random sampling"]
    assert sampling.n.nunique() == 1
    masking = og.ablate(recipe, "masking", tmp_path / "masking", client=client)
    assert masking.tables["ablation"].rmse.nunique() == 7
    assert "maps" in list_nonblank_figures(tmp_path / "masking")


def test_targets_and_profile_commands(densenet_job, tmp_path):
    targets_directory = tmp_path / "targets"
    process = invoke_cli("targets", densenet_job.output, "--out", targets_directory)
    assert "iou_percent" in process.stdout, process.stderr
    features = json.loads((targets_directory / "targets.geojson").read_text())["features"]
    assert len(features) == len(pd.read_csv(targets_directory / "targets.csv")) > 0
    assert list_nonblank_figures(targets_directory) == {"targets"}

    options = ["--start", "-30.4/-0.3", "--end", "-29.8/0.3", "--within-km", 9]
    process = invoke_cli("profile", densenet_job.output, *options, "--out", tmp_path / "profile")
    assert "withheld" in process.stdout, process.stderr
    assert list_nonblank_figures(tmp_path / "profile") == {"profile"}
