"""Predict a window: the prior mean, plus the kriged correction, with 95% half-widths."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oceangrid.errors import ModelError
from oceangrid.grid.cells import MeasuredCells
from oceangrid.grid.interpolation import mark_taps
from oceangrid.grid.window import Window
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
from oceangrid.numerics.pyramid_search import SearchPattern

# Neighbour count, half-width and level count of the search, by level of the nodes.
SEARCH_SIZES = ((12, 2, 2), (24, 2, 4), (32, 3, 6), (64, 3, 6), (64, 3, 6))
_COARSE_GRID_SEARCH_SIZES = ((24, 2, 4), (48, 3, 6), (64, 3, 6))  # for cells of about 1′ or more
_SECONDS_PER_SYSTEM = (2.2e-6, 0.0, 0.003e-6)  # a polynomial in the neighbour count
_MAX_FABRIC_SHIFT = 2
_CHUNK_TARGETS = 3856  # an odd number of cache lines, so that rows do not share cache sets
_TAP_HALO = 3  # cells that cubic interpolation reads around a measured cell
_MAX_INDEPENDENT_ERROR = 0.004  # standard error of a cell's soundings, over the depth
_REFERENCE_RANGE_KM = 3.0  # over which a residual to a reference that is kept fades
# Columns of the pyramid's table.
_MODEL_RESIDUAL, _BASE_RESIDUAL = block_pyramid.FIRST_EXTRA, block_pyramid.FIRST_EXTRA + 1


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
    is_bathymetry: bool

    def __call__(self, rows: Array, columns: Array, levels: Array) -> Array:
        """Return the (2, node_count) corrections and half-widths; see `NodeEvaluator`."""
        results = np.empty((2, len(rows)), np.float32)
        window = self.observations.window
        own = get_level_indices(self.pyramid, 0)[
            rows - window.row_start, columns - window.column_start
        ]
        is_exact = (own >= 0) & (levels == 0) & self.is_bathymetry
        is_exact[is_exact] = find_exact_cells(self.observations.cells)[own[is_exact]]
        results[:, is_exact] = self._evaluate_exact_cells(own[is_exact])
        kriged = np.flatnonzero(~is_exact)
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

    def _evaluate_exact_cells(self, indices: Array) -> tuple[Array, Array]:
        """Return the correction that gives observed cells their values, and their half-widths."""
        observations = self.observations
        cells = observations.cells[indices]
        rows = observations.rows[indices]
        columns = observations.columns[indices]
        residuals = observations.base_residuals[indices]
        change = self._sample(self.prior.anchor[None], rows, columns, True)[0]
        if self.prior.replaces_base:
            change -= cells.value - residuals
        weight = self._sample(self.prior.model_weight[None], rows, columns, False)[0]
        return residuals - weight * change, cells.half_width

    def _sample(self, fields: Array, rows: Array, columns: Array, is_cubic: bool) -> Array:
        stride = self.scales.working_stride
        return sample_nodes(fields, self.prior.window, rows / stride, columns / stride, is_cubic)

    def _krige(self, level: int, rows: Array, columns: Array, fabric: Array) -> tuple[Array, Array]:
        """Return the correction and the half-width at the centres of absolute cells."""
        state = self.model.state
        prior = self.prior
        radius = self.scales.search_radius
        unit = np.float32(state.value_scale)
        targets = self.observations.build_targets(rows, columns)
        pattern = _choose_search_pattern(self.scales, level)
        neighbourhoods = find_neighbourhoods(self.pyramid, targets, fabric, pattern)
        points = neighbourhoods.points
        points[block_pyramid.SOURCE, -1] = NO_SOURCE
        nearest = neighbourhoods.summary[pyramid_search.NEAREST]
        channels = self._sample(prior.channels, rows, columns, False)
        scalars, tensors = np.split(channels, [count_channels(state.layout).scalars])
        local = build_local_inputs(state, neighbourhoods, scalars, tensors)
        systems = self.model.build_systems(local, points, points[_MODEL_RESIDUAL] / unit, radius)

        # Kriging is linear, so one solve serves the blend of the model and the corrected base.
        weight = self._sample(prior.model_weight[None], rows, columns, False)[0]
        fade_rows = np.float32(max(_REFERENCE_RANGE_KM / self.scales.cell_km, 2))
        base_weight = (1 - weight) / (1 + (np.maximum(nearest - 1, 0) / fade_rows) ** 2)
        systems.points[batched_kriging.RESIDUAL] *= weight
        systems.points[batched_kriging.RESIDUAL] += base_weight / unit * points[_BASE_RESIDUAL]
        moments, solutions = solve_kriging_systems(systems.points, systems.parameters)
        corrections = unit * (moments[0] + weight * systems.centre)
        if prior.replaces_base:
            drift = self._sample(prior.drift[None], rows, columns, True)[0]
            anchor = self._sample(prior.anchor[None], rows, columns, True)[0]
            corrections += weight * (drift - anchor)

        fraction = np.clip((0.95 - nearest / np.float32(radius)) / 0.4, 0, 1)
        taper = fraction * fraction * (3 - 2 * fraction)
        far_variances = systems.sill * (2 if prior.replaces_base else 1)
        variances = np.minimum(moments[1], 2 * far_variances) * taper + far_variances * (1 - taper)
        scale = self._sample(prior.interval_scale[None], rows, columns, False)[0]
        # Next to the measurements, a reference that is kept has no advantage over the model.
        scale += np.maximum(1 - scale, 0) / (1 + (nearest / fade_rows) ** 2)
        variances *= (unit * scale) ** 2
        if prior.compiled_base is not None:
            # Nothing shows that a base which is kept is the better of the two where they differ.
            residuals = points[_MODEL_RESIDUAL, :-1] - unit * systems.centre
            modelled = drift + unit * systems.centre - (solutions[0, :-1] * residuals).sum(axis=0)
            modelled = taper * modelled + (1 - taper) * anchor
            base = self._sample(prior.compiled_base[None], rows, columns, True)[0]
            result = base + weight * (anchor - base) + taper * corrections
            gap_fraction = np.minimum(nearest / self.scales.working_stride, 1)
            variances += np.nan_to_num(gap_fraction * (modelled - result)) ** 2
        sounding_variances = np.full(len(rows), state.sounding_variance, np.float32)
        if level == 0:
            own = get_level_indices(self.pyramid, 0)[targets.rows, targets.columns]
            measured = np.flatnonzero(own >= 0)
            cells = self.observations.cells[own[measured]]
            sounding_variances[measured] = cells.variance + cells.scatter
        distances_km = nearest * self.scales.cell_km
        factors = np.interp(distances_km, state.distances_km, state.interval_factors)
        return taper * corrections, factors * np.sqrt(variances + sounding_variances)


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


def predict_window(
    state: ProcessState,
    weights: Weights,
    inputs: ProcessInputs,
    window: Window,
    required_mask: Array,
) -> tuple[Array, Array]:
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

    Returns
    -------
    values : float32 array
        The prediction at the cell centres, in m or mGal.
    half_widths : float32 array
        The 95% half-width for a new measurement in each cell, in m or mGal.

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
    target = shift_window(window, node_grid.row_origin, node_grid.column_origin)
    node_windows = build_node_windows(target, scales.node_level)
    top = node_windows[-1]
    corner_rows = np.array([top.row_start, top.row_stop - 1]) << scales.node_level
    corner_columns = np.array([top.column_start, top.column_stop - 1]) << scales.node_level
    nodes = Window.from_indices(corner_rows, corner_columns)
    observations = read_observations(inputs, nodes, scales.search_radius)
    extent = Window.from_indices(
        np.append(observations.rows, corner_rows), np.append(observations.columns, corner_columns)
    )
    model = ProcessModel(state, rescale_ranges(weights, state.cell_km / scales.cell_km))
    filters = WindowFilter(node_grid, find_support_window(extent.pad(1, 1), stride))
    prior = build_prior_fields(model, inputs, filters)

    cells = observations.cells
    centroid_rows, centroid_columns = observations.get_centroids()
    drift = sample_nodes(
        prior.drift[None], prior.window, centroid_rows / stride, centroid_columns / stride
    )[0]
    modelled = cells.value if prior.replaces_base else observations.base_residuals
    extras = np.stack([modelled - drift, observations.base_residuals])
    pyramid = observations.build_pyramid(state.layout.models_residual, extras)

    honoured = cells.select_in_window(window) if inputs.is_bathymetry else cells[:0]
    is_exact = find_exact_cells(honoured)
    exact = honoured[is_exact]
    exact_cells = exact.get_flat_indices(window)
    off_centre = honoured[~is_exact].select_in_window(inner)
    rows = off_centre.row + off_centre.row_offset.astype(float)
    columns = off_centre.column + off_centre.column_offset.astype(float)
    mark_taps(rows - window.row_start, columns - window.column_start, _TAP_HALO, required_mask)
    required_mask.put(exact_cells, False)
    evaluate = _CorrectionEvaluator(
        model, scales, prior, observations, pyramid, inputs.is_bathymetry
    )
    refiner = FieldRefiner(pyramid, observations.window, node_windows, scales.search_radius)
    corrections, half_widths = refiner.compute_fields(evaluate, required_mask)

    values = inputs.base.resample(inputs.spec, window)
    change = upsample_nodes(prior.anchor, prior.window, target, stride)
    if prior.replaces_base:
        change -= values
    if (prior.model_weight != 1).any():
        change *= upsample_nodes(prior.model_weight, prior.window, target, stride, is_cubic=False)
    values += change
    values += corrections
    values.put(exact_cells, exact.value)
    half_widths.put(exact_cells, exact.half_width)
    # Kriging smooths relief within a cell, so each cell takes the misfit left at its centroid.
    misfits = off_centre.value - sample_nodes(values[None], window, rows, columns)[0]
    off_centre_cells = (off_centre.row - window.row_start, off_centre.column - window.column_start)
    values[off_centre_cells] += _shrink_misfits(np.nan_to_num(misfits), off_centre)
    slices = inner.get_slices_in(window)
    return values[slices], half_widths[slices]
