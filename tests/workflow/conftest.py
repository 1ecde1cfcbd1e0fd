import pytest
from projects import Project


@pytest.fixture(scope="session")
def published_project(seafloor, files, client, tmp_path_factory):
    """A project with one version. Tests must not modify it."""
    project = Project.create(tmp_path_factory.mktemp("project"), seafloor, files, client)
    project.first_version = project.run().version
    project.first_grid = project.load_grid()
    return project


@pytest.fixture
def project(published_project, tmp_path):
    """A copy of `published_project`."""
    copy = published_project.copy_to(tmp_path / "project")
    copy.first_version = published_project.first_version
    copy.first_grid = published_project.first_grid
    return copy


@pytest.fixture(scope="session")
def extended_project(published_project, tmp_path_factory):
    """That project with a second version, from one more cruise. Tests must not modify it."""
    project = published_project.copy_to(tmp_path_factory.mktemp("extended") / "project")
    project.add_cruise()
    project.second_version = project.run().version
    project.second_grid = project.load_grid()
    return project


@pytest.fixture
def two_versions(published_project, extended_project, tmp_path):
    """A copy of `extended_project`."""
    copy = extended_project.copy_to(tmp_path / "project")
    copy.first_version = published_project.first_version
    copy.first_grid = published_project.first_grid
    copy.second_version = extended_project.second_version
    copy.second_grid = extended_project.second_grid
    return copy
