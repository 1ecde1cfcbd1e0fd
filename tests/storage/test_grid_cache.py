"""The grid cache and its decoded chunks."""

import pickle

import numpy as np
import pytest

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.parallel.executor import SerialExecutor
from oceangrid.storage import grid_cache
from oceangrid.storage.path import StoragePath
from oceangrid.storage.zarr_arrays import StoredArray

VALUES = np.random.default_rng(0).random((150, 170), np.float32)


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(grid_cache, "CHUNK", 16)
    grid = LazyGrid(GridSpec(Axis(0, 0.1, 170), Axis(0, 0.1, 150)), VALUES)

    def map_bands(function, bands):
        SerialExecutor().map_items(function, bands, "")

    return grid_cache.GridCache(StoragePath(str(tmp_path))).add(
        1, grid, grid.spec.window, map_bands
    )


def test_any_sequence_of_windows_reads_the_stored_values(cached):
    rng = np.random.default_rng(1)
    for _ in range(60):
        rows, columns = (np.sort(rng.choice(size + 1, 2, replace=False)) for size in VALUES.shape)
        window = Window(*rows, *columns)
        values = cached.read(window)
        np.testing.assert_array_equal(values, VALUES[window.slices])
        values[:] = 0


def test_recent_chunks_are_not_read_again_or_pickled(cached, monkeypatch):
    size = len(pickle.dumps(cached))
    cached.read(Window(0, 100, 0, 100))
    assert len(pickle.dumps(cached)) < size + 2000
    monkeypatch.delattr(StoredArray, "__getitem__")
    np.testing.assert_array_equal(cached.read(Window(5, 90, 7, 60)), VALUES[5:90, 7:60])
