"""Finding a version's inputs after its project has moved."""

import shutil

import xarray as xr

import oceangrid as og
from oceangrid.storage.path import StoragePath
from oceangrid.storage.versions import find_version
from oceangrid.workflow.relocation import load_recorded_recipe


def get_reference_path(output):
    recipe = load_recorded_recipe(find_version(StoragePath.from_path(output)))
    return recipe.grids["reference"].path.url


def test_figures_and_profile_work_after_a_move(project, tmp_path):
    project.add_cruise()
    project.run()
    moved = project.directory.rename(tmp_path / "moved")
    assert get_reference_path(moved / "out") == str(moved / "reference.nc")
    og.figures(moved / "out", tmp_path / "figures")
    og.profile(moved / "recipe.toml", "-30.4/-0.4", "-29.6/0.4", tmp_path / "profile")
    assert list((tmp_path / "figures").glob("*.png"))
    assert list((tmp_path / "profile").glob("*.png"))


def test_renamed_input_is_found_after_an_unchanged_run(project):
    (project.directory / "reference.nc").rename(project.directory / "renamed.nc")
    assert project.run(grids={"reference": "renamed.nc"}).status == "unchanged"
    assert get_reference_path(project.output) == str(project.directory / "renamed.nc")


def test_copied_output_keeps_unchanged_original_input(published_project, tmp_path):
    original = published_project.directory / "reference.nc"
    shutil.copytree(published_project.output, tmp_path / "out")
    (xr.load_dataarray(original) - 100).to_netcdf(tmp_path / "reference.nc")
    assert get_reference_path(tmp_path / "out") == str(original)
