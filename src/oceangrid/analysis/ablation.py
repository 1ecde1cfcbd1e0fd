"""The papers' ablation studies: a network without some inputs, or with another sampling."""

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from oceangrid.analysis.context import (
    load_training_recipe,
    open_holdout_validation,
    resolve_output_directory,
)
from oceangrid.analysis.result_source import DirectoryLike
from oceangrid.config.recipe import RecipeLike
from oceangrid.errors import ParameterError, RecipeError
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.base import Method, Settings
from oceangrid.model.holdout_validation import HoldoutValidation
from oceangrid.model.loading import load_model
from oceangrid.model.model import ConditionedModel
from oceangrid.numerics.jit import Array
from oceangrid.progress import log, show_progress
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.report.charts import plot_errors_by_class
from oceangrid.report.layout import create_panels
from oceangrid.validation.breakdown import (
    build_score_table,
    compute_breakdowns,
    get_baseline_name,
    get_predictions,
)
from oceangrid.workflow.plan import JobPlan

ABLATION_KINDS = ("retraining", "masking", "sampling")
_SCORE_COLUMNS = ["grid", "n", "rmse", "mae", "std", "bias", "r2"]
_MAP_SIDE_CELLS = 64


def ablate(
    source: RecipeLike | xr.Dataset,
    by: str = "retraining",
    out: DirectoryLike = None,
    *,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> AnalysisResult:
    """Score variants of a paper's network on the recipe's withheld points.

    Parameters
    ----------
    source : str, path, dict or xarray.Dataset
        A recipe, its output, or a Dataset from `open`, which stands for the recipe of its version.
        A published model that matches a variant is reused.
    by : {"retraining", "masking", "sampling"}
        "retraining" trains a network without each set of inputs. "masking" masks each set in a
        single trained network. "sampling" compares stratified with random sampling.
    out : str or path, optional
        A new or empty output directory. By default, one under the output's `studies`.
    client : distributed.Client, optional
        An existing Dask client.
    workers : int, optional
        Worker count of the local cluster that is started without `client` or `scheduler`.
    scheduler : str, optional
        Address of a Dask scheduler.

    Returns
    -------
    AnalysisResult
        The table "ablation" with errors in m or mGal, the same by class, and a map of each
        variant where the reference's error is largest.

    Raises
    ------
    ParameterError
        If `by` is invalid, or the recipe's method does not support it.
    """
    if by not in ABLATION_KINDS:
        raise ParameterError(f"Invalid by={by!r}: expected one of {', '.join(ABLATION_KINDS)}.")
    with show_progress():
        plan = JobPlan(load_training_recipe(source))
        task = plan.recipe.task
        variants = _list_variants(plan.method, by)
        directory_name = f"ablation-{by}-{plan.fingerprint[:8]}"
        output_directory = resolve_output_directory(plan.recipe, out, directory_name)
        with open_holdout_validation(plan, client, workers, scheduler) as holdout:
            if not holdout.test_mask.any():
                raise RecipeError(
                    f"An ablation needs withheld points, and split={holdout.validation.split!r} "
                    "withholds none. Choose another `split` in [validation]."
                )
            models = _build_models(plan, holdout, variants, by)
            scored = holdout.score_models(holdout.test_mask, models)
            figures = {"maps": _plot_variant_maps(holdout, models, scored)}
        tables = {"ablation": build_score_table(scored, task)[_SCORE_COLUMNS]}
        for name, rows in compute_breakdowns(scored, task).items():
            tables[f"ablation {name}"] = pd.DataFrame(rows)
            figures[f"errors {name}"] = plot_errors_by_class(pd.DataFrame(rows), task.units)
        summary = f"{plan.method.name}, ablated by {by}. Errors in {task.units} on withheld points."
        result = AnalysisResult(summary, tables, figures, printed=("ablation",))
        return result.save(output_directory)


def _list_variants(method: Method, by: str) -> dict[str, Settings]:
    """Return the setting overrides of each variant, by label."""
    if by != "sampling" and method.list_ablations():
        return method.list_ablations()
    if by == "sampling" and "sampling" in type(method).model_fields:
        return {f"{kind} sampling": {"sampling": kind} for kind in ("stratified", "random")}
    raise ParameterError(
        f"Invalid by={by!r}: {method.name} has no ablation of this kind. densenet and cnn support "
        "retraining, masking and sampling; mlp supports retraining and masking."
    )


def _load_published_model(
    plan: JobPlan, holdout: HoldoutValidation, train_mask: Array
) -> ConditionedModel | None:
    """Load the latest version's model if it is current and was trained on `train_mask` only."""
    if not (plan.latest and plan.is_version_current(plan.latest) and plan.latest.withheld.exists()):
        return None
    model = load_model(plan.latest.model)
    if not model.metrics or model.metrics["refitted"]:
        return None
    levelling = model.create_frozen_levelling(holdout.inputs)
    points = levelling.level_new_points(holdout.points[train_mask])
    return model.with_settings({"device": plan.method.device}).with_data(points=points)


def _build_models(
    plan: JobPlan, holdout: HoldoutValidation, variants: dict[str, Settings], by: str
) -> dict[str, ConditionedModel]:
    """Return a model for each variant. Each distinct configuration is trained at most once."""
    train_mask = holdout.get_train_mask(holdout.test_mask)
    published_model = _load_published_model(plan, holdout, train_mask)
    cached_models = [] if published_model is None else [published_model]

    def get_or_train_model(settings: Settings) -> ConditionedModel:
        method = holdout.method.model_copy(update=settings)
        method = method.configure_for_split(holdout.validation.split)
        if not any(model.method == method for model in cached_models):
            log.info("Training with %s", settings or "all inputs")
            cached_models.append(holdout.train(train_mask, method))
        return next(model for model in cached_models if model.method == method)

    if by == "masking":
        full_model = get_or_train_model({})
        return {label: full_model.with_settings(settings) for label, settings in variants.items()}
    return {label: get_or_train_model(settings) for label, settings in variants.items()}


def _find_largest_error_window(spec: GridSpec, scored: pd.DataFrame) -> Window:
    """Return the block of cells with the largest summed absolute error of the reference."""
    block_origins = [
        indices // _MAP_SIDE_CELLS * _MAP_SIDE_CELLS
        for indices in spec.find_cells(scored.lon, scored.lat)
    ]
    predictions = get_predictions(scored)
    errors = (predictions[get_baseline_name(predictions) or ""] - scored.value).abs()
    row, column = errors.groupby(block_origins).sum().idxmax()
    row_count, column_count = spec.shape
    row = max(min(row, row_count - _MAP_SIDE_CELLS), 0)
    column = max(min(column, column_count - _MAP_SIDE_CELLS), 0)
    row_stop = min(row + _MAP_SIDE_CELLS, row_count)
    column_stop = min(column + _MAP_SIDE_CELLS, column_count)
    return Window(row, row_stop, column, column_stop)


def _plot_variant_maps(
    holdout: HoldoutValidation, models: dict[str, ConditionedModel], scored: pd.DataFrame
) -> Figure:
    """Map the reference and each variant where the reference's error is largest."""
    spec = holdout.inputs.spec
    task = holdout.inputs.task
    window = _find_largest_error_window(spec, scored)
    predictors = [holdout.build_predictor(model) for model in models.values()]
    predictions = holdout.workspace.executor.map_items(
        lambda predictor: predictor(window)[task.quantity], predictors, "Maps"
    )
    grids = {"reference": holdout.inputs.grids["reference"].resample(spec, window)}
    grids |= dict(zip(models, predictions, strict=True))

    window_spec = spec.select_window(window)
    figure, axes = create_panels(len(grids), 4, (3.8, 3.5))
    norm = Normalize(*np.nanquantile(list(grids.values()), [0, 1]))
    for ax, (title, values) in zip(axes, grids.items(), strict=True):
        mesh = ax.pcolormesh(
            window_spec.lon.values, window_spec.lat.values, values, norm=norm, cmap="turbo"
        )
        ax.set_title(title, fontsize=10)
    figure.colorbar(mesh, ax=axes, label=f"{task.quantity} ({task.units})", shrink=0.8)
    return figure
