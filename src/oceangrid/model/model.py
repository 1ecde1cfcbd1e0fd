"""A fitted model: its checks, prediction and saving."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
import xarray as xr

from oceangrid.config import ComputeConfig, parse_settings
from oceangrid.errors import ModelError, OutputError
from oceangrid.formats.tracks.reader import read_tracks
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region, format_spacing
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.working_grid import build_working_spec
from oceangrid.grid.xarray_adapter import assign_crs, build_coordinates
from oceangrid.methods.base import Method, MethodState
from oceangrid.methods.context import POINT_MARGIN_KM, ShipData
from oceangrid.model.consistency import InputStatistics, validate_inputs
from oceangrid.model.ingestion import ShipDataIngestion
from oceangrid.model.inputs import GridInputs, list_method_roles
from oceangrid.model.levelling_stage import FrozenLevelling
from oceangrid.model.load_tracks import PointSelection, TrackLoader
from oceangrid.model.measurement_stage import reduce_stored_tracks
from oceangrid.model.measurements import Measurements, index_block_medians
from oceangrid.model.metadata import build_grid_attributes, list_layers
from oceangrid.model.model_directory import ModelDirectory, ModelRecord
from oceangrid.model.origin import attach_origin
from oceangrid.model.partitions import (
    Partition,
    load_partitions,
    save_partitions,
)
from oceangrid.model.predictor import TilePredictor, choose_tile_size
from oceangrid.model.raster_samples import list_reference_points
from oceangrid.model.scratch import open_scratch_directory
from oceangrid.numerics.jit import Array
from oceangrid.parallel.executor import Executor, SerialExecutor
from oceangrid.parallel.tile_map import build_tile_array
from oceangrid.progress import log
from oceangrid.report.html import render_summary_card
from oceangrid.storage.path import StoragePath, compute_digest
from oceangrid.tasks import Task
from oceangrid.tracks.measurements.layer import MeasurementLayer
from oceangrid.tracks.measurements.records import SourceRecords, reduce_sample
from oceangrid.tracks.measurements.small_surveys import SmallSurveys
from oceangrid.tracks.medians import BlockMedianIndex
from oceangrid.tracks.points import PointSource, PointValues
from oceangrid.tracks.screening import ScreeningConfig

# Largest ratios between a grid's spacing and that in training. A model adds the detail that its
# reference lacked, so on a finer reference it would add that detail twice.
MAX_REFERENCE_SPACING_RATIO = 1.5
MAX_SPACING_RATIO = 3.0
WARNING_SPACING_RATIO = 1.25


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns and a run saves.

    Attributes
    ----------
    steps : dict of str to float
        The spacing, in degrees, of each grid that it was trained on, by role.
    metrics : dict or None
        Its scores on withheld points, if it was validated.
    points : pandas.DataFrame or None
        The levelled ship points that it was fitted to, unless it was loaded.
    withheld : pandas.DataFrame or None
        The points behind `metrics`, with each grid's value at them, unless it was loaded.
    frozen : list
        The flags and corrections of the cruises that it was fitted with, in partitions.
    """

    task: Task
    spacing: float
    region: Region
    method: Method
    steps: dict[str, float]
    state: MethodState
    metrics: dict[str, Any] | None = None
    points: pd.DataFrame | None = None
    withheld: pd.DataFrame | None = None
    frozen: list[Partition] = field(default_factory=list)
    tracks: list[Partition] | None = None  # None if they were not saved with the model
    measurements: Measurements | None = None  # None in format 1
    hashes_whole_cruises: bool = True
    input_statistics: InputStatistics | None = None  # None in format 1
    screening: ScreeningConfig = field(default_factory=ScreeningConfig)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    def __repr__(self) -> str:
        return (
            f"<oceangrid.Model {self.method.name} for {self.task.name} at "
            f"{format_spacing(self.spacing)}, from {', '.join(self.steps)}; "
            f"trained on {self.region}>"
        )

    def _repr_html_(self) -> str:
        properties = {
            "method": self.method.name,
            "spacing": format_spacing(self.spacing),
            "grids": ", ".join(
                f"{role} ({format_spacing(spacing)})" for role, spacing in self.steps.items()
            ),
            "trained on": self.region,
            "trained at": self.created,
        }
        return render_summary_card(f"oceangrid {self.task.name} model", properties, self.metrics)

    def validate_job(self, task: Task, spacing: float, roles: list[str]) -> None:
        """Raise ModelError if the task, spacing or grid roles differ from those in training."""
        if task != self.task:
            raise ModelError(f"The model was trained for {self.task.name}, not {task.name}.")
        if not np.isclose(spacing, self.spacing, rtol=1e-6, atol=0):
            raise ModelError(
                f"The model was trained at spacing {format_spacing(self.spacing)}, not "
                f"{format_spacing(spacing)}. Use that spacing, or train a new model."
            )
        incidental = self.state.parameters.list_incidental_roles()
        given = list_method_roles(task, self.method, roles)
        given += [role for role in incidental if role in roles]
        if set(given) != set(trained_roles := [*self.steps, *incidental]):
            raise ModelError(
                f"The model was trained with the grids {', '.join(trained_roles)}, but is given "
                f"{', '.join(given) or 'none of them'}. Supply the same, or train a new model."
            )

    def validate_grids(self, grids: Mapping[str, LazyGrid]) -> None:
        """Raise ModelError if a grid is much finer or coarser than in training."""
        for role, trained_spacing in self.steps.items():
            spacing = grids[role].spec.lon.step
            ratio = max(spacing / trained_spacing, trained_spacing / spacing)
            difference = (
                f"The model was trained on a {role} grid of spacing "
                f"{format_spacing(trained_spacing)}, and {grids[role].name} has "
                f"{format_spacing(spacing)}."
            )
            if ratio > (MAX_REFERENCE_SPACING_RATIO if role == "reference" else MAX_SPACING_RATIO):
                raise ModelError(f"{difference} Supply a similar grid, or train a new model.")
            if ratio > WARNING_SPACING_RATIO:
                log.warning("%s Its scores do not carry over.", difference)

    @property
    def _stored_settings(self) -> dict[str, Any]:
        """The method's settings, except `device`, which belongs to the machine."""
        return self.method.model_dump(mode="json", exclude={"device"})

    @cached_property
    def digest(self) -> str:
        """A hash of the settings, parameters and weights."""
        arrays = {
            name: hashlib.sha256(array.tobytes()).hexdigest()
            for name, array in self.state.arrays.items()
        }
        parameters = self.state.parameters.model_dump(mode="json")
        return compute_digest(
            [self.task.name, self.method.name, self._stored_settings, parameters, arrays]
        )

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return the model with the same weights and other prediction settings."""
        return replace(self, method=self.method.model_copy(update=settings))

    def create_frozen_levelling(self, inputs: GridInputs) -> FrozenLevelling:
        """Create the levelling that keeps the corrections of the model's own cruises."""
        return FrozenLevelling(inputs.copy_for_workers(), self.method, self.frozen)

    def with_ship_data(
        self, ingestion: ShipDataIngestion, withheld: pd.Index | None = None
    ) -> Self:
        """Return the model with other ship data, levelled as for a trained model and stored."""
        levelling = replace(self.create_frozen_levelling(ingestion.inputs), withheld=withheld)
        tracks, measurements = ingestion.store(levelling)
        screening = ingestion.loader.selection.screening
        return replace(self, tracks=tracks, measurements=measurements, screening=screening)

    def load_tables(self) -> Self:
        """Return the model with its ship data in memory, so that it outlives their files."""
        return replace(
            self,
            tracks=self.tracks and load_partitions(self.tracks),
            measurements=self.measurements and self.measurements.load(),
            frozen=load_partitions(self.frozen),
        )

    def build_predictor(self, inputs: GridInputs, executor: Executor) -> TilePredictor:
        """Apply the model to `inputs` and to its own ship data."""
        tracks = self.tracks or []
        measurements = self.measurements or reduce_stored_tracks(tracks, inputs.task, inputs.spec)
        records, sample = measurements.open_records(executor)
        block_medians = partial(index_block_medians, tracks, self.task, inputs.spec)
        return self._condition(inputs, records, sample, block_medians, executor)

    def build_sample_predictor(
        self, inputs: GridInputs, points: pd.DataFrame, executor: Executor
    ) -> TilePredictor:
        """Apply the model to `inputs` and to a levelled sample of measurements alone."""
        points = points[points.origin != "reference"]
        records = reduce_sample(points, self.task, inputs.spec)
        medians = partial(BlockMedianIndex.from_points, points, build_working_spec(inputs.spec))
        return self._condition(inputs, records, records, medians, executor)

    def _condition(
        self,
        inputs: GridInputs,
        records: PointSource[SourceRecords],
        sample: SourceRecords,
        build_block_medians: Callable[[], BlockMedianIndex],
        executor: Executor,
    ) -> TilePredictor:
        source = inputs.reference_source if self.method.uses_measurement_layer else None
        points = PointValues(sample.lon, sample.lat, sample.value)
        if source and self.state.parameters.depends_on_all_points():
            cells = PointValues.from_table(list_reference_points(source, inputs.spec, executor))
            points = PointValues.concatenate([points, cells])
        context = inputs.build_context(sample.lon, sample.lat)
        layer = MeasurementLayer(inputs.spec, records, source, SmallSurveys.find(sample))
        ship_data = ShipData(layer, points, build_block_medians)
        ship_data = self.method.condition_on_points(self.state, context, ship_data)
        return TilePredictor(self.method, self.state, context, ship_data.layer, points)

    def predict(
        self,
        grids: Mapping[str, xr.DataArray],
        region: Any = None,
        tracks: pd.DataFrame | None = None,
        tile: int | None = None,
    ) -> xr.Dataset:
        """Apply the model lazily. Nothing is read or computed until values are requested.

        Parameters
        ----------
        grids : mapping of str to xarray.DataArray
            A grid for each role that the model was trained with.
        region : sequence of float or str, optional
            `[west, east, south, north]` in degrees, or "global". By default, the region that
            all grids cover.
        tracks : pandas.DataFrame, optional
            Ship data, screened and levelled as in a run with `trained`. By default, the ship
            data of the fit or run that made the model.
        tile : int, optional
            Side of a chunk, in cells.

        Returns
        -------
        xarray.Dataset
            Dask-backed, with the variables that a run writes.
        """
        self.validate_job(self.task, self.spacing, list(grids))
        inputs = GridInputs.from_dataarrays(self.task, grids, region, self.spacing, self.method)
        self.validate_grids(inputs.grids)
        tile_size = parse_settings(ComputeConfig, {"tile": tile}).tile
        if tracks is None and self.tracks is None and self.region.intersects(inputs.spec.region):
            log.warning("The model was saved without its ship data. Pass it as `tracks`.")
        table = None if tracks is None else read_tracks(tracks, self.task.quantity)
        layers = [layer for layer in list_layers(self.task) if layer.grid]
        names = [layer.name for layer in layers]
        predictor = LazyTilePredictor(
            replace(self, points=None, withheld=None), inputs, table, names
        )
        stack = build_tile_array(
            predictor,
            (len(layers), *inputs.spec.shape),
            tile_size or choose_tile_size(inputs.spec, self.method),
            np.float32,  # it holds every integer layer exactly
            "predict",
        )
        variables = {
            layer.name: (("lat", "lon"), values.astype(layer.dtype), layer.attrs)
            for layer, values in zip(layers, stack, strict=True)
        }
        attrs = build_grid_attributes(self.task, self.method.name, inputs.spec)
        dataset = xr.Dataset(variables, build_coordinates(inputs.spec), attrs)
        return attach_origin(assign_crs(dataset), predictor)

    def save(self, folder: str | os.PathLike[str] | StoragePath) -> None:
        """Write the model and its ship data, as safetensors, JSON and Parquet.

        Parameters
        ----------
        folder : str or path
            A new or empty directory, or a URL.
        """
        directory = ModelDirectory(StoragePath.from_path(folder))
        if directory.path.list_children():
            raise OutputError(f"{directory.path} is not empty. Save the model to a new directory.")
        save_partitions(self.tracks or [], directory.tracks)
        if self.measurements:
            self.measurements.save(directory.path)
        self.save_parameters(directory.path)

    def save_parameters(self, path: StoragePath) -> None:
        """Write all but the ship data, which a version keeps beside its model directory."""
        directory = ModelDirectory(path)
        arrays = {name: np.ascontiguousarray(array) for name, array in self.state.arrays.items()}
        weights = safetensors.numpy.save(arrays)
        directory.weights.write_bytes(weights)
        save_partitions(self.frozen, directory.corrections)
        record = ModelRecord(
            created=self.created,
            task=self.task.name,
            spacing=format_spacing(self.spacing),
            region=self.region.bounds,
            method=self.method.name,
            settings=self._stored_settings,
            grid_spacings=self.steps,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            parameters=self.state.parameters.model_dump(mode="json"),
            metrics=self.metrics,
            screening=self.screening,
            hashes_whole_cruises=self.hashes_whole_cruises,
            input_statistics=self.input_statistics,
        )
        directory.write_record(record)


