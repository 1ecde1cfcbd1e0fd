"""Great-circle lines, against a spherical geodesic from pyproj."""

import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

import oceangrid as og
from oceangrid.analysis.great_circle import GreatCircleLine
from oceangrid.numerics.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE


def test_select_nearby_points_across_antimeridian():
    line = GreatCircleLine.from_endpoints((179, 0), (-179, 0))
    points = pd.DataFrame({"lon": [-179.5, 179.5, 180, 178], "lat": [0.01, -0.01, 0.1, 0]})
    near = line.select_nearby_points(points, 2)[["km", "offset_km"]] / KM_PER_DEGREE
    np.testing.assert_allclose(near, [[0.5, -0.01], [1.5, 0.01]], atol=1e-6)
    assert line.length_km == pytest.approx(2 * KM_PER_DEGREE)


@pytest.mark.parametrize(("start", "end"), [((-70, 40), (10, 55)), ((150, -60), (-100, -75))])
def test_line_matches_pyproj(start, end):
    sphere = Geod(a=EARTH_RADIUS_KM, f=0)
    line = GreatCircleLine.from_endpoints(start, end)
    samples = line.sample_points(300)
    assert line.length_km == pytest.approx(sphere.inv(*start, *end)[2])
    assert samples.km.diff().max() <= 300
    expected = [start, *sphere.npts(*start, *end, len(samples) - 2), end]
    np.testing.assert_allclose(samples[["lon", "lat"]], expected, atol=1e-8)


@pytest.mark.parametrize("end", [(10, 20), (-170, -20)])
def test_equal_or_antipodal_endpoints_are_rejected(end):
    with pytest.raises(og.ParameterError, match="neither equal nor antipodal"):
        GreatCircleLine.from_endpoints((10, 20), end)
