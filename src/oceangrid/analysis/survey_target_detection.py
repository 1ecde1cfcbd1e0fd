"""Discrepancy targets: areas that differ from the reference and have highly variable VGG."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.run_length_encoding import RunLengthMask, encode_runs
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.numerics.sphere import KM_PER_DEGREE, to_cartesian, to_geographic, wrap_longitude
from oceangrid.parallel.overviews import compute_block_means
from oceangrid.validation.breakdown import get_baseline_name, get_predictions

FILTER_SIDE_CELLS = 16  # of the moving standard deviation
_MAX_PERCENTILE_SAMPLE_COUNT = 4_000_000  # larger grids are subsampled with a uniform stride


class Thresholds(NamedTuple):
    """The values that both indicators exceed in a target cell."""

    difference_m: float
    variability_eotvos: float


class WindowTargets(NamedTuple):
    """The result for one window.

    `areas_km2` exceed the first threshold, the second, and both. `maps` are block means of
    |result − reference|, of the variability and of the elevation.
    """

    runs: Array
    areas_km2: Array
    maps: Array


@jit_kernel
def _compute_moving_deviation(values: Array, side: int) -> Array:
    """Compute the standard deviation in a moving square, from running sums.

    Parameters
    ----------
    values : (row_count + side, column_count + side) array
        Values in any unit. NaN is ignored.
    side : int
        Side of the square, in cells.

    Returns
    -------
    (row_count, column_count) float32 array
        For the square that starts at each index; NaN where under half of it has values.
    """
    row_count = values.shape[0] - side
    column_count = values.shape[1] - side
    deviations = np.empty((row_count, column_count), np.float32)
    counts = np.zeros(values.shape[1])
    sums = np.zeros(values.shape[1])
    squares = np.zeros(values.shape[1])
    for row in range(row_count + side - 1):
        for source_row, sign in ((row, 1.0), (row - side, -1.0)):
            for column in range(values.shape[1] if source_row >= 0 else 0):
                value = float(values[source_row, column])
                is_valid = value == value
                value = value if is_valid else 0.0
                counts[column] += sign * is_valid
                sums[column] += sign * value
                squares[column] += sign * value * value
        if row < side - 1:
            continue
        count = counts[:side].sum()
        total = sums[:side].sum()
        square_total = squares[:side].sum()
        for column in range(column_count):
            variance = max(square_total * count - total * total, 0.0)
            deviation = math.sqrt(variance) / count if 2 * count >= side * side else np.nan
            deviations[row - side + 1, column] = deviation
            count += counts[column + side] - counts[column]
            total += sums[column + side] - sums[column]
            square_total += squares[column + side] - squares[column]
    return deviations


@dataclass(frozen=True, eq=False)
class DiscrepancyIndicators:
    """The two indicators of a target, for any window of the result. Both are NaN on land."""

    result: LazyGrid
    reference: LazyGrid
    vgg: LazyGrid

    def compute_variability(self, window: Window, elevation: Array) -> Array:
        """Compute the standard deviation of VGG over cell offsets -8 to +7, in Eötvös."""
        padded_window = window.pad(FILTER_SIDE_CELLS // 2, FILTER_SIDE_CELLS // 2)
        vgg = self.vgg.resample(self.result.spec, padded_window)
        variability = _compute_moving_deviation(vgg, FILTER_SIDE_CELLS)
        variability[~(elevation < 0)] = np.nan
        return variability

    def sample_variability(self, window: Window) -> Array:
        """Return the window's values for the percentile. The sample is independent of tiling."""
        stride = math.ceil(math.sqrt(self.result.spec.window.size / _MAX_PERCENTILE_SAMPLE_COUNT))
        values = self.compute_variability(window, self.result.read(window))[
            -window.row_start % stride :: stride, -window.column_start % stride :: stride
        ]
        return values[~np.isnan(values)]

    def apply_thresholds(
        self, thresholds: Thresholds, map_factor: int, window: Window
    ) -> WindowTargets:
        """Find the target cells of `window`, and average its maps over `map_factor` cells."""
        elevation = self.result.read(window)
        reference = self.reference.resample(self.result.spec, window)
        difference = np.where(elevation < 0, abs(elevation - reference), np.nan)
        variability = self.compute_variability(window, elevation)
        is_different = difference > thresholds.difference_m
        is_variable = variability > thresholds.variability_eotvos
        is_target = is_different & is_variable
        cell_area_km2 = _compute_cell_area_km2(self.result.spec, window.rows)
        masks = is_different, is_variable, is_target
        maps = difference, variability, elevation
        return WindowTargets(
            encode_runs(is_target, window),
            np.array([np.count_nonzero(mask, axis=1) @ cell_area_km2 for mask in masks]),
            np.array([compute_block_means(values, map_factor) for values in maps]),
        )


def _compute_cell_area_km2(spec: GridSpec, rows: Array) -> Array:
    equatorial_area_km2 = spec.lon.step * spec.lat.step * KM_PER_DEGREE**2
    return equatorial_area_km2 * np.cos(np.radians(spec.lat.to_degrees(rows)))


def rank_targets(table: pd.DataFrame) -> pd.DataFrame:
    """Add `improvement` in per cent and the paper's `quality` score, and sort best first."""
    improvement = 100 * (1 - table.rmse_model / table.rmse_reference)
    weight = np.log(table.area_km2.clip(lower=1)) * np.log(table.points.where(table.points > 0))
    quality = improvement * weight + 0.0  # the addition converts -0.0 to 0.0
    table = table.assign(improvement=improvement, quality=quality)
    return table.sort_values(["quality", "area_km2"], ascending=False)


def build_target_table(
    runs: RunLengthMask, labels: Array, withheld: pd.DataFrame | None
) -> pd.DataFrame:
    """Return a ranked row per connected component, indexed by label, scored on `withheld`."""
    spec = runs.spec
    run_lengths = runs.stop - runs.start
    areas_km2 = run_lengths * _compute_cell_area_km2(spec, runs.row)
    centre_lon = spec.lon.to_degrees((runs.start + runs.stop - 1) / 2)
    moments = to_cartesian(centre_lon, spec.lat.to_degrees(runs.row)) * areas_km2[:, None]
    moments[:, :2] *= np.sinc(run_lengths * spec.lon.step / 360)[:, None]  # centroid of an arc
    sums = pd.DataFrame(np.c_[moments, areas_km2]).groupby(labels).sum().to_numpy()
    lon, lat = to_geographic(sums[:, :3])
    table = pd.DataFrame({"lon": wrap_longitude(lon), "lat": lat, "area_km2": sums[:, 3]})
    table = table.assign(points=0, rmse_model=np.nan, rmse_reference=np.nan)
    baseline_name = "reference"
    if withheld is not None:
        baseline_name = get_baseline_name(get_predictions(withheld)) or baseline_name
        run_indices = runs.find_runs(withheld.lon.to_numpy(), withheld.lat.to_numpy())
        points = withheld[run_indices >= 0]
        point_labels = labels[run_indices[run_indices >= 0]]
        table["points"] = np.bincount(point_labels, minlength=len(table))
        for name, grid_name in (("model", "model"), ("reference", baseline_name)):
            squared_errors = (get_predictions(points)[grid_name] - points.value) ** 2
            table[f"rmse_{name}"] = np.sqrt(squared_errors.groupby(point_labels).mean())
    baseline_column = f"rmse_{baseline_name.replace(' ', '_')}"
    return rank_targets(table).rename(columns={"rmse_reference": baseline_column})
