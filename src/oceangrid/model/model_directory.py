"""The stored form of a model."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, Field

from oceangrid.config.sources import ScreeningConfig, TracksConfig
from oceangrid.errors import ModelError
from oceangrid.ingestion.consistency import InputStatistics
from oceangrid.ingestion.measurements import Measurements
from oceangrid.storage.path import StoragePath
from oceangrid.storage.versions import Version, find_version, read_record, write_record


class ModelRecord(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The content of model.json. Field aliases are the stored keys."""

    created: str
    task: str
    spacing: str
    region: list[float]
    method: str
    settings: dict[str, Any]
    grid_spacings: dict[str, float] = Field(alias="steps")
    weights_sha256: str = Field(alias="sha256")
    parameters: dict[str, Any] = Field(alias="facts")
    metrics: dict[str, Any] | None
    screening: ScreeningConfig | None = None  # absent in format 1
    hashes_whole_cruises: bool = False  # absent in format 1
    input_statistics: InputStatistics | None = None  # absent in format 1


@dataclass(frozen=True)
class ModelDirectory:
    """A directory from `Model.save`, or the `model` directory of a version."""

    path: StoragePath

    @classmethod
    def find(cls, path: StoragePath) -> Self:
        """Find the model of an output, of a version or of a model's own directory."""
        with path.translate_read_errors(ModelError):
            return cls(path if cls(path).record_file.exists() else find_version(path).model)

    @property
    def record_file(self) -> StoragePath:
        return self.path / "model.json"

    @property
    def weights(self) -> StoragePath:
        return self.path / "weights.safetensors"

    @property
    def corrections(self) -> StoragePath:
        return self.path / "cruises.parquet"

    @property
    def version(self) -> Version | None:
        """The version, finished or not, whose model this is."""
        version = Version(self.path.parent)
        return version if version.model == self.path and version.fitted.exists() else None

    def read_record(self) -> ModelRecord:
        """Read model.json."""
        with self.record_file.translate_read_errors(ModelError):
            return ModelRecord.model_validate(read_record(self.record_file, ModelError))

    def write_record(self, record: ModelRecord) -> None:
        """Write model.json."""
        write_record(self.record_file, record.model_dump(mode="json"))

    def open_measurements(self) -> Measurements | None:
        """Open the model's ship data; None if it was saved without."""
        version = self.version
        stored = Measurements.open(version.directory if version else self.path)
        return stored if version or stored.tracks or stored.sources is not None else None

    def read_recipe_screening(self) -> ScreeningConfig:
        """Read the screening rules of a format-1 model, which are only in its version's recipe."""
        if not (version := self.version):
            return ScreeningConfig()
        tracks = read_record(version.manifest)["recipe"]["tracks"]
        return TracksConfig.model_validate(tracks | {"paths": []}).screening_config
