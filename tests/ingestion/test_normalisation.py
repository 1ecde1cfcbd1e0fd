"""Coordinate order and depth ratios."""

import numpy as np
import pytest
from support import make_grid
from track_support import make_raster, screen_tables

import oceangrid as og
from oceangrid.analysis.synthetic import SyntheticSeafloor
from oceangrid.grid.xarray_adapter import to_lazy_grid


def test_swapped_coordinates_inside_region_are_refused():
    seafloor = SyntheticSeafloor.simulate(lon=0, lat=0)
    tracks = seafloor.simulate_cruises()
    is_swapped = tracks.cruise == "cruise05"
    tracks.loc[is_swapped, ["lon", "lat"]] = tracks.loc[is_swapped, ["lat", "lon"]].to_numpy()
    reference = seafloor.build_grid("blurred elevation", 3 / 60)
    with pytest.raises(og.InputError, match="swapped in cruise05:"):
        og.qc(tracks, quantity="elevation", reference=reference)


def test_flat_seafloor_at_swapped_position_is_no_evidence():
    axis = np.arange(0, 12, 0.1)
    reference = make_grid(lambda lon, lat: np.clip(3000 * (lon - 10.01), -4000, 500), axis, axis)
    table = make_raster("a", lambda east_km, north_km: -12 + np.sin(north_km), noise=0.1)
    assert set(screen_tables([table], reference=to_lazy_grid(reference, "a.nc")).flag) == {""}
