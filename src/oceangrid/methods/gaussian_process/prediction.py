"""Predict a window: the prior mean, plus the kriged correction, with 95% half-widths."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from oceangrid.errors import ModelError
from oceangrid.grid.cells import MeasuredCells
from oceangrid.grid.interpolation import mark_taps
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.water_level import read_water_level
from oceangrid.grid.window import Window
from oceangrid.methods.gaussian_process.bounds import (
    compute_exposure,
    hide_neighbours,
    scale_to_depth,
)
from oceangrid.methods.gaussian_process.centring import centre_enclosed_cells, find_exact_cells
from oceangrid.methods.gaussian_process.channels import (
    WindowFilter,
    count_channels,
)
from oceangrid.methods.gaussian_process.geometry import (
    NodeGrid,
    Scales,
    find_support_window,
    shift_window,
    upsample_nodes,
)
from oceangrid.methods.gaussian_process.model import (
    ProcessModel,
    build_local_inputs,
    rescale_ranges,
)
from oceangrid.methods.gaussian_process.observations import (
    NO_SOURCE,
    Observations,
    compute_fabric,
    find_neighbourhoods,
    find_observed_window,
    read_observations,
    sample_nodes,
)
from oceangrid.methods.gaussian_process.prior import PriorFields, build_prior_fields
from oceangrid.methods.gaussian_process.refinement import (
    OUT_OF_RANGE,
    REFINEMENT_RADII,
    FieldRefiner,
    build_node_windows,
)
from oceangrid.methods.gaussian_process.state import ProcessInputs, ProcessState, Weights
from oceangrid.numerics import batched_kriging, block_pyramid, pyramid_search
from oceangrid.numerics.batched_kriging import solve_kriging_systems
from oceangrid.numerics.block_pyramid import BlockPyramid, get_level_indices
from oceangrid.numerics.grouping import group_by_key
from oceangrid.numerics.jit import Array
from oceangrid.numerics.pyramid_search import SearchPattern, SearchTargets
from oceangrid.numerics.ramps import compute_taper
from oceangrid.tracks.measurements.records import REFERENCE_SOURCE_ID

# Neighbour count, half-width and level count of the search, by level of the nodes.
SEARCH_SIZES = ((12, 2, 2), (24, 2, 4), (32, 3, 6), (64, 3, 6), (64, 3, 6))
_COARSE_GRID_SEARCH_SIZES = ((24, 2, 4), (48, 3, 6), (64, 3, 6))  # for cells of about 1′ or more
_SECONDS_PER_SYSTEM = (2.2e-6, 0.0, 0.003e-6)  # a polynomial in the neighbour count
_LOCAL_NEIGHBOUR_COUNT = 24
_MAX_FABRIC_SHIFT = 2
_CHUNK_TARGETS = 3856  # an odd number of cache lines, so that rows do not share cache sets
_TAP_HALO = 3  # cells that cubic interpolation reads around a measured cell
_MAX_INDEPENDENT_ERROR = 0.004  # standard error of a cell's soundings, over the depth
_REFERENCE_RANGE_KM = 3.0  # over which a residual to the base fades, without `InfluenceBounds`
# With them it ends at this distance, or at a multiple of the spread of the soundings if less.
_MAX_REACH_KM = 8.0
_MIN_REACH_ROWS = 3.0
_REACH_PER_SPREAD = 3.0
_ENCLOSED_KM = (0.25, 1.0)  # from soundings, within which they override the reference's depth
_MAX_HOLE_KM = 0.5
_OPEN_SEA_DEPTH_M = 6000.0
# Columns of the pyramid's table.
_MODEL_RESIDUAL, _BASE_RESIDUAL, _BASE_DEPTH = range(
    block_pyramid.FIRST_EXTRA, block_pyramid.FIRST_EXTRA + 3
)


class BaseCorrection(Protocol):
    """A correction to the base, such as the pre-trained prior's."""

    def read_correction(self, window: Window, uses_survey: bool = True) -> Array:
        """Return it on a window of the output, with or without the job's own soundings."""


