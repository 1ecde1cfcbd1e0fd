"""What the tile predictor adds to a method's prediction: holes in the reference, and `source`."""

import numpy as np
import pytest

import oceangrid as og
from oceangrid.model.metadata import Source

REGION = [-30.6, -29.0, -0.8, 0.8]
HOLE_HALF_WIDTH = 0.081  # degrees: 18 km across


def is_in_hole(grid):
    """Mask a lattice of square holes, 0.4 degrees apart."""
    return (abs(grid.lat % 0.4 - 0.2) < HOLE_HALF_WIDTH) & (
        abs(grid.lon % 0.4 - 0.2) < HOLE_HALF_WIDTH
    )


@pytest.mark.parametrize("settings", [{"steps": 150}, {"method": "kriging"}], ids=str)
def test_holes_in_the_reference_have_errors_like_their_surroundings(seafloor, client, settings):
    reference = seafloor.build_grid("blurred elevation", 1 / 60)
    grids = {"reference": reference, "gravity": seafloor.build_grid("altimetry", 1 / 60)}
    tracks = seafloor.simulate_cruises()
    model = og.fit(grids, tracks, region=REGION, split="none", client=client, **settings)
    # Trained on an intact reference, the model amplifies whatever detail the fill adds.
    grids["reference"] = reference.where(~is_in_hole(reference))
    grid = model.predict(grids, REGION).load()
    error = abs(
        grid.elevation - seafloor.sample_field("elevation", *np.meshgrid(grid.lon, grid.lat))
    )
    is_hole = is_in_hole(grid).values
    assert error.values[is_hole].max() < max(500, error.values[~is_hole].max())
    assert (error < grid.uncertainty).values[is_hole].mean() > 0.93


def test_source_is_reference_exactly_where_the_value_is_unchanged(seafloor, client):
    region = seafloor.get_region().bounds
    grids = {"reference": seafloor.build_grid("blurred elevation", 1 / 60, 200)}
    tracks = seafloor.simulate_cruises(1)
    model = og.fit(grids, tracks, region=region, method="kriging", split="none", client=client)
    grid = model.predict(grids, region).load()
    is_unchanged = grid.elevation.values == grids["reference"].values
    is_gap = (grid["count"] == 0).values & grid.uncertainty.notnull().values
    assert 0.05 < is_unchanged[is_gap].mean() < 0.95
    expected = np.where(is_unchanged, Source.REFERENCE, Source.PREDICTED)
    np.testing.assert_array_equal(grid.source.values[is_gap], expected[is_gap])
