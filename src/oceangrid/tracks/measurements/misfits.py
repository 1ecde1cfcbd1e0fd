"""A job's own records minus a base surface, summarised for models of kilometre scale."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import GridSpec, round_to_index
from oceangrid.grid.window import Window
from oceangrid.numerics.grouping import sum_by_cell
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE
from oceangrid.tracks.measurements.layer import MeasurementLayer
from oceangrid.tracks.measurements.records import SourceRecords
from oceangrid.tracks.measurements.small_surveys import SmallSurveys
from oceangrid.tracks.points import PointColumns, PointSource

_CELLS_PER_DEGREE = 120


@dataclass(frozen=True, eq=False)
class SurveyMisfits(PointColumns):
    """The centroid of the records in each cell of 30″.

    Attributes
    ----------
    misfit : array
        Their mean value minus the base's, in m or mGal.
    count, swath_count : array
        Their number, and the number of those whose source covers an area.
    """

    misfit: Array
    count: Array
    swath_count: Array


def _summarise_misfits(
    base: LazyGrid, spec: GridSpec, excluded: SmallSurveys, records: SourceRecords
) -> SurveyMisfits:
    records = records[~excluded.contains(records.lon, records.lat, records.source_id, spec)]
    misfits = records.value - base.sample(records.lon, records.lat, filled=True)
    is_known = np.isfinite(misfits)
    records = records[is_known]
    rows, columns = (
        np.floor(degrees * _CELLS_PER_DEGREE + 1e-6).astype(np.int64)
        for degrees in (records.lat, records.lon)
    )
    counts, swath_counts, *sums = sum_by_cell(
        rows, columns, np.isfinite(records.spacing_km), records.lon, records.lat, misfits[is_known]
    )
    lon, lat, misfit = (total / counts for total in sums)
    return SurveyMisfits(lon, lat, misfit, counts, swath_counts).sort_by_latitude()


def list_survey_misfits(
    layer: MeasurementLayer, base: LazyGrid, margin_km: float
) -> PointSource[SurveyMisfits]:
    """Summarise all records but the small surveys', against `base` as the output resolves it."""
    spec = layer.spec
    if base.spec.lat.step < 0.99 * spec.lat.step:
        if not spec.is_periodic:
            spec = spec.build_padded_spec(spec.lat.step, margin_km / KM_PER_DEGREE)
        base = LazyGrid(spec, ComputedValues(partial(base.resample, spec)))
    summarise = partial(_summarise_misfits, base, layer.spec, layer.small_surveys)
    return layer.records.map_parts(SurveyMisfits, summarise)


def locate_misfits(
    source: PointSource[SurveyMisfits], spec: GridSpec, window: Window
) -> tuple[SurveyMisfits, Array, Array]:
    """Return the points in the cells of `window`, and their fractional rows and columns in `spec`.

    A window that wraps around the globe contains a point once for each turn.
    """
    parts = []
    for part in window.split(window.shape[0], math.ceil(90 / spec.lon.step)):
        points = source.select_in_window(spec, part.pad(1, 1))
        indices = np.array(points.to_window_indices(spec, part))
        cells = round_to_index(indices).T
        is_inside = ((cells >= 0) & (cells < part.shape)).all(axis=1)
        indices += [[part.row_start], [part.column_start]]
        parts.append([*points[is_inside].columns, *indices[:, is_inside]])
    *columns, rows, column_indices = map(np.concatenate, zip(*parts, strict=True))
    return SurveyMisfits(*columns), rows, column_indices
