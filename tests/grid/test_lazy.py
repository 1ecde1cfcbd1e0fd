"""Reading, sampling and resampling, against analytic fields and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator
from support import evaluate_test_field, make_grid

import oceangrid as og
from oceangrid.grid import lazy
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import to_lazy_grid


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def evaluate_plane(lon, lat):
    return 30 * (lon - 10) - 70 * (lat - 40)


@pytest.mark.parametrize("step", [5 / 60, 1 / 60, 15 / 3600])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_plane_is_exact_up_to_edges_in_both_registrations(step, offset, rng):
    nodes = (np.arange(round(1 / step) + (offset == 0)) + offset) * step
    grid = make_grid(evaluate_plane, 10 + nodes, 40 + nodes)
    lon, lat = rng.uniform(10, 11, 500), rng.uniform(40, 41, 500)
    np.testing.assert_allclose(og.sample(grid, lon, lat), evaluate_plane(lon, lat), atol=1e-4)
    target = GridSpec.from_region(Region(10, 11, 40, 41), 30 / 3600)
    expected = evaluate_plane(*np.meshgrid(target.lon.values, target.lat.values))
    actual = to_lazy_grid(grid).resample(target, target.window)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_cubic_sampling_is_exact_for_cubic_polynomial(rng):
    def evaluate_cubic(lon, lat):
        return lon**3 - 2 * lat**3 + lon * lat**2

    grid = make_grid(evaluate_cubic, np.arange(-8, 9), np.arange(-8, 9))
    lon, lat = rng.uniform(-5, 5, (2, 200))
    np.testing.assert_allclose(og.sample(grid, lon, lat), evaluate_cubic(lon, lat), atol=1e-9)


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_sample_matches_scipy(method, rng):
    grid = make_grid(lambda x, y: rng.normal(size=x.shape).astype("f4"), np.arange(9), np.arange(7))
    lon, lat = rng.uniform(0, 6, (2, 200))
    interpolator = RegularGridInterpolator((grid.lat, grid.lon), grid.values.astype(float), method)
    expected = interpolator((lat, lon))
    np.testing.assert_allclose(og.sample(grid, lon, lat, method), expected, atol=1e-9)


def test_unknown_method_raises_parameter_error():
    grid = to_lazy_grid(make_grid(evaluate_plane, np.arange(9.0), np.arange(9.0)))
    message = "method='spline'.*nearest, linear, cubic"
    with pytest.raises(og.ParameterError, match=message):
        grid.sample(np.ones(1), np.ones(1), "spline")
    for target in (grid.spec, grid.spec.coarsen(3)):
        with pytest.raises(og.ParameterError, match=message):
            grid.resample(target, target.window, "spline")


@pytest.mark.parametrize(
    "lon",
    [
        np.arange(0, 361.0),
        np.arange(-180, 181.0),
        np.arange(-179.5, 180),
        np.arange(-1, 362.0),
        np.arange(359, -1, -1.0),
        np.r_[0:180.0, -180:0.0],
    ],
)
@pytest.mark.parametrize("is_descending", [False, True])
def test_sample_is_independent_of_global_layout(lon, is_descending, rng):
    grid = make_grid(evaluate_test_field, lon, np.arange(-90, 91.0)[:: -1 if is_descending else 1])
    assert to_lazy_grid(grid).spec.is_periodic
    x = np.r_[rng.uniform(-360, 360, 300), 179.99, 359.99, 0, 180]
    y = rng.uniform(-85, 85, 304)
    for layout in (grid, grid.T, grid.chunk(50)):
        np.testing.assert_allclose(og.sample(layout, x, y), evaluate_test_field(x, y), atol=2e-4)


@pytest.mark.parametrize(
    ("lon", "inside_lon", "outside_lon"),
    [
        (np.r_[170:180.0, -180:-169.0], [179.5, -179.5, 185], [0, 165]),
        (np.r_[-180:-169.0, 170:181.0], [179.5, -179.5, 185], [0, -165]),
        (np.r_[0:11.0, 350:360.0], [-0.5, 359.5, 5], [180, 20]),
        (np.arange(261, 279.0), [-90.5, 269.5], [90]),
    ],
)
def test_regional_grid_is_continuous_across_seam_but_not_periodic(lon, inside_lon, outside_lon):
    grid = make_grid(evaluate_test_field, lon, np.arange(10.0))
    expected = evaluate_test_field(inside_lon, 4.5)
    np.testing.assert_allclose(og.sample(grid, inside_lon, 4.5), expected, atol=1e-3)
    assert np.isnan(og.sample(grid, outside_lon, 4.5)).all()


def test_float32_coordinates_give_exact_spec():
    lon = (-180 + (np.arange(86_400) + 0.5) / 240).astype("f4")
    lat = np.float32(60 + (np.arange(9) + 0.5) / 240)
    spec = to_lazy_grid(make_grid(evaluate_plane, lon, lat)).spec
    assert spec.is_periodic
    assert spec.lat.nodes is None
    expected = [-180 + 1 / 480, 180 - 1 / 480]
    np.testing.assert_allclose(spec.lon.to_degrees([0, 86_399]), expected, rtol=0, atol=1e-11)


def test_sample_uses_true_latitudes_of_mercator_rows(rng):
    lat = np.degrees(2 * np.arctan(np.exp(np.radians(np.arange(50, 90, 0.1)))) - np.pi / 2)
    grid = make_grid(evaluate_plane, np.arange(0, 2, 0.1), lat[::-1])
    y = rng.uniform(46, 65, 100)
    np.testing.assert_allclose(og.sample(grid, 1, y), evaluate_plane(1, y), atol=0.005)


def test_sample_is_nan_only_where_nearest_node_is_nan():
    grid = make_grid(lambda x, y: np.where(x < 0.5, np.nan, 7.0), *[np.arange(0, 1, 0.1)] * 2)
    np.testing.assert_allclose(og.sample(grid, [0.2, 0.44, 0.46, 0.7], 0.5), [np.nan, np.nan, 7, 7])


def test_read_wraps_columns_and_extrapolates_rows():
    grid = to_lazy_grid(make_grid(evaluate_plane, np.arange(0, 360.0, 30), np.arange(5.0)))
    window = Window(-2, 7, -14, 15)
    expected = evaluate_plane(*np.meshgrid(30 * (window.columns % 12), window.rows))
    np.testing.assert_array_equal(grid.read(window), expected)


def test_resample_to_coarser_grid_returns_cell_means(rng):
    nodes = (np.arange(60) + 0.5) / 60
    grid = make_grid(lambda x, y: rng.normal(size=x.shape), nodes, nodes)
    target = GridSpec.from_region(Region(0, 1, 0, 1), 5 / 60)
    actual = to_lazy_grid(grid).resample(target, target.window)
    np.testing.assert_allclose(actual, grid.coarsen(lat=5, lon=5).mean(), atol=1e-6)


@given(
    block_size=st.integers(1, 40),
    step=st.sampled_from([0.3, 1.0, 4.5]),
    is_periodic=st.booleans(),
    filled=st.booleans(),
)
def test_resample_is_independent_of_window(block_size, step, is_periodic, filled):
    lon = np.arange(0, 360.0) if is_periodic else np.arange(-12, 9.0)
    array = make_grid(evaluate_test_field, lon, np.arange(-10, 12.0))
    grid = to_lazy_grid(array.where((array.lon % 360 > 3) | (array.lat < -2)))
    target = GridSpec.from_region(Region(-9, 9, -9, 9), step)
    window = Window(-5, 27, -int(9 / step), 33)
    expected = grid.resample(target, window, filled=filled)
    for block in list(window.split(block_size, block_size))[::7]:
        actual = grid.resample(target, block, filled=filled)
        np.testing.assert_array_equal(actual, expected[block.get_slices_in(window)])


def test_results_are_independent_of_read_block_size(monkeypatch, rng):
    grid = to_lazy_grid(make_grid(evaluate_test_field, np.arange(0, 360.0), np.arange(-80, 81.0)))
    target = GridSpec.from_region(Region(-180, 180, -70, 70), 5)
    lon, lat = rng.uniform(-180, 180, 300), rng.uniform(-80, 80, 300)
    expected_grid = grid.resample(target, target.window)
    expected_samples = grid.sample(lon, lat)
    monkeypatch.setattr(lazy, "READ_BLOCK_SIZE", 16)
    monkeypatch.setattr(lazy, "SAMPLE_BLOCK_SIZE", 16)
    np.testing.assert_array_equal(grid.resample(target, target.window), expected_grid)
    np.testing.assert_allclose(grid.sample(lon, lat), expected_samples, atol=1e-9)
