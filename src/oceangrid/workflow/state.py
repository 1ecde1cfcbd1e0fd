"""The state that the stages of one run share."""

from dataclasses import dataclass, field

from oceangrid.ingestion.grids import GridInputs
from oceangrid.ingestion.measurements import Measurements
from oceangrid.model.model import Model
from oceangrid.parallel.executor import Workspace
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import FitRecord, Manifest, TileIndex, ValidationScores
from oceangrid.storage.versions import Version
from oceangrid.workflow.plan import JobPlan


@dataclass(eq=False)
class RunState:
    """The arguments of a run, and the result of each stage once that stage has run."""

    plan: JobPlan
    version: Version
    inputs: GridInputs
    workspace: Workspace
    scratch_directory: StoragePath
    job_size: dict[str, int]

    # From `fit_model`.
    model: Model = field(init=False)
    measurements: Measurements = field(init=False)
    fit_record: FitRecord = field(init=False)
    validation: ValidationScores | None = field(init=False)
    # From `predict_tiles`.
    tile_index: TileIndex = field(init=False)
    # From `build_manifest`.
    manifest: Manifest = field(init=False)