def create_point_selection(
    task: Task, spec: GridSpec, method: Method, screening: ScreeningConfig, trained: Model | None
) -> PointSelection:
    """Choose the points of a job. A model of format 1 takes those in the region alone."""
    is_current = trained is None or trained.hashes_whole_cruises
    margin_km = POINT_MARGIN_KM if is_current and method.uses_measurement_layer else 0.0
    return PointSelection(task, spec, screening, margin_km, is_current)


@dataclass(frozen=True, eq=False)
class LazyTilePredictor:
    """The stacked layers of a tile. All preparation is deferred until the first tile."""

    model: Model
    inputs: GridInputs
    tracks: pd.DataFrame | None
    layer_names: list[str]

    @cached_property
    def conditioned_model(self) -> Model:
        """The model with the ship data that it predicts from."""
        model = self.model
        if self.tracks is None:
            validate_inputs(self.inputs, None, model.input_statistics, ())
        else:
            selection = create_point_selection(
                model.task, self.inputs.spec, model.method, model.screening, model
            )
            loader = TrackLoader(selection, table=self.tracks, required=False)
            with open_scratch_directory() as scratch:
                ingestion = ShipDataIngestion(
                    self.inputs,
                    loader,
                    SerialExecutor(),
                    scratch,
                    scratch,
                    trained_statistics=model.input_statistics,
                )
                model = model.with_ship_data(ingestion).load_tables()
        return model

    @cached_property
    def _predictor(self) -> TilePredictor:
        return self.conditioned_model.build_predictor(self.inputs, SerialExecutor())

    def __call__(self, window: Window) -> Array:
        layers = self._predictor(window)
        return np.stack([layers[name] for name in self.layer_names], dtype=np.float32)
