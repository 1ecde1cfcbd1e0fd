"""The stage that applies the recipe's own decisions about the sources."""

from oceangrid.config.sources import match_names
from oceangrid.errors import format_suggestion
from oceangrid.ingestion.batch import PointBatch
from oceangrid.ingestion.state import IngestionState
from oceangrid.progress import log
from oceangrid.schema import QualityFlag


def edit_sources(state: IngestionState) -> None:
    """Set `is_excluded` and `is_forced`. A pattern without a match may be a withdrawn cruise."""
    config = state.job.loader.selection.screening
    parts = state.parts
    parts["is_excluded"] = match_names(parts, config.exclude)
    parts["is_forced"] = match_names(parts, config.force)
    for pattern in config.exclude + config.force if len(parts) else []:
        if match_names(parts, (pattern,)).any():
            continue
        hint = format_suggestion(pattern, parts.cruise.unique())
        hint = f" {hint}" if hint.startswith("Did") else ""
        log.warning("No cruise in the region matches %r.%s", pattern, hint)


def edit_points(points: PointBatch) -> None:
    """Flag the points that the recipe excludes, and clear the flags of those that it forces."""
    points.set_flag(points.expand("is_forced"), QualityFlag.ACCEPTED)
    points.set_flag(points.expand("is_excluded"), QualityFlag.EXCLUDED)
