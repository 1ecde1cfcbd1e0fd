"""Standalone quality control: the screening and levelling of a run, without gridding."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from oceangrid.analysis.quality_summary import summarise_screened_points
from oceangrid.analysis.result_source import DirectoryLike
from oceangrid.config import GridEntry, load_recipe
from oceangrid.errors import InputError, ParameterError, RecipeError
from oceangrid.formats.tracks.reader import read_tracks
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import parse_region
from oceangrid.grid.spec import GridSpec
from oceangrid.model.inputs import GridInputs, open_dataarray
from oceangrid.model.load_tracks import PointSelection, TrackLoader
from oceangrid.model.scratch import open_scratch_directory
from oceangrid.model.screening_stage import ScreenedPartitions
from oceangrid.model.sources import open_grid_entry
from oceangrid.parallel.executor import SerialExecutor
from oceangrid.progress import show_progress
from oceangrid.report.analysis_result import AnalysisResult, validate_output_directory
from oceangrid.storage.path import StoragePath
from oceangrid.tasks import BATHYMETRY, GRAVITY, Task
from oceangrid.tracks.screening import ScreeningConfig
from oceangrid.workflow.plan import JobPlan

type GridLike = xr.DataArray | str | os.PathLike[str]

_TASKS_BY_QUANTITY = {task.quantity: task for task in (BATHYMETRY, GRAVITY)}
_INTERNAL_COLUMNS = ["digest", "number"]


def qc(
    source: Any,
    out: DirectoryLike = None,
    *,
    quantity: str | None = None,
    reference: GridLike | None = None,
    gravity: GridLike | None = None,
) -> AnalysisResult:
    """Screen and level ship tracks as a run does, without making a grid.

    Parameters
    ----------
    source : str, path, dict, list of paths or pandas.DataFrame
        A recipe, or tracks in any form that `read_tracks` accepts.
    out : str or path, optional
        A new or empty output directory. By default nothing is saved.
    quantity : {"elevation", "gravity"}, optional
        For tracks only: the quantity to check. Required if they contain both.
    reference : xarray.DataArray, str or path, optional
        For tracks only: a grid of that quantity, in m (positive up) or mGal. Offset track
        segments are detected only against a reference.
    gravity : xarray.DataArray, str or path, optional
        For soundings only: a gravity anomaly grid in mGal, which can corroborate depths that
        differ from the reference.

    Returns
    -------
    AnalysisResult
        The table "points" has every point with its `flag`, and its `correction` and `noise` in m
        or mGal. The others are "flags", "cruises", "crossovers" and "crossover statistics".

    Raises
    ------
    ParameterError
        If `quantity` is invalid or ambiguous, or a recipe is combined with an argument for tracks.
    """
    output_directory = None if out is None else StoragePath.from_path(out)
    if output_directory:
        validate_output_directory(output_directory)
    grid_arguments = {"reference": reference, "gravity": gravity}
    grid_sources = {role: grid for role, grid in grid_arguments.items() if grid is not None}
    with show_progress():
        if isinstance(source, Mapping) or str(source).lower().endswith(".toml"):
            if unexpected := [*grid_sources, *(["quantity"] if quantity else [])]:
                raise ParameterError(
                    f"Invalid {unexpected[0]}: expected None, because source is a recipe, which "
                    "sets the task and the grids."
                )
            loader, grids = _open_recipe_inputs(source)
        else:
            loader, grids = _open_track_inputs(source, quantity, grid_sources)
        result = summarise_screened_points(_screen_tracks(loader, grids), loader.selection.task)
        return result.save(output_directory) if output_directory else result


def _open_recipe_inputs(source: Any) -> tuple[TrackLoader, dict[str, LazyGrid]]:
    """Return the loader and the grids of the recipe's run, without filling its cache."""
    recipe = load_recipe(source)
    plan = JobPlan(recipe)
    if not plan.track_loader.files:
        raise RecipeError("The recipe has no [tracks] to check.")
    grids = {role: open_grid_entry(recipe.grids[role], role, recipe.task) for role in plan.roles}
    return plan.track_loader, grids


def _open_track_inputs(
    source: Any, quantity: str | None, grid_sources: dict[str, GridLike]
) -> tuple[TrackLoader, dict[str, LazyGrid]]:
    """Return a loader of all points, with the default screening, and the grids by role."""
    if quantity is not None and quantity not in _TASKS_BY_QUANTITY:
        raise ParameterError(f'Invalid quantity={quantity!r}: expected "elevation" or "gravity".')
    table = read_tracks(source, quantity)
    task = _TASKS_BY_QUANTITY[quantity or _infer_quantity(table)]
    global_spec = GridSpec.from_region(parse_region("global"), 1)
    loader = TrackLoader(PointSelection(task, global_spec, ScreeningConfig()), table=table)
    return loader, {role: _open_grid(grid, role, task) for role, grid in grid_sources.items()}


def _infer_quantity(table: pd.DataFrame) -> str:
    quantities = [name for name in _TASKS_BY_QUANTITY if table[name].notna().any()]
    if len(quantities) != 1:
        raise ParameterError(
            'Invalid quantity=None: expected "elevation" or "gravity", because the tracks contain '
            f"{'both' if quantities else 'neither'}."
        )
    return quantities[0]


def _open_grid(grid: GridLike, role: str, task: Task) -> LazyGrid:
    if isinstance(grid, xr.DataArray):
        return open_dataarray(grid, role, task)
    return open_grid_entry(GridEntry.model_validate(grid), role, task)


def _screen_tracks(loader: TrackLoader, grids: dict[str, LazyGrid]) -> pd.DataFrame:
    """Run the screening stage in this process, and return all points in input order."""
    inputs = GridInputs(loader.selection.task, loader.selection.spec, grids, 0)
    with open_scratch_directory() as scratch:
        screened = ScreenedPartitions.from_loader(loader, inputs, SerialExecutor(), scratch)
        tables = [partition.drop_halo(partition.read()) for partition in screened.partitions]
    if not tables:
        raise InputError(f"No ship point lies in the region {inputs.spec.region}.")
    return pd.concat(tables).sort_index().drop(columns=_INTERNAL_COLUMNS)
