"""From grids and ship data to a model with its measurements: the one path of `run` and `fit`."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pandas as pd

from oceangrid.config import ValidationConfig
from oceangrid.errors import InputError
from oceangrid.grid.lazy import LazyGrid
from oceangrid.methods.base import Method
from oceangrid.model.ingestion import ShipDataIngestion
from oceangrid.model.levelling_stage import JointLevelling
from oceangrid.model.model import Model
from oceangrid.model.partitions import open_partitions
from oceangrid.model.raster_samples import create_empty_sample
from oceangrid.model.training import HoldoutValidation
from oceangrid.parallel.executor import Workspace


@dataclass(frozen=True, eq=False)
class ModelJob:
    """What a model is built from. With `trained`, that model is reused and nothing is fitted."""

    ingestion: ShipDataIngestion
    method: Method
    validation: ValidationConfig
    workspace: Workspace
    trained: Model | None = None
    compared_grids: Mapping[str, LazyGrid] = field(default_factory=dict)

    def _sample_measurements(self) -> pd.DataFrame:
        """Draw the sample, which is empty unless some measurement lies in the region."""
        sample = self.ingestion.sample_measurements(
            self.method.seed, self.method.uses_measurement_layer, is_for_training=not self.trained
        )
        is_inside = self.ingestion.inputs.spec.contains_points(sample.lon, sample.lat)
        return sample if is_inside.any() else sample[:0]

    def _create_validation(self, sample: pd.DataFrame) -> HoldoutValidation:
        return HoldoutValidation(
            self.ingestion.inputs,
            sample,
            self.method,
            self.validation,
            self.workspace,
            self.compared_grids,
        )

    def create_training_validation(self) -> HoldoutValidation:
        """Draw the training sample, and set up its validation."""
        inputs = self.ingestion.inputs
        loader = self.ingestion.loader
        has_ship_data = loader.paths or loader.table is not None
        if not (has_ship_data or self.method.needs_measurements(inputs.task, inputs.grids)):
            return self._create_validation(create_empty_sample())
        if (sample := self._sample_measurements()).empty:
            reasons = [f"{path} has no usable value there" for path in loader.paths[:3]]
            if source := inputs.reference_source:
                reasons.append(
                    f"{source.codes.name} marks no cell there as measured"
                    if self.method.uses_measurement_layer
                    else f"{self.method.name} trains on ship points, not on a TID grid"
                )
            raise InputError(
                f"There is no measurement to train on in the region {inputs.spec.region}: "
                f"{'; '.join(reasons) or 'no tracks and no TID grid are given'}."
            )
        return self._create_validation(sample)

    def _reuse_model(self, model: Model) -> Model:
        has_ship_data = self.ingestion.screened.summary.count or self.ingestion.survey_probes
        is_scored = has_ship_data and self.validation.split != "none"
        if not is_scored or (sample := self._sample_measurements()).empty:
            return model.with_ship_data(self.ingestion)
        validation = self._create_validation(sample)
        withheld = validation.withheld_index
        # Much of scoring runs on the driver, so the workers store the ship data meanwhile.
        with ThreadPoolExecutor(1) as pool:
            scoring = pool.submit(validation.score_trained, model)
            stored = model.with_ship_data(self.ingestion, withheld)
        scored = scoring.result()
        return replace(stored, metrics=scored.metrics, withheld=scored.withheld)

    def build_model(self) -> Model:
        """Fit or reuse the model, score it, and store all measurements as it levels them."""
        ingestion = self.ingestion
        if self.trained:
            return self._reuse_model(replace(self.trained, metrics=None))
        validation = self.create_training_validation()
        model = validation.run()
        is_complete = not model.metrics or model.metrics["refitted"]
        uses_withheld = is_complete or self.method.uses_measurement_layer
        prepared = None
        if is_complete == uses_withheld and len(ingestion.screened.partitions) == 1:
            assert model.points is not None
            strata = validation.points.filter(["zone"])
            prepared = strata.join(model.points.drop(columns=strata.columns))
        levelling = JointLevelling(
            ingestion.inputs.copy_for_workers(),
            model.method,
            validation.withheld_index,
            uses_withheld,
            prepared,
        )
        corrections_directory = ingestion.scratch / "corrections"
        tracks, measurements = ingestion.store(levelling, corrections_directory)
        return replace(
            model,
            tracks=tracks,
            measurements=measurements,
            frozen=open_partitions(corrections_directory),
            screening=ingestion.loader.selection.screening,
            input_statistics=ingestion.input_statistics,
        )
