"""Checks of a job's inputs against each other, and against those of a trained model."""

import pandas as pd

from oceangrid.ingestion.consistency.cruises import validate_cruises
from oceangrid.ingestion.consistency.gravity_response import validate_gravity_sign
from oceangrid.ingestion.consistency.grids import validate_code_grids, validate_value_ranges
from oceangrid.ingestion.consistency.ice import validate_ice_sheets
from oceangrid.ingestion.consistency.sample import InputSample
from oceangrid.ingestion.consistency.statistics import InputStatistics, validate_against_trained
from oceangrid.ingestion.grids import GridInputs

__all__ = ["InputStatistics", "validate_inputs"]


def validate_inputs(
    inputs: GridInputs,
    probe: pd.DataFrame | None,
    trained: InputStatistics | None,
) -> InputStatistics:
    """Refuse inputs that cannot all be right.

    Only a bounded number of small windows of each grid is read. A fault in a minority of the
    cruises is left to screening.

    Parameters
    ----------
    inputs : GridInputs
        The task, the output grid, and the grids by role, in standard units.
    probe : pandas.DataFrame or None
        An even subset of each cruise: lon, lat, cruise, the normalised `value`, and `is_forced`,
        which exempts a point from the checks.
    trained : InputStatistics or None
        The result of this function for the job that trained the model, if a model is reused.

    Returns
    -------
    InputStatistics
        To be stored with a model that is trained on these inputs.

    Raises
    ------
    InputError
        With the file or cruise, the figures and the likely cause.
    """
    sample = InputSample.from_inputs(inputs, probe)
    validate_value_ranges(sample)
    validate_cruises(sample)
    validate_code_grids(sample)
    validate_ice_sheets(inputs.task, inputs.spec, inputs.grids)
    statistics = InputStatistics.from_sample(sample)
    if trained:
        validate_against_trained(sample, statistics, trained)
    if statistics.response:
        validate_gravity_sign(sample, statistics.response, trained.response if trained else None)
    return statistics
