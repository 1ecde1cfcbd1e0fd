"""Standard errors of tracks."""

import numpy as np
import pytest
from track_support import (
    evaluate_hills,
    make_constant,
    make_line,
    make_raster,
    make_table,
    screen_tables,
)

from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.preparation import add_independent_noise


def estimate_noise(tables):
    return screen_tables(tables).groupby("cruise").noise.median()


@pytest.mark.parametrize("noise", [1.0, 30.0])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_swath_noise_excludes_relief(noise, is_shuffled):
    table = make_raster("a", evaluate_hills, half_km=10, count=301, noise=noise)
    table = table.sample(frac=1, random_state=0) if is_shuffled else table
    assert estimate_noise([table])["a"] == pytest.approx(noise, rel=0.15)


def test_line_noise_is_its_jitter():
    table = make_line("a", evaluate_hills, count=2001, noise=12)
    assert estimate_noise([table])["a"] == pytest.approx(12, rel=0.1)


UNMEASURABLE = {
    "one point": lambda floor: make_table("a", [0.0], [0.0], floor),
    "long steps": lambda floor: make_line("a", floor, count=30),
    "sparse cloud": lambda floor: make_raster("a", floor, half_km=200, count=11),
    "one position": lambda floor: make_table("a", np.zeros(100), 0.0, floor),
}


@pytest.mark.parametrize("layout", UNMEASURABLE)
@pytest.mark.parametrize(("depth", "expected"), [(25, 0.6), (5000, 20.5)])
def test_unmeasurable_noise_is_depth_dependent_prior(layout, depth, expected):
    table = UNMEASURABLE[layout](make_constant(-depth))
    assert estimate_noise([table])["a"] == pytest.approx(expected)


@pytest.mark.parametrize("make_survey", [make_line, make_raster])
def test_noise_of_exact_values_is_positive(make_survey):
    assert 0.1 < estimate_noise([make_survey("a", make_constant(-4000))])["a"] < 20


def test_distant_tracks_do_not_change_noise():
    local = [make_line(f"a{index}", evaluate_hills, index, 40, 81, noise=5) for index in range(3)]
    distant = [
        make_line(f"b{index}", evaluate_hills, index / 2, 40, 81, 150, noise=40)
        for index in range(6)
    ]
    expected = estimate_noise(local)
    assert estimate_noise(local + distant)[expected.index].equals(expected)


def test_independent_noise_ignores_crossovers():
    tables = [
        make_line(name, evaluate_hills, heading, noise=8) for name, heading in (("a", 0), ("b", 1))
    ]
    tables[1]["elevation"] += 80
    alone = add_independent_noise(screen_tables(tables[:1]).assign(noise=np.nan), BATHYMETRY).noise
    together = add_independent_noise(screen_tables(tables).assign(noise=np.nan), BATHYMETRY).noise
    assert together[:201].equals(alone)
    assert estimate_noise(tables)["a"] > 3 * alone.max()
