"""Fit the process: survey the measurements, simulate gaps, train, and calibrate the error bars."""

import math
from functools import partial

import numpy as np
import scipy

from oceangrid.errors import InputError
from oceangrid.grid.cells import GAUSSIAN_FACTOR
from oceangrid.grid.window import Window
from oceangrid.imports import import_without_collection
from oceangrid.methods.gaussian_process.channels import choose_layout
from oceangrid.methods.gaussian_process.geometry import Scales
from oceangrid.methods.gaussian_process.model import (
    create_weights,
    get_typical_terms,
    localise_covariance,
)
from oceangrid.methods.gaussian_process.reference_weight import MAX_MODEL_WEIGHT, sum_model_weights
from oceangrid.methods.gaussian_process.sampling import (
    SAMPLES_PER_CELL,
    GapSampler,
    WindowSurvey,
    get_patch_shape,
    survey_window,
)
from oceangrid.methods.gaussian_process.state import (
    ChannelLayout,
    ProcessInputs,
    ProcessSettings,
    ProcessState,
    Weights,
)
from oceangrid.numerics import block_pyramid
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Executor, Workspace

MIN_TRAINING_CELLS = 40
_MIN_TRACK_COUNT = 4  # to estimate the error that a track's measurements share
_MIN_VALUE_SCALE = 0.01  # m or mGal
_UNTRAINED_RELIEF = 0.02  # of the depth, where a few cells do not show the relief
_FOLD_BLOCKS_PER_RADIUS = 4
# Of a process that is not fitted: typical abyssal hills. Its results hardly depend on them.
_TYPICAL_RELIEF_M = 50.0
_TYPICAL_SLOPE = 0.02
_MAX_PROBED_WINDOW_COUNT = 7


def _build_prior_state(
    inputs: ProcessInputs, layout: ChannelLayout, surveys: list[WindowSurvey]
) -> ProcessState:
    """Build the state of an untrained model, scaled to the measurements."""
    values = np.concatenate([survey.values for survey in surveys]).astype(float)
    variance = float(np.median(np.concatenate([survey.variances for survey in surveys])))
    power = np.mean(values**2)
    if not layout.models_residual:
        power = values.var() + _UNTRAINED_RELIEF**2 * power
    value_scale = max(math.sqrt(power + variance), _MIN_VALUE_SCALE)
    texture = np.sum([survey.texture for survey in surveys], axis=0).reshape(2, -1)
    slope_sums = texture[:, block_pyramid.SLOPE_SUM] + 0.01 * value_scale
    fine_slope, coarse_slope = slope_sums / (texture[:, block_pyramid.PAIR_COUNT] + 0.25)
    track_count = len(np.unique(np.concatenate([survey.source_ids for survey in surveys])))
    cell_count = sum(survey.cell_count for survey in surveys)
    return ProcessState(
        layout=layout,
        cell_km=Scales.from_spacing(inputs.spec.lat.step).cell_km,
        value_scale=value_scale,
        typical_slopes=(fine_slope, coarse_slope),
        sounding_variance=variance,
        has_track_errors=not inputs.is_bathymetry and track_count >= _MIN_TRACK_COUNT,
        distances_km=(1.0,),
        interval_factors=(scipy.special.stdtrit(min(cell_count + 2, 10), 0.975),),
    )


def create_local_process(spacing: float) -> tuple[ProcessState, Weights]:
    """Create a process for depths that needs no fit: short-ranged, along the measured fabric."""
    layout = ChannelLayout(
        drift_roles=(),
        covariate_roles=(),
        models_residual=False,
        has_unresolved_band=False,
        has_linear_drift=False,
        stationary=False,
    )
    cell_km = Scales.from_spacing(spacing).cell_km
    weights = localise_covariance(
        create_weights(layout, ProcessSettings(members=1, width=1), cell_km)
    )
    state = ProcessState(
        layout=layout,
        cell_km=cell_km,
        value_scale=_TYPICAL_RELIEF_M,
        typical_slopes=(1000 * _TYPICAL_SLOPE * cell_km,) * 2,
        sounding_variance=0.0,
        has_track_errors=False,
        distances_km=(1.0,),
        interval_factors=(GAUSSIAN_FACTOR,),
    )
    return state.model_copy(update=get_typical_terms(weights, cell_km)), weights


