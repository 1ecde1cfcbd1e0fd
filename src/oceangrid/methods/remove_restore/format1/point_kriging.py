"""The residual model of format 1: an optional trend, kriging of block medians, and error bars."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field
from scipy import ndimage

from oceangrid.grid import interpolation
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.tid import is_measured
from oceangrid.grid.window import Window
from oceangrid.grid.working_grid import build_working_spec, get_working_spacing
from oceangrid.methods.base import Estimate, StoredParameters
from oceangrid.methods.calibration import IntervalCalibration
from oceangrid.methods.context import PredictionContext, TileContext
from oceangrid.methods.remove_restore.format1.blurred_reference import (
    build_blurred_reference,
    compute_unmeasured_weight,
)
from oceangrid.methods.remove_restore.format1.conditioning import (
    CONDITIONING_HALO,
    condition_on_measurements,
)
from oceangrid.methods.remove_restore.format1.stored_tracks import BlockMedians, hash_track_names
from oceangrid.methods.remove_restore.format1.trend import Trend, TrendParameters, TrendValues
from oceangrid.numerics.grouping import group_by_block
from oceangrid.numerics.jit import Array
from oceangrid.numerics.kriging import CovarianceModel, KrigingObservations
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_capped_cartesian
from oceangrid.tracks.measurements.distance import MAX_DISTANCE_KM, compute_distance_km
from oceangrid.tracks.points import PointSource

_CUBIC_HALO = 3
_SEARCH_RADIUS_KM = 30.0
_DETAIL_RADIUS_KM = 2.5
_HALO_WORKING_CELLS = 70
_NOISE_RATIO_LIMITS = (0.5, 6.0)
_EXTRA_WIDTH_TAPER_KM = 5.0


class PointKrigingParameters(StoredParameters):
    """The stored parameters. A model that had too few points has only its `calibration`."""

    kind: Literal["point_kriging"] = "point_kriging"
    calibration: IntervalCalibration
    covariance: CovarianceModel | None = None
    kriging_weight: float = Field(default=0.0, alias="kriging_gain")
    assimilated_tracks: list[str] = Field(default=[], alias="held")
    typical_noise: float = Field(default=0.0, alias="noise")
    trend: TrendParameters | None = None

    @classmethod
    def from_flat_record(cls, record: dict[str, Any]) -> PointKrigingParameters:
        """Take the parameters from the flat `facts` of a model.json of format 1."""

        def select_keys(record_type: type[StoredParameters]) -> dict[str, Any]:
            keys = [field.alias or name for name, field in record_type.model_fields.items()]
            return {key: record[key] for key in keys if key in record}

        trend = select_keys(TrendParameters) or None
        return cls.model_validate(select_keys(cls) | {"trend": trend})

    def get_influence_radius_km(self, spec: GridSpec) -> float:
        """Return the distance within which a point changes the value or the error bar."""
        return max(MAX_DISTANCE_KM, self.covariance.search_radius_km if self.covariance else 0)

    def get_correlation_length_km(self) -> float:
        """Return the integral of the squared correlation over distance."""
        if self.covariance is None:
            return 0.0
        mean_square = float(np.mean(self.covariance.table[:, 0] ** 2))
        return 2 * self.covariance.search_radius_km * mean_square * self.kriging_weight

    def describe(self) -> str:
        """Describe the model for the report."""
        trend = "a trend from a linear fit and dilated convolutional networks, " * bool(self.trend)
        return (
            f"The residual model is of format 1: {trend}kriging of block medians at a weight of "
            f"{self.kriging_weight:.2f}, and error bars calibrated on inner folds."
        )


@dataclass(frozen=True, eq=False)
class PointKriging:
    """Stored parameters applied to one job's `base` surface and block `medians`."""

    parameters: PointKrigingParameters
    weights: dict[str, Array]
    context: PredictionContext
    base: LazyGrid
    medians: PointSource[BlockMedians]
    device: str

    @cached_property
    def _spec(self) -> GridSpec:
        return build_working_spec(self.context.spec)

    @cached_property
    def _trend(self) -> Trend | None:
        if (parameters := self.parameters.trend) is None:
            return None
        grids = {
            "elevation" if role == "bathymetry" else role: grid
            for role, grid in self.context.grids.items()
        }
        grids[self.context.task.quantity] = self.base
        if parameters.training_base == "erased":
            grids["elevation"] = build_blurred_reference(self.context, self.medians)
        return Trend(parameters, self.weights, grids, self._spec, self.device)

    def subtract_trend(self, points: BlockMedians) -> BlockMedians:
        """Subtract the trend from `points`, so that a base surface can be drawn through them."""
        if self._trend is None:
            return points
        values = points.value.copy()
        rows, columns = self._spec.to_indices(points.lon, points.lat)
        for group in group_by_block(*self._spec.find_cells(points.lon, points.lat), 512):
            window = Window.from_indices(np.floor(rows[group]), np.floor(columns[group])).pad(3, 3)
            indices = rows[group] - window.row_start, columns[group] - window.column_start
            mask = np.zeros(window.shape, bool)
            interpolation.mark_taps(*indices, 1, mask)
            correction = self._trend.predict(window, mask).correction
            point_corrections = np.empty(len(group))
            interpolation.interpolate_points(correction, *indices, 2, point_corrections)
            values[group] -= point_corrections
        return replace(points, value=values)

    def _predict_trend(self, window: Window, mask: Array) -> TrendValues:
        if self._trend is None:
            zeros = np.zeros(window.shape, np.float32)
            return TrendValues(zeros, zeros + 1, zeros)
        fitted, error_scale, extra_half_width = self._trend.predict(window, mask)
        is_compiled = self._trend.parameters.training_base == "erased"
        correction = self._trend.parameters.correction_fraction * fitted
        if "tid" in self.context.grids:
            correction *= compute_unmeasured_weight(self.context, None, self._spec, window)
        elif is_compiled:
            correction = np.zeros_like(fitted)
        if is_compiled:
            reference, blurred = (
                grid.resample(self._spec, window)
                for grid in (self.context.grids["reference"], self._trend.grids["elevation"])
            )
            disagreement = np.nan_to_num(reference - blurred) + correction - fitted
            extra_half_width = np.hypot(extra_half_width, np.float32(2**0.5) * disagreement)
        return TrendValues(correction, error_scale, extra_half_width)

    def _build_observations(
        self, points: BlockMedians, correction: Array, window: Window
    ) -> KrigingObservations:
        """Take the residuals to the base and trend. Those of assimilated tracks are 0."""
        point_corrections = np.empty(len(points))
        indices = points.to_window_indices(self._spec, window)
        interpolation.interpolate_points(correction, *indices, 2 * _CUBIC_HALO, point_corrections)
        base = self.base.sample(points.lon, points.lat, filled=True)
        is_assimilated = np.isin(points.track, hash_track_names(self.parameters.assimilated_tracks))
        residual = np.nan_to_num(points.value - base - point_corrections) * ~is_assimilated
        noise_ratio = (points.noise.astype(float) + 1e-6) / (self.parameters.typical_noise + 1e-6)
        return KrigingObservations(
            to_capped_cartesian(points.lon, points.lat),
            residual,
            points.track,
            np.clip(noise_ratio, *_NOISE_RATIO_LIMITS) ** 2,
            points.value - residual,
        )

    @staticmethod
    def get_halo_degrees(spacing: float) -> float:
        """Return how far from a cell the grids are read: the search radius and the trend's halo."""
        working_spacing = get_working_spacing(spacing)
        radius = max(_SEARCH_RADIUS_KM / KM_PER_DEGREE, 4 * working_spacing)
        return radius + _HALO_WORKING_CELLS * working_spacing

    def predict(self, tile: TileContext) -> Estimate:
        """Predict a tile, and make the cells beside its measurements agree with those."""
        padded = tile.window.pad(CONDITIONING_HALO, CONDITIONING_HALO)
        cells = tile.read_cells(padded)
        if not len(cells):
            return self._predict_smooth(tile)
        padded_tile = TileContext(
            tile.layer,
            padded,
            np.pad(tile.reference, CONDITIONING_HALO, "edge"),
            ndimage.maximum_filter(
                np.pad(tile.is_ocean, CONDITIONING_HALO), 2 * CONDITIONING_HALO + 1
            ),
            tile.read_cells,
        )
        smooth = self._predict_smooth(padded_tile)
        radius = np.clip(_DETAIL_RADIUS_KM / KM_PER_DEGREE / tile.spec.lat.step, 1.5, 8)
        values, half_width = condition_on_measurements(
            smooth.values, np.asarray(smooth.half_width), cells, tile.spec, padded, float(radius)
        )
        inner = tile.window.get_slices_in(padded)
        return Estimate(values[inner], half_width[inner])

    def _predict_smooth(self, tile: TileContext) -> Estimate:
        spec = self._spec
        window = tile.working_window
        covariance = self.parameters.covariance if self.parameters.kriging_weight else None
        nearby = self.medians.select_within_km(spec, window, MAX_DISTANCE_KM)
        distance_km = compute_distance_km(nearby, spec, window, tile.working_mask)
        padded = window
        points = nearby[:0]
        if covariance:
            search_window = spec.pad_window_km(window, covariance.search_radius_km)
            points = self.medians.select_in_window(spec, search_window)
            padded = search_window.pad(_CUBIC_HALO, _CUBIC_HALO) if len(points) else window
        inner = window.get_slices_in(padded)
        mask = np.zeros(padded.shape, bool)
        mask[inner] = tile.working_mask
        interpolation.mark_taps(*points.to_window_indices(spec, padded), _CUBIC_HALO, mask)
        trend = self._predict_trend(padded, mask)

        correction = trend.correction[inner].copy()
        if covariance and len(points):
            radius_km = covariance.search_radius_km + 2 * KM_PER_DEGREE * spec.lat.step
            is_near = tile.working_mask & (distance_km < radius_km)
            lon, lat = spec.get_coordinates(window)
            targets = to_capped_cartesian(lon, lat[:, None])[is_near]
            heights = np.nan_to_num(self.base.resample(spec, window) + correction)[is_near]
            observations = self._build_observations(points, trend.correction, padded)
            kriged = observations.predict(targets, heights, covariance)
            correction[is_near] += self.parameters.kriging_weight * kriged
        values = self.base.resample(tile.spec, tile.window)
        np.copyto(values, tile.reference, where=np.isnan(values))
        values += tile.interpolate_from_working_grid(correction, "cubic")

        if "tid" in self.context.grids:
            codes = self.context.grids["tid"].resample(spec, window, "nearest")
            distance_km[is_measured(codes)] = 0
        half_width = np.hypot(
            self.parameters.calibration.compute_half_width(distance_km, trend.error_scale[inner]),
            trend.extra_half_width[inner] * np.minimum(distance_km / _EXTRA_WIDTH_TAPER_KM, 1),
        )
        return Estimate(values, tile.interpolate_from_working_grid(half_width, "linear"))
