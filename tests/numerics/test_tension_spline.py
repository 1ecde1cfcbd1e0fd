import numpy as np
import pytest

from oceangrid.numerics.tension_spline import interpolate_in_tension


@pytest.mark.parametrize("tension", [0.05, 20])
def test_spline_recovers_a_harmonic_field_between_lines(tension):
    rows, columns = np.indices((96, 96))
    field = (rows**2 - columns**2) / 50 + 2 * columns
    is_known = (rows % 19 == 0) | (columns % 19 == 0)
    surface = interpolate_in_tension(field, is_known, tension)
    np.testing.assert_allclose(surface[is_known], field[is_known], atol=1e-3)
    assert np.std(surface - field) < 0.03 * np.std(field)
