"""The centring of enclosed cells, against analytic surfaces."""

import numpy as np
from scipy import ndimage

from oceangrid.grid.cells import MeasuredCells
from oceangrid.methods.gaussian_process.cell_centre_correction import (
    centre_enclosed_cells,
    find_exact_cells,
)


def sample_cells(mask, surface):
    rows, columns = (indices.astype(np.int32) - 20 for indices in np.nonzero(mask))
    generator = np.random.default_rng(0)
    offsets = generator.uniform(0.05, 0.5, (2, len(rows))) * generator.choice([-1, 1], len(rows))
    values = surface(rows + offsets[0], columns + offsets[1])
    floats = np.array([*offsets, values, 0 * values + 1, 0 * values], np.float32)
    return MeasuredCells(rows, columns, *floats, *np.ones((2, len(rows)), np.uint32))


def test_only_enclosed_cells_move_and_a_plane_is_exact():
    mask = np.random.default_rng(1).random((40, 50)) < 0.9
    cells = sample_cells(mask, lambda row, column: 30 * row - 12 * column)
    centred = centre_enclosed_cells(cells)
    is_enclosed = ndimage.binary_erosion(mask, np.ones((3, 3)))[mask]
    np.testing.assert_array_equal(find_exact_cells(centred), is_enclosed)
    expected = np.where(is_enclosed, 30 * cells.row - 12 * cells.column, cells.value)
    np.testing.assert_allclose(centred.value, expected, atol=1e-3)
    assert centred.scatter.max() < 1e-3


def test_scatter_covers_the_error_on_rough_relief():
    def compute_relief(row, column):
        return 40 * np.sin(0.9 * row) * np.cos(1.3 * column)

    cells = sample_cells(np.ones((40, 50), bool), compute_relief)
    is_moved = find_exact_cells(centred := centre_enclosed_cells(cells))
    truth = compute_relief(cells.row, cells.column)
    errors = (centred.value - truth)[is_moved]
    assert errors.std() < 0.5 * (cells.value - truth)[is_moved].std()
    assert np.mean(abs(errors) < 1.96 * np.sqrt(centred.scatter[is_moved])) > 0.95


def test_noise_is_mostly_left_for_kriging():
    noise = np.random.default_rng(2).normal
    cells = sample_cells(np.ones((40, 50), bool), lambda row, _: noise(size=len(row)))
    assert find_exact_cells(centre_enclosed_cells(cells)).mean() < 0.2
