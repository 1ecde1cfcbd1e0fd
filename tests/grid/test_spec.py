"""Axes, windows and grid specifications."""

import numpy as np
import pytest

from oceangrid.errors import ParameterError
from oceangrid.grid.region import Region, parse_region
from oceangrid.grid.spec import Axis, GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.sphere import KM_PER_DEGREE


def test_from_region_rounds_up_to_whole_cells_but_not_past_pole():
    assert GridSpec.from_region(Region(0, 1, 0, 1), 0.3).region == Region(0, 1.2, 0, 1.2)
    with pytest.raises(ParameterError, match=r"spacing='7d'.*does not divide"):
        GridSpec.from_region(parse_region("global"), 7)


def test_non_uniform_axis_interpolates_and_extrapolates_linearly():
    axis = Axis(0, 1.5, 3, (0, 1, 3))
    indices = [-1, 0.5, 1.5, 3]
    degrees = [-1, 0.5, 2, 5]
    np.testing.assert_allclose(axis.to_degrees(indices), degrees)
    np.testing.assert_allclose(axis.to_index(degrees), indices)


def test_split_covers_each_cell_once():
    window = Window(-3, 8, 5, 18)
    coverage = np.zeros(window.shape, int)
    for block in window.split(4, 5):
        coverage[block.get_slices_in(window)] += 1
    np.testing.assert_array_equal(coverage, 1)


def test_point_lookup_wraps_longitude():
    spec = GridSpec.from_region(Region(170, 190, 0, 10), 1)
    lon = np.array([-175.2, 170, 169.9, np.nan])
    lat = np.array([3.7, 10, 5, 5])
    assert spec.contains_points(lon, lat).tolist() == [True, True, False, False]
    np.testing.assert_array_equal(spec.find_cells(lon[:3], lat[:3]), [[3, 9, 5], [14, 0, 0]])


@pytest.mark.parametrize("lat", [0, 60, -75])
def test_pad_window_km_covers_distance_without_excess(lat):
    spec = GridSpec.from_region(Region(0, 1, lat, lat + 0.1), 1 / 60)
    window = spec.pad_window_km(spec.window, 20)
    row_km = -window.row_start / 60 * KM_PER_DEGREE
    column_km = -window.column_start / 60 * KM_PER_DEGREE * np.cos(np.radians(lat))
    assert 20 <= row_km < 22
    assert 20 <= column_km < 22


def test_coarsen_preserves_region():
    spec = GridSpec.from_region(Region(0, 10, -7, 0), 1)
    assert spec.coarsen(3).shape == (2, 3)
    assert spec.coarsen(3).region == spec.region


def test_build_padded_spec_scales_margin_and_preserves_periodicity():
    regional = GridSpec.from_region(Region(0, 10, 50, 59), 0.25)
    assert regional.build_padded_spec(1, 2).region == Region(-4, 14, 48, 61)
    assert GridSpec.from_region(parse_region("global"), 1).build_padded_spec(7, 2).is_periodic
    assert not GridSpec.from_region(Region(0, 356, 0, 1), 1).build_padded_spec(1, 9).is_periodic
