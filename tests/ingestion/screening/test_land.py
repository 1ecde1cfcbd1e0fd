"""Points inland, and soundings where a coarse reference has land."""

import numpy as np
import pytest
from track_support import make_line, make_local_grid, make_raster, make_table, screen_tables


def evaluate_harbour(east_km, north_km):
    return -11.5 + 8.5 * np.sin(3 * east_km) * np.cos(2 * north_km)


def make_coast(land_height):
    """Build a reference with sea west of -8 km, and land from there on."""
    return make_local_grid(
        lambda east, north: np.clip(land_height * (east + 8) / 4, -200, land_height)
    )


def make_harbour_lines(name, elevation, east_km, noise):
    north_km = np.linspace(-1, 1, 100) * (-1) ** np.c_[:11]
    return make_table(name, east_km + np.c_[-1:1:11j], north_km, elevation, noise)


def test_inland_points_are_flagged_and_shore_points_are_accepted():
    coast = make_local_grid(lambda east_km, north_km: np.clip(27 * (north_km - 55.5), -1000, 500))
    table = make_line("a", lambda east_km, north_km: np.clip(27 * (north_km - 55.5), -1000, -20))
    points = screen_tables([table], reference=coast)
    assert set(points.flag[points.lat > 1.56]) == {"on land"}
    assert set(points.flag[points.lat < 1.52]) == {""}


@pytest.mark.parametrize("make_survey", [make_raster, make_harbour_lines])
@pytest.mark.parametrize("land_height", [10, 300])
@pytest.mark.parametrize("sign", [1, -1])
def test_harbour_survey_is_accepted_but_not_far_inland(make_survey, land_height, sign):
    for east_km, expected_flag in ((0, ""), (100, "on land")):
        table = make_survey("a", evaluate_harbour, east_km=east_km, noise=0.1)
        signed = table.assign(elevation=sign * table.elevation)
        points = screen_tables([signed], reference=make_coast(land_height))
        assert set(points.flag) == {expected_flag}
        np.testing.assert_array_equal(points.value, table.elevation)


def test_single_line_is_accepted_in_lowland_channel():
    table = make_line("a", evaluate_harbour, np.pi / 2, half_km=6, noise=0.1)
    assert set(screen_tables([table], reference=make_coast(10)).flag) == {""}


def test_land_heights_are_not_taken_for_depths():
    def evaluate_land(east_km, north_km):
        return np.maximum(30 * (east_km + 15), -200)

    points = screen_tables(
        [make_raster("a", evaluate_land)], reference=make_local_grid(evaluate_land)
    )
    assert set(points.flag) == {""}
    assert (points.value > 300).all()
