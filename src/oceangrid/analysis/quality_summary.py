"""The tables and map that summarise screened ship points and their levelling."""

import numpy as np
import pandas as pd

from oceangrid.numerics.robust import compute_mad_scale
from oceangrid.numerics.sphere import to_cartesian, to_geographic
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.report.layout import create_panels
from oceangrid.report.maps import compute_bounding_region, plot_points
from oceangrid.schema import QualityFlag
from oceangrid.tasks import Task
from oceangrid.tracks.crossovers import Crossovers
from oceangrid.tracks.preparation import apply_levelling
from oceangrid.tracks.screening import select_accepted
from oceangrid.tracks.sigma_clipping import summarise_differences


def summarise_screened_points(points: pd.DataFrame, task: Task) -> AnalysisResult:
    """Level the accepted points, and tabulate flags, crossovers and per-track statistics."""
    levelled, crossovers = apply_levelling(select_accepted(points), task)
    points = points.join(levelled[["correction", "noise"]])
    crossover_table = _build_crossover_table(levelled, crossovers)
    flags = points.flag.replace(QualityFlag.ACCEPTED, "accepted")
    tables = {
        "flags": flags.value_counts().reset_index(),
        "crossover statistics": _compute_crossover_statistics(crossover_table),
        "cruises": _build_track_table(points, crossover_table),
        "crossovers": crossover_table,
        "points": points.rename(columns={"value": task.quantity}),
    }
    summary = (
        f"{len(points) - len(levelled):,} of {len(points):,} points are flagged, in "
        f"{points.track.nunique():,} tracks with {len(crossover_table):,} crossings. "
        f"Unit: {task.units}."
    )
    figure, (ax,) = create_panels(1, size=(11, 6))
    plot_points(points, flags, ax, compute_bounding_region(points))
    printed = ("flags", "crossover statistics", "cruises")
    return AnalysisResult(summary, tables, {"flags": figure}, printed=printed)


def _build_crossover_table(levelled: pd.DataFrame, crossovers: Crossovers) -> pd.DataFrame:
    """Return each crossover's position, tracks, and difference before and after levelling."""
    lon, lat = to_geographic(crossovers.interpolate(to_cartesian(levelled.lon, levelled.lat))[:, 0])
    track, other_track = (levelled.track.array.take(rows) for rows in crossovers.before.T)
    raw_values = levelled.value + levelled.correction
    return pd.DataFrame(
        {
            "lon": lon,
            "lat": lat,
            "track": track,
            "other": other_track,
            "before": crossovers.compute_differences(raw_values.to_numpy()),
            "after": crossovers.compute_differences(levelled.value.to_numpy()),
        }
    )


def _compute_crossover_statistics(crossover_table: pd.DataFrame) -> pd.DataFrame:
    is_internal = crossover_table.track == crossover_table.other
    kinds = np.where(is_internal, "within a track", "between tracks")
    return pd.DataFrame(
        {"crossings": kind}
        | summarise_differences(stage, rows[stage].to_numpy())
        | {"robust std": compute_mad_scale(rows[stage].to_numpy())}
        for kind, rows in crossover_table.groupby(kinds)
        for stage in ("before", "after")
    )


def _build_track_table(points: pd.DataFrame, crossover_table: pd.DataFrame) -> pd.DataFrame:
    """Return one row per track, in descending order of flagged point count."""
    points = points.assign(
        flagged=points.flag != QualityFlag.ACCEPTED, misfit=points.value - points.reference
    )
    tracks = points.groupby("track", sort=False)
    table = tracks.agg(
        cruise=("cruise", "first"),
        points=("value", "size"),
        flagged=("flagged", "sum"),
        misfit=("misfit", "median"),
        bias=("correction", "mean"),
        noise=("noise", "max"),
    )
    table["drift"] = tracks.correction.last() - tracks.correction.first()
    both_sides = pd.concat([crossover_table, crossover_table.assign(track=crossover_table.other)])
    squared_differences = (both_sides.set_index("track")[["before", "after"]] ** 2).groupby("track")
    table = table.join(np.sqrt(squared_differences.mean()).add_prefix("rms_"))
    table["crossings"] = squared_differences.size().reindex(table.index, fill_value=0)
    modal_flags = points[points.flagged].groupby("track").flag.agg(lambda flags: flags.mode()[0])
    table["reason"] = modal_flags.reindex(table.index, fill_value="")
    return table.sort_values("flagged", ascending=False, kind="stable").reset_index()