class ProcessEstimate(NamedTuple):
    """The results on a window.

    Attributes
    ----------
    values : float32 array
        The prediction at the cell centres, in m or mGal.
    half_widths : float32 array
        The process's 95% half-width for a new measurement in each cell, in m or mGal.
    model_weights : float32 array or float
        The weight of the fitted model against the corrected base.
    exposure : float32 array or float
        How far land lets the job's own soundings influence each cell, in [0, 1].
    """

    values: Array
    half_widths: Array
    model_weights: Array | float
    exposure: Array | float


def _read_centred_cells(inputs: ProcessInputs, window: Window) -> MeasuredCells:
    return centre_enclosed_cells(inputs.read_cells(window.pad(1, 1))).select_in_window(window)


def _choose_search_pattern(scales: Scales, level: int) -> SearchPattern:
    if level == OUT_OF_RANGE:
        return SearchPattern(1, 1, 0, scales.search_radius)
    # The coarsest nodes lie in the widest gaps, whatever their level.
    sizes = _COARSE_GRID_SEARCH_SIZES if scales.working_stride == 1 else SEARCH_SIZES
    count, half_width, level_count = sizes[-1 if level == scales.node_level else level]
    level_count = min(level_count, scales.top_level + 1)
    return SearchPattern(count, half_width, level_count, scales.search_radius)


def estimate_node_costs(spacing: float) -> tuple[tuple[float, float], ...]:
    """Return each level's radius in cells, and its core-seconds per cell within that radius."""
    scales = Scales.from_spacing(spacing)
    costs = []
    for level in range(scales.node_level + 1):
        is_top = level == scales.node_level
        radius = scales.search_radius if is_top else REFINEMENT_RADII[level] * 2**level
        count = _choose_search_pattern(scales, level).neighbour_count
        seconds = float(np.polynomial.polynomial.polyval(count, _SECONDS_PER_SYSTEM))
        costs.append((radius, seconds / 4**level))
    return tuple(costs)


