"""From grids and ship data to a model with its measurements: the one path of `run` and `fit`."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from oceangrid.config.model import ValidationConfig
from oceangrid.errors import InputError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.ingestion.grids import GridInputs
from oceangrid.ingestion.levelling import JointLevelling, Levelling
from oceangrid.ingestion.pipeline import run_ingestion
from oceangrid.ingestion.reduction import Destination, store_measurements
from oceangrid.ingestion.sampling import build_sample_table
from oceangrid.ingestion.sources import SourceLoader
from oceangrid.ingestion.state import IngestionJob, IngestionState
from oceangrid.methods.base import Method
from oceangrid.model.holdout_validation import HoldoutValidation
from oceangrid.model.model import ConditionedModel, Model
from oceangrid.parallel.executor import Workspace
from oceangrid.storage.partitions import open_partitions
from oceangrid.storage.path import StoragePath

_MIN_AMPLE_SAMPLE_SIZE = 300_000  # points; training uses fewer than remain beside two folds


@dataclass(frozen=True, eq=False)
class ModelJob:
    """What a model is built from. With `trained`, that model is reused and nothing is fitted.

    `scratch` is a directory for the points between the stages of the ingestion.
    """

    inputs: GridInputs
    loader: SourceLoader
    scratch: StoragePath
    method: Method
    validation: ValidationConfig
    workspace: Workspace
    trained: Model | None = None
    compared_grids: Mapping[str, LazyGrid] = field(default_factory=dict)

    @property
    def _needs_sample(self) -> bool:
        if self.trained:
            return self.loader.has_sources and self.validation.split != "none"
        inputs = self.inputs
        return self.loader.has_sources or self.method.needs_measurements(inputs.task, inputs.grids)

    @cached_property
    def ingestion(self) -> IngestionState:
        """The job's sources, read and screened."""
        job = IngestionJob(
            self.inputs,
            self.loader,
            self.workspace.executor,
            self.scratch,
            trained_statistics=self.trained.input_statistics if self.trained else None,
            sample_seed=self.method.seed if self._needs_sample else None,
            is_training=not self.trained,
        )
        return run_ingestion(job)

    def _validate_sample(self, sample: pd.DataFrame) -> None:
        """Raise InputError if a model must be trained, and `sample` is empty."""
        if len(sample) or self.trained or not self._needs_sample:
            return
        reasons = [f"{file.path} has no usable value there" for file in self.loader.files[:3]]
        if source := self.inputs.reference_source:
            reasons.append(
                f"{source.codes.name} marks no cell there as measured"
                if self.method.uses_measurement_layer
                else f"{self.method.name} trains on ship points, not on a TID grid"
            )
        raise InputError(
            f"There is no measurement to train on in the region {self.inputs.spec.region}: "
            f"{'; '.join(reasons) or 'no tracks and no TID grid are given'}."
        )

    def create_validation(self) -> HoldoutValidation:
        """Set up the validation of a sample, which is empty unless some of it is in the region."""
        has_use = self._needs_sample and bool(self.ingestion.point_count or not self.trained)
        sample = build_sample_table(self.ingestion, has_use and self.method.uses_measurement_layer)
        if not self.inputs.spec.contains_points(sample.lon, sample.lat).any():
            sample = sample[:0]
        self._validate_sample(sample)
        is_partial = not self.trained and self.ingestion.sample_blocks is not None
        return HoldoutValidation(
            self.inputs,
            sample,
            self.method,
            self.validation,
            self.workspace,
            self.compared_grids,
            is_subsample=is_partial and len(sample) >= _MIN_AMPLE_SAMPLE_SIZE,
        )

    def _create_levelling(self, validation: HoldoutValidation) -> Levelling:
        annotations = validation.build_annotations()
        if self.trained:
            return self.trained.create_frozen_levelling(self.inputs, annotations)
        uses_withheld = self.method.uses_measurement_layer or not validation.publishes_fold_model
        inputs = self.inputs.copy_for_workers()
        return JointLevelling(inputs, self.method, annotations, uses_withheld)

    def build_model(self, destination: Destination) -> tuple[ConditionedModel, list[Any]]:
        """Fit or reuse the model, score it, and store all measurements as it levels them.

        Return the model, and the results of the destination's observer.
        """
        validation = self.create_validation()
        corrections = self.scratch / "corrections"
        destination = replace(destination, corrections=None if self.trained else corrections)
        levelling = self._create_levelling(validation)
        # Much of training and scoring runs on the driver, so the workers store the data meanwhile.
        with ThreadPoolExecutor(1) as pool:
            storing = pool.submit(store_measurements, self.ingestion, levelling, destination)
            model = validation.score_trained(self.trained) if self.trained else validation.run()
        measurements, observations = storing.result()
        model = replace(model, measurements=measurements, screening=self.loader.selection.screening)
        if not self.trained:
            statistics = self.ingestion.input_statistics
            stored = open_partitions(corrections)
            model = replace(model, cruise_corrections=stored, input_statistics=statistics)
        return model, observations
