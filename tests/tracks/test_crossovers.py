"""Crossover search."""

import numpy as np
import pandas as pd
from track_support import evaluate_hills, make_table

from oceangrid.numerics.sphere import to_cartesian, to_geographic
from oceangrid.tracks.crossovers import find_crossovers
from oceangrid.tracks.geometry import list_track_geometries


def test_find_crossovers_matches_exhaustive_search_across_antimeridian():
    rng = np.random.default_rng(0)
    headings = rng.uniform(0, 7, (6, 1)) + rng.normal(0, 0.25, (6, 150)).cumsum(1)
    x, y = (0.02 * f(headings).cumsum(1) + rng.normal(0, 0.2, (6, 1)) for f in (np.sin, np.cos))
    table = {"lon": x.ravel() % 360 - 180, "lat": y.ravel(), "track": np.repeat(range(6), 150)}
    points = pd.DataFrame(table).assign(time=pd.NaT)
    crossovers = find_crossovers(list_track_geometries(points))

    vertices = x + 1j * y
    start = vertices[:, :-1].ravel()
    step = np.diff(vertices).ravel()
    with np.errstate(all="ignore"):
        numerator = ((start - start[:, None]).conj() * step).imag
        fraction = numerator / (step[:, None].conj() * step).imag
    is_inside = (fraction > 1e-9) & (fraction < 1 - 1e-9)
    assert len(crossovers) == np.triu(is_inside & is_inside.T).sum() > 5
    lon, lat = to_geographic(crossovers.interpolate(to_cartesian(points.lon, points.lat)))
    np.testing.assert_allclose([lon[:, 0], lat[:, 0]], [lon[:, 1], lat[:, 1]], atol=1e-6)


def test_crossover_count_is_linear_for_cruises_along_one_line():
    rng = np.random.default_rng(0)
    tables = [
        make_table(
            f"c{index}", rng.normal(0, 0.05, 300), np.r_[:300] + rng.random(), evaluate_hills
        )
        for index in range(200)
    ]
    points = pd.concat(tables, ignore_index=True)
    crossovers = find_crossovers(list_track_geometries(points, "cruise"))
    assert len(crossovers) < 2 * len(points)
    assert points.cruise[crossovers.before.ravel()].nunique() == 200
