"""The working grid: the output grid, or 1′ cells where the output is finer."""

import numpy as np

from oceangrid.grid.region import count_steps
from oceangrid.grid.spec import Axis, GridSpec

MIN_WORKING_SPACING = 1 / 60  # degrees; altimetric gravity resolves nothing below about 8 km


def get_working_spacing(spacing: float) -> float:
    """Return the spacing of the working grid for an output `spacing`, both in degrees."""
    return max(spacing, MIN_WORKING_SPACING)


def build_working_spec(output: GridSpec) -> GridSpec:
    """Return `output` itself or, if it is finer, the whole cells of 1′ that cover it."""
    if output.lat.step > MIN_WORKING_SPACING * (1 - 1e-9):
        return output
    edges = np.reshape(output.region.bounds, (2, 2))
    spacing = MIN_WORKING_SPACING
    starts = np.floor(edges[:, 0] / spacing + 1e-6) * spacing
    lon, lat = (
        Axis(start + spacing / 2, spacing, count_steps(stop - start, spacing))
        for start, stop in zip(starts, edges[:, 1], strict=True)
    )
    return GridSpec(lon, lat)