def can_replace_base(inputs: ProcessInputs, windows: list[Window], executor: Executor) -> bool:
    """Return whether a fitted model would replace most of a compiled base's gaps in `windows`."""
    if not inputs.measured_mask:
        return False
    slope = 1000 * _TYPICAL_SLOPE * Scales.from_spacing(inputs.spec.lat.step).cell_km
    probed = windows[:: len(windows) // _MAX_PROBED_WINDOW_COUNT + 1]
    sums = executor.map_partitions(
        partial(sum_model_weights, inputs, slope), probed, "Testing the reference"
    )
    total, count = np.sum([(0, 0), *sums], axis=0)
    return bool(total > MAX_MODEL_WEIGHT / 2 * count)


def _draw_targets(surveys: list[WindowSurvey], settings: ProcessSettings) -> tuple[Array, Array]:
    """Draw the absolute rows and columns of the targets, in proportion to the windows' weights."""
    cell_count = sum(survey.cell_count for survey in surveys)
    sample_count = min(settings.max_samples, SAMPLES_PER_CELL * cell_count)
    if settings.epochs is None:
        sample_count = min(sample_count, settings.steps * settings.batch)
    weights = np.array([survey.total_weight for survey in surveys])
    edges = np.round(np.cumsum([0, *weights]) * sample_count / weights.sum()).astype(int)
    pairs = list(zip(surveys, np.diff(edges), strict=True))
    rows = np.concatenate([np.resize(survey.rows, count) for survey, count in pairs])
    columns = np.concatenate([np.resize(survey.columns, count) for survey, count in pairs])
    return rows, columns


def _assign_folds(rows: Array, columns: Array, radius: float, settings: ProcessSettings) -> Array:
    """Assign square blocks of targets to the inner folds in turn, in random order."""
    extent = max(np.ptp(rows), np.ptp(columns)) + 1
    size = max(min(radius / _FOLD_BLOCKS_PER_RADIUS, extent / (2 * settings.members)), 1)
    _, blocks = np.unique((rows // size) * 2**26 + columns // size, return_inverse=True)
    order = np.random.default_rng(settings.seed).permutation(blocks.max() + 1)
    return order[blocks] % settings.members


def fit_process(
    inputs: ProcessInputs, windows: list[Window], settings: ProcessSettings, workspace: Workspace
) -> tuple[ProcessState, Weights]:
    """Fit the drift and the covariance to the measurements, and calibrate the error bars.

    Parameters
    ----------
    inputs : ProcessInputs
        The measurements and the grids.
    windows : list of Window
        Disjoint windows of `inputs.spec` whose measured cells are the training targets.
    settings : ProcessSettings
        The training settings.
    workspace : Workspace
        Executor, and directories for the sample store and checkpoints.

    Returns
    -------
    state : ProcessState
        The fitted parameters. They are priors with fewer than `MIN_TRAINING_CELLS` cells.
    weights : dict of str to float32 array
        The networks' weights.

    Raises
    ------
    InputError
        If no window has a measured cell at which `inputs.base` has a value.
    """
    layout = choose_layout(inputs, settings.stationary)
    draw_count = math.ceil(settings.max_samples * min(8 / max(len(windows), 1), 1))
    survey = partial(survey_window, inputs, layout.models_residual, draw_count, settings.seed)
    results = workspace.executor.map_partitions(survey, windows, "Sampling measured cells")
    surveys = [result for result in results if result is not None]
    if not surveys:
        raise InputError("No measured cell lies where the base surface has a value.")
    state = _build_prior_state(inputs, layout, surveys)
    weights = create_weights(layout, settings, state.cell_km)
    cell_count = sum(survey.cell_count for survey in surveys)
    if cell_count >= MIN_TRAINING_CELLS:
        state, weights = _train_on_simulated_gaps(
            GapSampler(inputs, state, _get_gap_distances(surveys), settings.seed),
            weights,
            surveys,
            settings,
            workspace,
        )
    elif layout.models_residual:
        weights = localise_covariance(weights)
    return state.model_copy(update=get_typical_terms(weights, state.cell_km)), weights


def _get_gap_distances(surveys: list[WindowSurvey]) -> Array:
    """Return quantiles of the distance from unmeasured cells to the data, in rows."""
    rows = np.concatenate([survey.rows for survey in surveys])
    columns = np.concatenate([survey.columns for survey in surveys])
    # A gap wider than the surveyed area leaves no neighbours to learn from.
    widest_gap = max(np.ptp(rows), np.ptp(columns), 8) / 4
    distances = np.concatenate([[1.0, 2.0], *(survey.gap_distances for survey in surveys)])
    return np.quantile(distances[distances <= widest_gap], np.linspace(0, 1, 1000))


def _train_on_simulated_gaps(
    sampler: GapSampler,
    weights: Weights,
    surveys: list[WindowSurvey],
    settings: ProcessSettings,
    workspace: Workspace,
) -> tuple[ProcessState, Weights]:
    """Gather the samples into a store, and train from the prior `weights`."""
    import_without_collection("torch")
    from oceangrid.methods.gaussian_process.networks import TrainingJob, train_process
    from oceangrid.methods.training.dataset import open_sample_store

    rows, columns = _draw_targets(surveys, settings)
    state = sampler.state
    radius = Scales.from_spacing(sampler.inputs.spec.lat.step).search_radius
    shape = get_patch_shape(state)
    with open_sample_store(
        workspace, sampler, rows, columns, shape, "float16", settings.seed
    ) as stream:
        job = TrainingJob(
            stream=stream,
            settings=settings,
            folds=_assign_folds(rows, columns, radius, settings),
            cell_count=sum(survey.cell_count for survey in surveys),
            search_radius=radius,
            workspace=workspace,
        )
        return train_process(job, state, weights)
