"""Loading of a stored model."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import safetensors.numpy
import xarray as xr

from oceangrid.config.model import ModelConfig
from oceangrid.config.parsing import parse_settings
from oceangrid.errors import ModelError
from oceangrid.grid.region import Region, parse_spacing
from oceangrid.methods.base import MethodState
from oceangrid.methods.registry import find_method
from oceangrid.model.model import ConditionedModel, LazyTilePredictor, Model
from oceangrid.model.model_directory import ModelDirectory
from oceangrid.model.origin import OutputLike, get_origin, locate_version
from oceangrid.storage.partitions import (
    open_partitions,
)
from oceangrid.storage.path import StoragePath
from oceangrid.tasks import find_task


def load_model(
    path: OutputLike, storage_options: Mapping[str, Any] | None = None
) -> ConditionedModel:
    """Load a model with its ship data, which is read when it is needed.

    Parameters
    ----------
    path : str, path or xarray.Dataset
        An output (for its latest version), one version, a directory from `Model.save`, or a
        Dataset from `open` or `Model.predict`.
    storage_options : mapping, optional
        For fsspec, such as `{"anon": True}`.

    Returns
    -------
    Model
        Given the same grids, it predicts the grid that was published with it.
    """
    if isinstance(path, xr.Dataset) and isinstance(origin := get_origin(path), LazyTilePredictor):
        return origin.model.with_data(measurements=origin.stored)
    directory = ModelDirectory.find(locate_version(path, storage_options))
    record = directory.read_record()
    method_type = find_method(record.method)
    with directory.weights.translate_read_errors(ModelError):
        weights = directory.weights.read_bytes()
        if hashlib.sha256(weights).hexdigest() != record.weights_sha256:
            raise ModelError(f"{directory.weights} is damaged: its checksum does not match.")
    with directory.record_file.translate_read_errors(ModelError):
        parameters = method_type.parse_parameters(record.parameters)
        return ConditionedModel(
            task=find_task(record.task),
            spacing=parse_spacing(record.spacing),
            region=Region(*record.region),
            method=parse_settings(method_type, record.settings),
            grid_spacings=record.grid_spacings,
            state=MethodState(parameters, safetensors.numpy.load(weights)),
            metrics=record.metrics,
            cruise_corrections=open_partitions(directory.corrections),
            measurements=directory.open_measurements(),
            hashes_whole_cruises=record.hashes_whole_cruises,
            input_statistics=record.input_statistics,
            screening=record.screening or directory.read_recipe_screening(),
            created=record.created,
        )


def load_trained_model(path: StoragePath, config: ModelConfig) -> Model:
    """Load a model for reuse, with those settings of `config` that prediction may change."""
    model = load_model(path)
    if config.method not in (None, model.method.name):
        raise ModelError(f"{path} is a {model.method.name} model, not {config.method}.")
    method = config.build_method(model.method)
    trained_settings = model.method.model_dump()
    for key, value in method.model_dump().items():
        if value != trained_settings[key] and key not in method.prediction_settings:
            raise ModelError(
                f"The model was trained with {key} = {trained_settings[key]}, which cannot be "
                f"changed to {value}. Remove that setting, or `trained`."
            )
    return replace(model.drop_data(), method=method)
