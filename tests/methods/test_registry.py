"""The steps of "Adding a method" in docs/architecture.md."""

import numpy as np
import pytest

import oceangrid as og
from oceangrid.methods import registry
from oceangrid.methods.base import (
    CostEstimate,
    Estimate,
    GridRoles,
    Method,
    MethodParameters,
    MethodState,
)


class OffsetParameters(MethodParameters):
    offset: float


class OffsetMethod(Method):
    name = "offset"
    parameters_type = OffsetParameters
    half_width: float = 1.0

    def get_grid_roles(self, task, given):
        return GridRoles(required=("reference",))

    def get_halo_degrees(self, spacing):
        return 0.0

    def estimate_cost(self, spacing, point_count):
        return CostEstimate()

    def fit(self, context, points, workspace):
        return MethodState(OffsetParameters(offset=points.residual.mean()))

    def predict(self, state, context, tile):
        return Estimate(tile.reference + state.parameters.offset, self.half_width)

    def describe_fit(self, state):
        return "The mean residual was added to the reference."


def test_method_with_the_documented_hooks_runs_and_loads(job, monkeypatch):
    monkeypatch.setitem(registry.METHODS, OffsetMethod.name, OffsetMethod)
    model = {"method": "offset", "half_width": 7.0}
    result = og.run(job.build_recipe(model=model, validation={"split": "blocks"}))
    grid = og.open(result.output).load()
    offset = og.load_model(result.output).state.parameters.offset
    reference = og.read_grid(job.grids["reference"]).interp_like(grid).load()
    assert offset != 0
    assert float((grid.elevation - reference).median()) == pytest.approx(offset, abs=0.1)
    assert np.nanmedian(grid.uncertainty) == pytest.approx(7.0)
