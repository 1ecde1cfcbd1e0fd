"""The ship data of one job, from its files to stored tracks and measurements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oceangrid.errors import InputError
from oceangrid.model.consistency import InputStatistics, validate_inputs
from oceangrid.model.consistency.sample import subsample_cruises
from oceangrid.model.inputs import GridInputs
from oceangrid.model.levelling_stage import FrozenLevelling, JointLevelling, store_levelled_tracks
from oceangrid.model.load_tracks import PointSummary, TrackLoader
from oceangrid.model.measurement_stage import MeasurementWriter
from oceangrid.model.measurements import Measurements
from oceangrid.model.partitions import Partition
from oceangrid.model.raster_samples import sample_reference_cells, sample_surveys
from oceangrid.model.screening_stage import LOADED_DIRECTORY, PartitionScorer, ScreenedPartitions
from oceangrid.model.surveys import SurveyReader, detect_survey_convention
from oceangrid.parallel.executor import Executor
from oceangrid.storage.path import StoragePath
from oceangrid.tasks import BATHYMETRY
from oceangrid.tracks.conventions import VerticalConvention, report_conventions
from oceangrid.tracks.measurements.records import assign_source_ids
from oceangrid.tracks.screening import match_cruise_patterns


@dataclass(frozen=True, eq=False)
class ShipDataIngestion:
    """The stages that every job's ship data goes through. Each runs when it is first needed.

    Attributes
    ----------
    scratch : StoragePath
        Directory for points between the stages.
    directory : StoragePath
        Directory that receives tracks.parquet, measurements.parquet and sources.parquet.
    scorer : callable or None
        Applied to each screened partition, for the ledger.
    trained_statistics : InputStatistics or None
        Those of a trained model, which the inputs must not contradict.
    """

    inputs: GridInputs
    loader: TrackLoader
    executor: Executor
    scratch: StoragePath
    directory: StoragePath
    scorer: PartitionScorer | None = None
    trained_statistics: InputStatistics | None = None

    @cached_property
    def _loaded(self) -> tuple[list[Partition], PointSummary]:
        return self.loader.load(self.executor, self.scratch / LOADED_DIRECTORY)

    @cached_property
    def input_statistics(self) -> InputStatistics:
        """What a new model keeps about these inputs. Raises `InputError` if they conflict."""
        config = self.loader.selection.screening
        probes = [self._loaded[1].cruise_probe]
        for reader, nodes in self.survey_probes:
            nodes = reader.convert_values(nodes)
            is_water = nodes.height.between(*self.inputs.task.limits)  # a survey may include land
            probes.append(subsample_cruises(nodes[is_water]))
        probe = pd.concat(probes, ignore_index=True)
        probe = probe[~match_cruise_patterns(probe, config.exclude)]
        return validate_inputs(self.inputs, probe, self.trained_statistics, config.force)

    @cached_property
    def screened(self) -> ScreenedPartitions:
        """The points of the track files, with their flags. The inputs are checked first."""
        _ = self.input_statistics
        config = self.loader.selection.screening
        return ScreenedPartitions.from_loaded(
            *self._loaded, config, self.inputs, self.executor, self.scratch, self.scorer
        )

    @cached_property
    def survey_probes(self) -> list[tuple[SurveyReader, pd.DataFrame]]:
        """The reader and a probe of each gridded survey that is not excluded."""
        selection = self.loader.selection
        results = []
        for survey in self.loader.surveys:
            probe = survey.read_probe()
            if probe.empty:
                raise InputError(f"The survey {survey.path} has no cell with a value.")
            if match_cruise_patterns(probe[:1], selection.screening.exclude).any():
                continue
            convention = VerticalConvention()
            water_level = None
            if selection.task == BATHYMETRY:
                water_level = self.inputs.water_level
                reference = self.inputs.grids.get("reference")
                convention = detect_survey_convention(probe, reference, water_level)
                report_conventions([(survey.name, convention)])
            noise = float(probe.noise.median())
            reader = SurveyReader(
                survey, selection.task, selection.padded_spec, noise, convention, water_level
            )
            results.append((reader, probe))
        return results

    @cached_property
    def _writer(self) -> MeasurementWriter:
        """The writer of the records, with those of the gridded surveys written."""
        readers = [reader for reader, _ in self.survey_probes]
        names = [*self.screened.summary.names.track, *(reader.survey.name for reader in readers)]
        writer = MeasurementWriter(
            self.inputs.task,
            self.inputs.spec,
            assign_source_ids(names),
            self.executor,
            self.directory,
        )
        writer.write_surveys(readers)
        return writer

    def sample_measurements(
        self, seed: int, include_reference: bool, is_for_training: bool
    ) -> pd.DataFrame:
        """Draw a bounded sample of all sources for training and validation; it may be empty."""
        if is_for_training:
            tracks = self.screened.sample_training_points(self.executor, seed)
        else:
            tracks = self.screened.sample_scoring_points(self.executor, self.inputs.spec, seed)
        tracks = tracks.assign(origin="track")
        rasters = sample_surveys(self._writer.survey_partitions, self._writer.source_ids, seed)
        if include_reference and (source := self.inputs.reference_source):
            rasters += sample_reference_cells(
                source, self.inputs.spec, self.executor, seed, is_for_training
            )
        if not rasters:
            return tracks
        rows = pd.concat(rasters)
        rows.index = pd.RangeIndex(-len(rows), 0)  # the labels of track points are not negative
        rows["reference"] = np.nan
        if reference := self.inputs.grids.get("reference"):
            rows["reference"] = reference.sample(
                rows.lon.to_numpy(), rows.lat.to_numpy(), filled=True
            )
        return pd.concat([rows, tracks]) if len(tracks) else rows

    def store(
        self,
        levelling: JointLevelling | FrozenLevelling,
        corrections_directory: StoragePath | None = None,
    ) -> tuple[list[Partition], Measurements]:
        """Level and store the tracks, and then the records of all sources."""
        tracks = store_levelled_tracks(
            self.screened.partitions,
            levelling,
            self.executor,
            self.directory / "tracks.parquet",
            corrections_directory,
        )
        reference = self.inputs.grids.get("reference")
        return tracks, self._writer.finish(tracks, reference, bool(self.inputs.reference_source))
