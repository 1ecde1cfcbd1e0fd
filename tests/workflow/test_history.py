"""Runs that follow a damaged version."""

import json
import shutil

import pytest
import xarray as xr
from projects import TILE_COUNT, flip_bit, truncate_file

import oceangrid as og

SHARD = "grid.zarr/elevation/c/0/1"


def assert_rebuilt(project, expected_grid):
    assert og.verify(project.output) == []
    xr.testing.assert_equal(project.load_grid(), expected_grid)
    assert og.info(project.output)["version"] == og.versions(project.output).index[-1]
    assert project.run().status == "unchanged"


def change_model_parameter(file):
    """Change one digit, so that the file remains valid JSON of the same size."""
    text = file.read_text()
    index = text.index(".", text.index('"facts"')) + 1
    file.write_text(text[:index] + str((int(text[index]) + 1) % 10) + text[index + 1 :])


def test_repair_of_an_intact_version_changes_nothing(project):
    result = project.run(repair=True)
    assert (result.status, result.version) == ("unchanged", project.first_version)


def test_repair_recomputes_only_the_damaged_tile(project):
    flip_bit(project.get_version_directory() / SHARD)
    assert project.run(repair=True).tiles == {"computed": 1, "reused": TILE_COUNT - 1}
    assert_rebuilt(project, project.first_grid)


def test_repair_does_not_republish_a_damaged_model(project):
    file = project.get_version_directory() / "model/model.json"
    expected = json.loads(file.read_text())["facts"]
    change_model_parameter(file)
    assert project.run(repair=True).status == "published"
    repaired = project.get_version_directory() / "model/model.json"
    assert json.loads(repaired.read_text())["facts"] == expected
    assert_rebuilt(project, project.first_grid)


def test_damaged_frozen_model_is_taken_from_an_ancestor(two_versions):
    change_model_parameter(two_versions.get_version_directory() / "model/model.json")
    two_versions.run(repair=True)
    assert two_versions.first_version in og.info(two_versions.output)["model_from"]
    assert_rebuilt(two_versions, two_versions.second_grid)


def test_damaged_trained_model_is_refused(project):
    change_model_parameter(project.get_version_directory() / "model/model.json")
    with pytest.raises(og.ModelError, match=r"damaged: model/model\.json"):
        project.run(output="other", model={"trained": "out"})


@pytest.mark.parametrize("name", ["manifest.json", "ledger.parquet", "tiles.json", "metrics.json"])
def test_repair_rebuilds_after_a_truncated_file(two_versions, name):
    expected_ledger = [row["cruise"] for row in og.info(two_versions.output)["ledger"]]
    truncate_file(two_versions.get_version_directory() / name)
    assert og.verify(two_versions.output) == [f"damaged: {name}"]
    assert two_versions.run(repair=True).status == "published"
    assert [row["cruise"] for row in og.info(two_versions.output)["ledger"]] == expected_ledger
    assert expected_ledger == ["new"]
    assert_rebuilt(two_versions, two_versions.second_grid)


def test_repair_rebuilds_the_only_version_after_a_truncated_manifest(project):
    truncate_file(project.get_version_directory() / "manifest.json")
    assert project.run(repair=True).tiles == {"computed": 0, "reused": TILE_COUNT}
    assert_rebuilt(project, project.first_grid)


@pytest.mark.parametrize("name", ["latest.json", "inputs.json", "oceangrid.json"])
def test_truncated_output_record_is_restored_without_a_new_version(two_versions, name):
    truncate_file(two_versions.output / name)
    assert og.verify(two_versions.output) == ["damaged: latest.json"] * (name == "latest.json")
    assert two_versions.run(repair=True).version == two_versions.second_version
    assert json.loads((two_versions.output / name).read_text())["format"] == 3
    assert_rebuilt(two_versions, two_versions.second_grid)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), flip_bit], ids=["lost", "flipped"])
@pytest.mark.parametrize("shard", [SHARD, "grid.zarr/elevation/c/1/0"])
def test_new_cruise_after_a_damaged_shard(project, extended_project, damage, shard):
    damage(project.get_version_directory() / shard)
    project.add_cruise()
    assert project.run().changes == ["added: new"]
    assert_rebuilt(project, extended_project.second_grid)


def test_ledger_survives_a_lost_shard_in_the_only_version(two_versions):
    og.prune(two_versions.output, keep=0)
    expected = og.info(two_versions.output)["ledger"]
    (two_versions.get_version_directory() / SHARD).unlink()
    two_versions.add_cruise("another", offset=1.0)
    two_versions.run(repair=True)
    assert og.info(two_versions.output)["ledger"] == expected != []


@pytest.mark.parametrize("retrain", ["never", "always"])
def test_run_rebuilds_a_deleted_model(project, retrain):
    project.run(model={"method": "kriging", "retrain": retrain})
    shutil.rmtree(project.get_version_directory() / "model")
    assert project.run().status == "published"
    assert og.load_model(project.output).method.name == "kriging"
    assert_rebuilt(project, project.first_grid)


def test_run_recovers_from_a_pointer_to_a_deleted_version(two_versions):
    shutil.rmtree(two_versions.get_version_directory())
    with pytest.raises(og.OutputError, match="has no manifest"):
        og.open(two_versions.output)
    assert two_versions.run().changes == ["added: new"]
    assert_rebuilt(two_versions, two_versions.second_grid)


def test_repair_ingests_a_damaged_cache_again(project, extended_project):
    flip_bit(next((project.output / "cache").glob("*.zarr/z/c/0/0")))
    project.add_cruise()
    project.run(repair=True)
    assert_rebuilt(project, extended_project.second_grid)


def test_later_format_is_not_treated_as_damage(project):
    file = project.get_version_directory() / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(og.OutputError, match="Upgrade oceangrid"):
        project.run(repair=True)
