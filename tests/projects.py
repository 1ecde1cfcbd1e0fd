"""A small project directory, with relative paths, for tests that need complete runs."""

import shutil
import tomllib

import numpy as np
from support import format_toml

import oceangrid as og
from oceangrid.config.recipe import load_recipe

RECIPE = {
    "task": "bathymetry",
    "region": [-30.6, -29.4, -0.6, 0.6],
    "spacing": "1m",
    "output": "out",
    "grids": {"reference": "reference.nc"},
    "tracks": {"paths": "cruises/*.xyz"},
    "model": {"method": "kriging", "retrain": "never"},
    "validation": {"split": "none"},
    "compute": {"tile": 36},
}
TILE_COUNT = 4


class Project:
    """A recipe of four tiles, its inputs and its output."""

    def __init__(self, directory, seafloor, client):
        self.directory = directory
        self.seafloor = seafloor
        self.client = client
        self.recipe = directory / "recipe.toml"
        self.output = directory / "out"
        self.cruises = directory / "cruises"

    @classmethod
    def create(cls, directory, seafloor, files, client):
        project = cls(directory, seafloor, client)
        shutil.copytree(files / "elevation", project.cruises)
        for name in ("reference.nc", "gravity.nc"):
            shutil.copy(files / name, directory)
        project.write_recipe(RECIPE)
        return project

    def copy_to(self, directory):
        shutil.copytree(self.directory, directory)
        return Project(directory, self.seafloor, self.client)

    def write_recipe(self, recipe):
        self.recipe.write_text("".join(f"{k} = {format_toml(v)}\n" for k, v in recipe.items()))

    def update_recipe(self, **changes):
        self.write_recipe(tomllib.loads(self.recipe.read_text()) | changes)

    def run(self, repair=False, **changes):
        """Apply `changes` to the recipe file, and run it."""
        self.update_recipe(**changes)
        return og.run(load_recipe(self.recipe), self.client, repair=repair)

    def load_grid(self, version=None):
        return og.open(self.output, version).load()

    def get_version_directory(self, version=None):
        return self.output / "versions" / (version or og.info(self.output)["version"])

    def add_cruise(self, name="new", offset=0.0):
        lon = np.linspace(-29.7, -29.45, 40)
        lat = np.linspace(-0.55, -0.35, 40)
        elevation = self.seafloor.sample_field("elevation", lon, lat) + offset
        np.savetxt(self.cruises / f"{name}.xyz", np.c_[lon, lat, elevation])


def flip_bit(file):
    """Flip one bit in the middle of a file, in place."""
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def truncate_file(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