@dataclass(frozen=True, eq=False)
class _CorrectionEvaluator:
    """Kriges the correction to the prior mean at nodes."""

    model: ProcessModel
    scales: Scales
    prior: PriorFields
    observations: Observations
    pyramid: BlockPyramid
    inputs: ProcessInputs
    is_water: Array | None

    @property
    def reach_rows(self) -> float:
        """The distance beyond which a residual to the base changes nothing, with `bounds`."""
        return max(_MAX_REACH_KM / self.scales.cell_km, _MIN_REACH_ROWS)

    @property
    def is_local(self) -> bool:
        """Whether only that residual is kriged, and the error bars come from elsewhere."""
        is_unused = not (self.model.state.sample_count or self.inputs.model_weight)
        return is_unused and self.inputs.bounds is not None

    def __call__(self, rows: Array, columns: Array, levels: Array) -> Array:
        """Return the corrections, half-widths and source depths; see `NodeEvaluator`."""
        results = np.zeros((3, len(rows)), np.float32)
        results[2] = _OPEN_SEA_DEPTH_M
        window = self.observations.window
        own = get_level_indices(self.pyramid, 0)[
            rows - window.row_start, columns - window.column_start
        ]
        is_exact = (own >= 0) & (levels == 0) & self.inputs.is_bathymetry
        is_exact[is_exact] = find_exact_cells(self.observations.cells)[own[is_exact]]
        results[:, is_exact] = self._evaluate_exact_cells(own[is_exact])
        kriged = np.flatnonzero(~is_exact & ~((levels == OUT_OF_RANGE) & self.is_local))
        fabric, shared = self._compute_shared_fabric(rows[kriged], columns[kriged])
        for group in group_by_key(levels[kriged]):
            for start in range(0, len(group), _CHUNK_TARGETS):
                chunk = group[start : start + _CHUNK_TARGETS]
                nodes = kriged[chunk]
                results[:, nodes] = self._krige(
                    int(levels[nodes[0]]),
                    rows[nodes],
                    columns[nodes],
                    fabric.take(shared[chunk], axis=-1),
                )
        return results

    def _compute_shared_fabric(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return the slowly varying fabric on coarser nodes, and the nearest one to each cell."""
        shift = min(self.scales.node_level // 2, _MAX_FABRIC_SHIFT)
        half = (1 << shift) >> 1
        keys = ((rows + half) >> shift << 32) + ((columns + half) >> shift) + 2**31
        keys, shared = np.unique(keys, return_inverse=True)
        nodes = self.observations.build_targets(
            keys >> 32 << shift, (keys % 2**32 - 2**31) << shift
        )
        return compute_fabric(self.model.state, self.pyramid, nodes), shared

    def _evaluate_exact_cells(self, indices: Array) -> tuple[Array, ...]:
        """Return the results of `__call__` that give observed cells their values."""
        observations = self.observations
        cells = observations.cells[indices]
        rows = observations.rows[indices]
        columns = observations.columns[indices]
        residuals = observations.base_residuals[indices]
        change = self._sample(self.prior.anchor[None], rows, columns, True)[0]
        if self.prior.replaces_base:
            change -= cells.value - residuals
        weight = self._sample(self.prior.model_weight[None], rows, columns, False)[0]
        corrected = self.pyramid.table[indices, _BASE_RESIDUAL]
        corrections = weight * (residuals - change) + (1 - weight) * corrected
        return corrections, cells.half_width, np.zeros(len(indices))

    def _sample(self, fields: Array, rows: Array, columns: Array, is_cubic: bool) -> Array:
        stride = self.scales.working_stride
        return sample_nodes(fields, self.prior.window, rows / stride, columns / stride, is_cubic)

    def _hide_neighbours(self, points: Array, targets: SearchTargets) -> None:
        assert self.is_water is not None
        hole_radius = _MAX_HOLE_KM / self.scales.cell_km
        hide_neighbours(points, targets, self.is_water, self.pyramid.aspects, hole_radius)

    def _bound_residuals(self, points: Array, nearest: Array) -> tuple[Array, Array]:
        """Return the weight of the residual to the base, and the depth that it comes from."""
        cell_km = self.scales.cell_km
        if not self.inputs.bounds:
            fade_rows = np.float32(max(_REFERENCE_RANGE_KM / cell_km, 2))
            return 1 / (1 + (np.maximum(nearest - 1, 0) / fade_rows) ** 2), np.zeros_like(nearest)
        spread, depths = pyramid_search.measure_neighbours(points, _BASE_DEPTH, _OPEN_SEA_DEPTH_M)
        reach = np.clip(_REACH_PER_SPREAD * spread, _MIN_REACH_ROWS, self.reach_rows)
        start, stop = (
            max(km / cell_km, rows) for km, rows in zip(_ENCLOSED_KM, (0.7, 1.5), strict=True)
        )
        depths *= 1 - compute_taper(nearest, start, stop)
        return compute_taper(nearest, reach / 3, reach), depths

    def _krige(self, level: int, rows: Array, columns: Array, fabric: Array) -> tuple[Array, ...]:
        """Return the results of `__call__` at the centres of absolute cells."""
        state = self.model.state
        prior = self.prior
        radius = self.scales.search_radius
        unit = np.float32(state.value_scale)
        targets = self.observations.build_targets(rows, columns)
        pattern = _choose_search_pattern(self.scales, level)
        if self.is_local:
            pattern = pattern._replace(
                neighbour_count=min(pattern.neighbour_count, _LOCAL_NEIGHBOUR_COUNT)
            )
        hide = None if self.is_water is None else self._hide_neighbours
        neighbourhoods = find_neighbourhoods(self.pyramid, targets, fabric, pattern, hide)
        points = neighbourhoods.points
        points[block_pyramid.SOURCE, -1] = NO_SOURCE
        nearest = neighbourhoods.summary[pyramid_search.NEAREST]
        channels = self._sample(prior.channels, rows, columns, False)
        scalars, tensors = np.split(channels, [count_channels(state.layout).scalars])
        local = build_local_inputs(state, neighbourhoods, scalars, tensors)
        systems = self.model.build_systems(local, points, points[_MODEL_RESIDUAL] / unit, radius)

        # Kriging is linear, so one solve serves the blend of the model and the corrected base.
        weight = self._sample(prior.model_weight[None], rows, columns, False)[0]
        base_weight, source_depths = self._bound_residuals(points, nearest)
        base_weight *= 1 - weight
        systems.points[batched_kriging.RESIDUAL] *= weight
        systems.points[batched_kriging.RESIDUAL] += base_weight / unit * points[_BASE_RESIDUAL]
        moments, _ = solve_kriging_systems(systems.points, systems.parameters)
        corrections = unit * (moments[0] + weight * systems.centre)
        if prior.replaces_base:
            drift = self._sample(prior.drift[None], rows, columns, True)[0]
            anchor = self._sample(prior.anchor[None], rows, columns, True)[0]
            corrections += weight * (drift - anchor)

        taper = compute_taper(nearest, 0.55 * radius, 0.95 * radius)
        far_variances = systems.sill * (1 if state.layout.models_residual else 2)
        variances = np.minimum(moments[1], 2 * far_variances) * taper + far_variances * (1 - taper)
        variances *= unit * unit
        sounding_variances = np.full(len(rows), state.sounding_variance, np.float32)
        if level == 0:
            own = get_level_indices(self.pyramid, 0)[targets.rows, targets.columns]
            measured = np.flatnonzero(own >= 0)
            cells = self.observations.cells[own[measured]]
            sounding_variances[measured] = cells.variance + cells.scatter
        distances_km = nearest * self.scales.cell_km
        factors = np.interp(distances_km, state.distances_km, state.interval_factors)
        half_widths = factors * np.sqrt(variances + sounding_variances)
        return taper * corrections, half_widths, source_depths


def _shrink_misfits(misfits: Array, cells: MeasuredCells) -> Array:
    """Shrink the `misfits` that the independent error of the soundings in `cells` can explain.

    An error beyond that of a typical sounding is shared along the track, and is not averaged out.
    """
    variances = np.minimum(cells.variance, (_MAX_INDEPENDENT_ERROR * cells.value) ** 2)
    return misfits**3 / (misfits**2 + variances + np.float32(1e-6))


def _validate_inputs(state: ProcessState, inputs: ProcessInputs) -> None:
    """Raise ModelError unless `inputs` has the grids that the model was trained with."""
    missing = [role for role in state.layout.drift_roles if role not in inputs.drift]
    missing += [role for role in state.layout.covariate_roles if role not in inputs.covariates]
    if missing:
        raise ModelError(f"The model was trained with the grids {missing}, which are not given.")


def _build_pyramid(
    inputs: ProcessInputs,
    observations: Observations,
    prior: PriorFields,
    correction: LazyGrid | None,
    models_residual: bool,
) -> BlockPyramid:
    """Build the pyramid with the columns from `_MODEL_RESIDUAL` to `_BASE_DEPTH`."""
    cells = observations.cells
    residuals = observations.base_residuals
    extras = np.stack(
        [cells.value if prior.replaces_base else residuals, residuals, residuals - cells.value]
    )
    if len(cells):
        stride = Scales.from_spacing(inputs.spec.lat.step).working_stride
        rows, columns = observations.get_centroids()
        if prior.drift.any():
            extras[0] -= sample_nodes(
                prior.drift[None], prior.window, rows / stride, columns / stride
            )[0]
        bounds = Window.from_indices(cells.row, cells.column).pad(_TAP_HALO + 1, _TAP_HALO + 1)
        if correction:
            rows = cells.row + cells.row_offset.astype(float)
            columns = cells.column + cells.column_offset.astype(float)
            extras[1] -= sample_nodes(correction.read(bounds)[None], bounds, rows, columns)[0]
        if inputs.bounds and inputs.bounds.ocean_mask.water_level:
            levels = inputs.bounds.ocean_mask.water_level.resample(inputs.spec, bounds, "nearest")
            extras[2] += levels.take(cells.get_flat_indices(bounds))
    np.maximum(extras[2], 0, out=extras[2])
    return observations.build_pyramid(models_residual, extras)


def _find_barriers(
    inputs: ProcessInputs, observations: Observations, window: Window
) -> tuple[Array | None, Array | float]:
    """Return the water in `observations.window`, and `ProcessEstimate.exposure` on `window`.

    They are None and 1 if there is no land, or no sounding of the job's own for it to block.
    """
    cells = observations.cells
    if not inputs.bounds or not len(cells := cells[cells.source_id != REFERENCE_SOURCE_ID]):
        return None, 1.0
    node_grid = observations.node_grid
    outer = shift_window(observations.window, -node_grid.row_origin, -node_grid.column_origin)
    if (is_water := inputs.bounds.ocean_mask.read(inputs.spec, outer)).all():
        return None, 1.0
    is_source = np.zeros(outer.shape, bool)
    is_source.put(cells.get_flat_indices(outer), True)
    is_water |= is_source
    aspects = (1 / node_grid.compute_longitude_scales(observations.window)).astype(np.float32)
    radius = Scales.from_spacing(inputs.spec.lat.step).search_radius
    exposure = compute_exposure(is_source, is_water, aspects, radius)
    return is_water, exposure[window.get_slices_in(outer)]


def find_read_window(spec: GridSpec, window: Window) -> Window:
    """Return the cells of the output at which `predict_window` may read its correction."""
    _, nodes = _find_corner_nodes(spec, window.pad(_TAP_HALO, _TAP_HALO))
    node_grid = NodeGrid(spec, 1)
    observed = find_observed_window(spec, nodes, Scales.from_spacing(spec.lat.step).search_radius)
    observed = shift_window(observed, -node_grid.row_origin, -node_grid.column_origin)
    return observed.pad(_TAP_HALO + 1, _TAP_HALO + 1)


def _find_corner_nodes(spec: GridSpec, window: Window) -> tuple[list[Window], Window]:
    """Return the nodes of each level for a window of the output, and their extent in cells."""
    node_grid = NodeGrid(spec, 1)
    level = Scales.from_spacing(spec.lat.step).node_level
    target = shift_window(window, node_grid.row_origin, node_grid.column_origin)
    node_windows = build_node_windows(target, level)
    top = node_windows[-1]
    corner_rows = np.array([top.row_start, top.row_stop - 1]) << level
    corner_columns = np.array([top.column_start, top.column_stop - 1]) << level
    return node_windows, Window.from_indices(corner_rows, corner_columns)


def predict_window(
    state: ProcessState,
    weights: Weights,
    inputs: ProcessInputs,
    window: Window,
    required_mask: Array,
    correction: BaseCorrection | None = None,
) -> ProcessEstimate:
    """Predict one window of the output grid. No value depends on the window's extent.

    Parameters
    ----------
    state, weights
        The results of `fit_process`.
    inputs : ProcessInputs
        The measurements and the grids, which need not be those of the fit.
    window : Window
        Cells of `inputs.spec`.
    required_mask : bool array
        The cells of `window` that need a result; the others are undefined.
    correction : BaseCorrection, optional
        A correction to `inputs.base` in `find_read_window`. It applies where the fitted model
        does not.

    Returns
    -------
    ProcessEstimate

    Raises
    ------
    ModelError
        If `inputs` lacks a grid that the model was trained with.
    """
    _validate_inputs(state, inputs)
    if inputs.is_bathymetry:
        inputs = replace(inputs, read_cells=partial(_read_centred_cells, inputs))
    inner = window
    window = inner.pad(_TAP_HALO, _TAP_HALO)
    required_mask = np.pad(required_mask, _TAP_HALO)
    scales = Scales.from_spacing(inputs.spec.lat.step)
    stride = scales.working_stride
    node_grid = NodeGrid(inputs.spec, stride)
    node_windows, nodes = _find_corner_nodes(inputs.spec, window)
    target = node_windows[0]
    observations = read_observations(inputs, nodes, scales.search_radius)
    extent = Window.from_indices(
        np.append(observations.rows, [nodes.row_start, nodes.row_stop - 1]),
        np.append(observations.columns, [nodes.column_start, nodes.column_stop - 1]),
    ).pad(1, 1)
    model = ProcessModel(state, rescale_ranges(weights, state.cell_km / scales.cell_km))
    filters = WindowFilter(node_grid, find_support_window(extent, stride))
    prior = build_prior_fields(model, inputs, filters)
    corrections = None
    if correction:
        extent = shift_window(extent, -node_grid.row_origin, -node_grid.column_origin)
        extent = extent.pad(_TAP_HALO, _TAP_HALO)
        corrections = LazyGrid.from_window(inputs.spec, extent, correction.read_correction(extent))
    pyramid = _build_pyramid(inputs, observations, prior, corrections, state.layout.models_residual)

    cells = observations.cells
    honoured = cells.select_in_window(window) if inputs.is_bathymetry else cells[:0]
    is_exact = find_exact_cells(honoured)
    exact = honoured[is_exact]
    exact_cells = exact.get_flat_indices(window)
    off_centre = honoured[~is_exact].select_in_window(inner)
    rows = off_centre.row + off_centre.row_offset.astype(float)
    columns = off_centre.column + off_centre.column_offset.astype(float)
    mark_taps(rows - window.row_start, columns - window.column_start, _TAP_HALO, required_mask)
    required_mask.put(exact_cells, False)
    is_water, exposure = _find_barriers(inputs, observations, window)
    evaluate = _CorrectionEvaluator(model, scales, prior, observations, pyramid, inputs, is_water)
    radius = scales.search_radius
    if evaluate.is_local:
        radius = min(radius, evaluate.reach_rows + 2**scales.node_level)
    refiner = FieldRefiner(pyramid, observations.window, node_windows, radius)
    changes, half_widths, source_depths = refiner.compute_fields(evaluate, required_mask)

    values = inputs.base.resample(inputs.spec, window)
    model_weights: Array | float = float(prior.model_weight.flat[0])
    if (prior.model_weight != model_weights).any():
        model_weights = upsample_nodes(prior.model_weight, prior.window, target, stride, False)
    if prior.model_weight.any():
        anchor = upsample_nodes(prior.anchor, prior.window, target, stride)
        changes += model_weights * (anchor - values if prior.replaces_base else anchor)
    if corrections:
        changes += (1 - model_weights) * corrections.read(window)
    if np.ndim(exposure):
        unexposed = correction.read_correction(window, uses_survey=False) if correction else 0
        changes = unexposed + exposure * (changes - unexposed)
    if inputs.bounds:
        level = read_water_level(inputs.bounds.ocean_mask.water_level, inputs.spec, window)
        scale_to_depth(changes, level - values, source_depths)
    values += changes
    values.put(exact_cells, exact.value)
    half_widths.put(exact_cells, exact.half_width)
    # Kriging smooths relief within a cell, so each cell takes the misfit left at its centroid.
    misfits = off_centre.value - sample_nodes(values[None], window, rows, columns)[0]
    off_centre_cells = (off_centre.row - window.row_start, off_centre.column - window.column_start)
    values[off_centre_cells] += _shrink_misfits(np.nan_to_num(misfits), off_centre)
    slices = inner.get_slices_in(window)
    model_weights, exposure = (
        field[slices] if isinstance(field, np.ndarray) else field
        for field in (model_weights, exposure)
    )
    return ProcessEstimate(values[slices], half_widths[slices], model_weights, exposure)
