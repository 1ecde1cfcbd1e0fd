"""`pretrain`, on releases whose gaps have an error that a network can learn."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage
from support import compute_rms, make_grid, run_cli

import oceangrid as og
from oceangrid.methods.pretrained import training

SETTINGS = {"pairs": 1, "batch": 2}


def simulate_block(seed, west):
    """Simulate smooth seafloor, whose compilation has white noise in its gaps."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((200, 200))
    truth = -4000 + 4000 * ndimage.gaussian_filter(rng.normal(size=rows.shape), 8)
    is_older = rows % 40 < 3
    layers = {
        "compilation": truth + ~is_older * rng.normal(0, 40, rows.shape),
        "tid": np.where(is_older, 11, 40).astype("i1"),
        "later": np.where(~is_older & (columns % 20 < 10), truth, np.nan),
    }
    nodes = (np.arange(200) + 0.5) / 40
    return xr.Dataset(
        {
            name: make_grid(lambda *_, v=values: v, west + nodes, nodes)
            for name, values in layers.items()
        }
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Three blocks, and the same area as two releases."""
    root = tmp_path_factory.mktemp("pretrain")
    (root / "blocks").mkdir()
    blocks = [simulate_block(index, 5 * index) for index in range(3)]
    for index, block in enumerate(blocks):
        block.to_netcdf(root / "blocks" / f"{index}.nc")
    area = xr.concat(blocks, "lon")
    releases = {
        "older": area.compilation,
        "older_tid": area.tid,
        "newer": area.later.fillna(area.compilation),
        "newer_tid": area.tid.where(area.later.isnull(), 11),
    }
    for name, grid in releases.items():
        grid.rename("z").to_netcdf(root / f"{name}.nc")
    return root


@pytest.fixture(scope="module")
def releases(directory):
    return {name: directory / f"{name}.nc" for name in ("older", "older_tid", "newer", "newer_tid")}


@pytest.fixture(scope="module")
def prior(directory, client):
    og.pretrain(directory / "prior", directory / "blocks", client=client, epochs=30, **SETTINGS)
    return directory / "prior"


def test_trained_prior_removes_the_noise_of_another_block(prior, client):
    block = simulate_block(9, 100)
    grids = {"reference": block.compilation, "tid": block.tid}
    result = og.fit(grids, spacing="90s", prior=prior, client=client).predict(grids).load()
    is_later = block.later.notnull().values
    errors = (result.elevation.values - block.later.values)[is_later]
    assert compute_rms(errors) < 0.6 * 40
    assert np.mean(abs(errors) <= result.uncertainty.values[is_later]) == pytest.approx(
        0.95, abs=0.02
    )
    ratio = json.loads((prior / "prior.json").read_text())["ratios"]["compilation"]
    assert ratio == pytest.approx(compute_rms(errors) / 40, abs=0.05)


def test_training_continues_from_an_initial_prior(prior, directory, client, tmp_path):
    options = {"initial": prior, "epochs": 1, "learning_rate": 1e-5, "seed": 1} | SETTINGS
    og.pretrain(tmp_path, directory / "blocks", client=client, **options)
    first, second = (json.loads((path / "prior.json").read_text()) for path in (prior, tmp_path))
    assert second["ratios"]["compilation"] == pytest.approx(
        first["ratios"]["compilation"], abs=0.02
    )


def test_releases_give_the_later_cells_of_their_blocks(prior, releases, tmp_path):
    options = [f"--{name.replace('_', '-')}={path}" for name, path in releases.items()]
    process = run_cli("pretrain", tmp_path / "new", *options, "--epochs=1", "--pairs=5")
    assert process.returncode == 0, process.stderr
    records = [json.loads((path / "prior.json").read_text()) for path in (prior, tmp_path / "new")]
    assert {record["later_cell_count"] for record in records} == {3 * 185 * 100}


def test_interrupted_training_resumes_with_the_same_result(
    directory, client, tmp_path, monkeypatch
):
    def train(name):
        og.pretrain(tmp_path / name, directory / "blocks", client=client, epochs=3, **SETTINGS)
        return (tmp_path / name / "weights.safetensors").read_bytes()

    expected = train("whole")
    compute_loss = training.compute_loss
    calls = []

    def fail_in_second_epoch(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return compute_loss(*arguments)

    monkeypatch.setattr(training, "compute_loss", fail_in_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        train("resumed")
    assert train("resumed") == expected
    assert len(calls) == 4


def test_recipe_finds_a_relative_prior_and_notices_a_changed_one(
    prior, directory, client, tmp_path
):
    shutil.copytree(prior, tmp_path / "custom_prior")
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'task = "bathymetry"\nregion = [1, 2, 1, 2]\nspacing = "90s"\noutput = "out"\n'
        f"[grids]\nreference = '{directory / 'older.nc'}'\n[model]\nprior = 'custom_prior'\n"
    )
    assert [og.run(recipe, client).status for _ in range(2)] == ["published", "unchanged"]
    before = og.open(tmp_path / "out").uncertainty.load()
    record = json.loads((prior / "prior.json").read_text())
    record["half_width_factor"] *= 2
    (tmp_path / "custom_prior" / "prior.json").write_text(json.dumps(record))
    assert og.run(recipe, client).status == "published"
    after = og.open(tmp_path / "out").load()
    np.testing.assert_allclose(after.uncertainty, 2 * before, rtol=1e-3)

    (tmp_path / "custom_prior" / "weights.safetensors").write_bytes(b"damaged")
    with pytest.raises(og.ModelError, match="does not match its hash"):
        og.run(recipe, client)
    grids = {"reference": og.read_grid(directory / "older.nc")}
    stored = og.load_model(tmp_path / "out").predict(grids, [1, 2, 1, 2])
    np.testing.assert_allclose(stored.elevation, after.elevation, atol=0.01)


def test_invalid_sources_are_refused(directory, prior, releases, client, tmp_path):
    with pytest.raises(og.ParameterError, match="Missing newer, newer_tid"):
        og.pretrain(tmp_path, older=releases["older"], older_tid=releases["older_tid"])
    with pytest.raises(og.ParameterError, match="Invalid older with blocks"):
        og.pretrain(tmp_path, directory / "blocks", older=releases["older"])
    with pytest.raises(og.OutputError, match="not empty"):
        og.pretrain(prior, directory / "blocks")
    with pytest.raises(og.InputError, match="no variable 'compilation'"):
        og.pretrain(tmp_path, directory, client=client)
    swapped = dict(zip(releases, np.roll(list(releases.values()), 2), strict=True))
    with pytest.raises(og.InputError, match="swapped"):
        og.pretrain(tmp_path, client=client, **swapped)
    with pytest.raises(og.ModelError, match="is not a prior"):
        og.fit({"reference": og.read_grid(releases["older"])}, prior=directory / "blocks")
