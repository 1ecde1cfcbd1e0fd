"""Spherical coordinates, against PROJ and analytic answers."""

import numpy as np
import pytest
from pyproj import Geod

from oceangrid.numerics import sphere


def test_cartesian_chords_match_geodesics():
    rng = np.random.default_rng(0)
    lon = rng.uniform(-180, 180, (2, 100))
    lat = rng.uniform(-90, 90, (2, 100))
    start, end = sphere.to_cartesian(lon, lat)
    angle = Geod(a=1, b=1).inv(lon[0], lat[0], lon[1], lat[1])[2]
    np.testing.assert_allclose(np.linalg.norm(end - start, axis=1), 2 * 6371 * np.sin(angle / 2))
    np.testing.assert_allclose(sphere.to_geographic(3 * start), [lon[0], lat[0]])


def test_wrap_longitude_uses_half_open_interval():
    assert sphere.wrap_longitude([-180, 180, 359, 721]).tolist() == [-180, -180, -1, 1]
    assert sphere.wrap_longitude([-170, 170], centre=180).tolist() == [190, 170]


def test_longitude_scale_is_capped_secant():
    np.testing.assert_allclose(sphere.compute_longitude_scale([0, -60, 89, 95]), [1, 2, 12, 12])


@pytest.mark.parametrize("lat", [0, 60, 87, -89.5])
def test_capped_cartesian_distances_agree_with_longitude_scale(lat):
    step = 1e-4
    origin, east, north = sphere.to_capped_cartesian(
        np.array([0, step, 0]), lat + np.array([0, 0, step])
    )
    step_km = step * sphere.KM_PER_DEGREE
    expected_east_km = step_km / sphere.compute_longitude_scale(lat)
    assert np.linalg.norm(east - origin) == pytest.approx(expected_east_km)
    assert np.linalg.norm(north - origin) == pytest.approx(step_km)
