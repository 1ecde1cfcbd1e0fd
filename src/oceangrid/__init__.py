"""Better bathymetry and gravity grids from satellite grids and ship tracks."""

from typing import TYPE_CHECKING, Any

from oceangrid.errors import (
    InputError,
    ModelError,
    OceangridError,
    OutputError,
    ParameterError,
    RecipeError,
    ResourceError,
)
from oceangrid.imports import import_without_collection
from oceangrid.version import __version__

if TYPE_CHECKING:
    from oceangrid.analysis.ablation import ablate
    from oceangrid.analysis.figures import figures
    from oceangrid.analysis.method_comparison import compare
    from oceangrid.analysis.profile import profile
    from oceangrid.analysis.quality import qc
    from oceangrid.analysis.survey_planning import plan_survey
    from oceangrid.analysis.survey_targets import targets
    from oceangrid.analysis.version_diff import diff
    from oceangrid.api.demo import demo
    from oceangrid.api.export import export
    from oceangrid.api.fit import fit
    from oceangrid.api.info import info
    from oceangrid.api.ingest import ingest
    from oceangrid.api.open import open, versions
    from oceangrid.api.plots import plot_errors, plot_grid, plot_tracks
    from oceangrid.api.pretrain import pretrain
    from oceangrid.api.template import init
    from oceangrid.api.view import view
    from oceangrid.formats.grids.reader import read_grid
    from oceangrid.formats.tracks.reader import read_tracks
    from oceangrid.grid.xarray_adapter import sample
    from oceangrid.model.loading import load_model
    from oceangrid.model.model import Model
    from oceangrid.workflow.maintenance import promote, prune, verify
    from oceangrid.workflow.run import Result, run

# Each name is imported when it is first used, so that importing oceangrid costs nothing.
_MODULES = {
    "Model": "model.model",
    "Result": "workflow.run",
    "ablate": "analysis.ablation",
    "compare": "analysis.method_comparison",
    "demo": "api.demo",
    "diff": "analysis.version_diff",
    "export": "api.export",
    "figures": "analysis.figures",
    "fit": "api.fit",
    "info": "api.info",
    "ingest": "api.ingest",
    "init": "api.template",
    "load_model": "model.loading",
    "open": "api.open",
    "plan_survey": "analysis.survey_planning",
    "plot_errors": "api.plots",
    "plot_grid": "api.plots",
    "plot_tracks": "api.plots",
    "pretrain": "api.pretrain",
    "profile": "analysis.profile",
    "promote": "workflow.maintenance",
    "prune": "workflow.maintenance",
    "qc": "analysis.quality",
    "read_grid": "formats.grids.reader",
    "read_tracks": "formats.tracks.reader",
    "run": "workflow.run",
    "sample": "grid.xarray_adapter",
    "targets": "analysis.survey_targets",
    "verify": "workflow.maintenance",
    "versions": "api.open",
    "view": "api.view",
}
__all__ = [
    "InputError",
    "ModelError",
    "OceangridError",
    "OutputError",
    "ParameterError",
    "RecipeError",
    "ResourceError",
    "__version__",
    *_MODULES,
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'oceangrid' has no attribute {name!r}")
    return getattr(import_without_collection(f"oceangrid.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
