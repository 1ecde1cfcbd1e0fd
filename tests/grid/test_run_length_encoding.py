"""Run-length masks, against dense masks and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from oceangrid.grid.region import Region
from oceangrid.grid.run_length_encoding import RunLengthMask, encode_runs
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window


def encode_by_tile(mask, spec, tile_size):
    tiles = spec.window.split(tile_size, tile_size)
    return RunLengthMask.concatenate(spec, [encode_runs(mask[tile.slices], tile) for tile in tiles])


def test_encode_runs_offsets_indices_by_window():
    mask = np.array([[1, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
    actual = encode_runs(mask, Window(10, 13, 20, 24))
    assert actual.tolist() == [[10, 20, 22], [10, 23, 24], [12, 20, 24]]


@pytest.mark.parametrize("tile_size", [1, 7, 100])
def test_labels_and_lookup_match_dense_mask(tile_size):
    spec = GridSpec.from_region(Region(0, 30, 0, 20), 1)
    mask = np.random.default_rng(0).random(spec.shape) < 0.35
    runs = encode_by_tile(mask, spec, tile_size)
    run_indices = runs.find_runs(*np.meshgrid(spec.lon.values, spec.lat.values))
    np.testing.assert_array_equal(run_indices >= 0, mask)
    actual = runs.label_components()[run_indices[mask]]
    expected, component_count = ndimage.label(mask, np.ones((3, 3)))
    assert len(set(zip(actual, expected[mask], strict=True))) == len(set(actual)) == component_count


def test_component_wraps_on_periodic_grid_and_polygons_split_at_antimeridian():
    spec = GridSpec.from_region(Region(0, 360, 0, 30), 10)
    mask = np.zeros(spec.shape, bool)
    mask[0, 0] = mask[1, -1] = True
    mask[1, 16:20] = True
    runs = encode_by_tile(mask, spec, 100)
    assert runs.label_components().tolist() == [0, 1, 0]
    rings = [np.array(ring) for (ring,) in runs[np.array([1])].to_polygons()]
    bounds = sorted([*ring.min(0), *ring.max(0)] for ring in rings)
    assert bounds == [[-180, 10, -160, 20], [160, 10, 180, 20]]
