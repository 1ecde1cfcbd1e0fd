"""Plain-text descriptions of scores, runs and outputs."""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pandas as pd
from dask.utils import format_bytes

from oceangrid.errors import format_truncated_list
from oceangrid.grid.region import Region

SPLIT_DESCRIPTIONS = {
    "blocks": "in whole blocks",
    "cruises": "in whole cruises",
    "random": "at random, as in the papers, which says little about the gaps between tracks",
    "stratified": "at random within classes, as in the papers, which says little about the gaps",
}
_SCORE_LABELS = {"rmse": "RMSE", "mae": "MAE", "bias": "bias", "p95": "95% within", "n": "points"}
_STATUS_LABELS = {
    "published": "Published",
    "unchanged": "Nothing has changed since",
    "held-back": "Kept",
}
_DECIMAL_COUNTS = {"m": 1, "mGal": 2}
_RELATIVE_RESOLUTION = 0.0005


@dataclass(frozen=True)
class RmseChange:
    """The RMSE of a model and of a baseline on the same points, in `units` ("m" or "mGal")."""

    model_rmse: float
    baseline_rmse: float
    units: str

    @property
    def resolution(self) -> float:
        """Half of the last printed decimal: 0.05 m or 0.005 mGal."""
        return 0.5 * 10.0 ** -_DECIMAL_COUNTS[self.units]

    @property
    def difference(self) -> float:
        """The model's RMSE minus the baseline's, in `units`."""
        return self.model_rmse - self.baseline_rmse

    @property
    def is_negligible(self) -> bool:
        """Whether the difference is within the resolution, or within 0.05% of the baseline."""
        tolerance = max(self.resolution, _RELATIVE_RESOLUTION * self.baseline_rmse)
        return abs(self.difference) <= tolerance

    def format_magnitude(self) -> str:
        """Format |difference| as a percentage, or in `units` if the baseline rounds to zero."""
        if self.baseline_rmse <= self.resolution:
            return f"{abs(self.difference):.{_DECIMAL_COUNTS[self.units]}f} {self.units}"
        return f"{abs(self.difference) / self.baseline_rmse:.1%}"

    def format_signed(self) -> str:
        """Format the difference with its sign, or as "no different" if it is negligible."""
        if self.is_negligible:
            return "no different"
        return ("+" if self.difference > 0 else "-") + self.format_magnitude()


def _compute_change(rmse_by_grid: dict[str, float | None], units: str) -> RmseChange | None:
    """Return the change from "reference" to "model", or None if either has no RMSE."""
    model_rmse = rmse_by_grid.get("model")
    reference_rmse = rmse_by_grid.get("reference")
    if model_rmse is None or reference_rmse is None or math.isnan(model_rmse + reference_rmse):
        return None
    return RmseChange(model_rmse, reference_rmse, units)


def _compute_overall_change(validation: dict[str, Any]) -> RmseChange | None:
    rmse_by_grid = {grid: scores.get("rmse") for grid, scores in validation["scores"].items()}
    return _compute_change(rmse_by_grid, validation["units"])


def describe_scores(validation: dict[str, Any] | None) -> str:
    """Format the scores of every grid on the withheld points, with the change in RMSE."""
    if validation is None:
        return "No ship data was withheld, so there are no scores."
    scores = validation["scores"]
    units = validation["units"]
    table = pd.DataFrame.from_dict(scores, orient="index")[list(_SCORE_LABELS)]
    float_format = f"{{:z.{_DECIMAL_COUNTS[units]}f}}".format
    lines = [
        f"Error in {units} on {validation['withheld']:,} ship points withheld "
        f"{SPLIT_DESCRIPTIONS[validation['split']]}:",
        table.rename(columns=_SCORE_LABELS).to_string(
            float_format=float_format, col_space=9, na_rep="-"
        ),
    ]
    if change := _compute_overall_change(validation):
        relation = f"{change.format_magnitude()} {'below' if change.difference < 0 else 'above'}"
        if change.is_negligible:
            relation = "no different from"
        lines.append(f"The model's RMSE is {relation} the reference's.")
    if "covered" in scores["model"]:
        rows = [row for row in validation["tables"]["by distance"] if row["grid"] == "model"]
        coverages = ", ".join(f"{row['covered']:.0%} at {row['distance']}" for row in rows)
        lines.append(
            f"Its error bars hold {scores['model']['covered']:.1%} of the points: {coverages} "
            "from the training data."
        )
    return "\n".join(lines + _list_caveats(validation))


def describe_verdict(validation: dict[str, Any]) -> list[str]:
    """Return sentences that compare the model with the reference, overall and by distance."""
    model_scores = validation["scores"]["model"]
    if not model_scores["n"]:
        return ["None of the withheld points could be scored."]
    units = validation["units"]
    decimal_count = _DECIMAL_COUNTS[units]
    rmse_clause = (
        f"On {model_scores['n']:,} ship points withheld {SPLIT_DESCRIPTIONS[validation['split']]}, "
        f"the RMSE is {model_scores['rmse']:.{decimal_count}f} {units}"
    )
    if change := _compute_overall_change(validation):
        low, high = validation["change_interval"]
        sentences = [
            _format_headline(change, low, high),
            f"{rmse_clause}, against the reference's {change.baseline_rmse:.{decimal_count}f}. "
            f"With 95% confidence the change lies between {low:+z.{decimal_count}f} and "
            f"{high:+z.{decimal_count}f} {units}.",
            _describe_change_by_distance(validation),
        ]
    else:
        sentences = ["There is no reference to compare with.", f"{rmse_clause}."]
    if "covered" in model_scores:
        sentences.append(f"The 95% error bars hold {model_scores['covered']:.1%} of those points.")
    return sentences + _list_caveats(validation)


def _format_headline(change: RmseChange, low: float, high: float) -> str:
    """Format the verdict, given the 95% interval [`low`, `high`] of the change in RMSE."""
    if change.is_negligible:
        return "No different from the reference."
    relation = "Not clearly different from"
    if high < 0:
        relation = "Better than"
    elif low > 0:
        relation = "Worse than"
    direction = "more" if change.difference > 0 else "less"
    return f"{relation} the reference: {change.format_magnitude()} {direction} error."


def _describe_change_by_distance(validation: dict[str, Any]) -> str:
    rmse_by_distance: dict[str, dict[str, float | None]] = {}
    for row in validation["tables"]["by distance"]:
        rmse_by_distance.setdefault(row["distance"], {})[row["grid"]] = row["rmse"]
    changes = ", ".join(
        f"{change.format_signed()} at {distance}"
        for distance, rmse_by_grid in rmse_by_distance.items()
        if (change := _compute_change(rmse_by_grid, validation["units"]))
    )
    return f"By distance from the tracks that it was trained on, the RMSE is {changes}."


def _list_caveats(validation: dict[str, Any]) -> list[str]:
    caveats = []
    if (evidence := validation["contamination"]) and validation.get("baseline"):
        caveats.append(
            f"The reference already holds soundings: {evidence}. The baseline is therefore "
            f"{validation['baseline']}, and the model saw only that."
        )
    elif evidence and "baseline" not in validation:  # format 1 did not mask the reference
        caveats.append(
            "These scores are optimistic, and say nothing of the gaps. The reference already "
            f"holds the soundings: {evidence}."
        )
    if names := validation.get("trained_cruises"):
        caveats.append(
            f"The model's training data included {format_truncated_list(names)}, so its scores "
            "there are slightly optimistic."
        )
    return caveats


def describe_plan(job_size: dict[str, int]) -> str:
    """Format the cell, tile and point counts of a job."""
    tile_count = job_size["tiles"]
    points = f"; {job_size['points']:,} ship points" if job_size["points"] else ""
    return (
        f"{job_size['rows']:,} × {job_size['columns']:,} cells in {tile_count:,} "
        f"{'tile' if tile_count == 1 else 'tiles'} of {job_size['tile']:,}{points}."
    )


def _describe_estimate(job_size: dict[str, int]) -> str:
    return (
        f"It would read about {format_bytes(job_size['read_bytes'])}, write "
        f"{format_bytes(job_size['written_bytes'])}, and need "
        f"{format_bytes(job_size['memory_per_task'])} of memory for each worker.\n"
        f"Estimated time on {job_size['cores']} cores like this one: "
        f"{timedelta(seconds=job_size['seconds'])}."
    )


def describe_run(result: dict[str, Any]) -> str:
    """Format the summary that is printed at the end of a run."""
    if result["status"] == "dry-run":
        lines = [describe_plan(result["plan"]), _describe_estimate(result["plan"])]
        return "\n".join([*lines, "The inputs are in order. Nothing was written."])
    status_label = _STATUS_LABELS[result["status"]]
    lines = [f"{status_label} version {result['version']} of {result['output']}"]
    if result["status"] != "unchanged" and result["changes"] != ["first version"]:
        tile_counts = "tiles: {computed:,} computed, {reused:,} reused".format(**result["tiles"])
        lines.append("; ".join([*result["changes"], tile_counts]))
    lines.append(describe_scores(result["validation"]))
    if result["held_back"]:
        lines.append(f"It is held back, and not the latest: {result['held_back']}.")
    return "\n".join(lines)


def describe_info(info: dict[str, Any]) -> str:
    """Format the result of `oceangrid.info` for an output, a grid or tracks."""
    if info["kind"] != "output":
        return "\n".join(_format_property(key, value) for key, value in info.items())
    recipe = info["recipe"]
    job_size = info["plan"]
    properties = {
        "output": info["output"],
        "version": info["version"],
        "task": recipe["task"],
        "method": info["method"],
        "model from": info["model_from"],
        "region": recipe["region"],
        "spacing": f"{recipe['spacing']}, {job_size['rows']:,} × {job_size['columns']:,} cells",
        "cells": info["cells"],
        "ship points": f"{job_size['points']:,}",
    }
    lines = [_format_property(key, value) for key, value in properties.items() if value]
    lines.append("versions")
    for entry in info["history"]:
        suffix = " held back" if entry["held_back"] else ""
        lines.append(f"  {entry['version']}{suffix}  {'; '.join(entry['changes'])}")
    for entry in info["promotions"]:
        lines.append(f"  {entry['version']} promoted at {entry['promoted_at']}")
    return "\n".join([*lines, describe_scores(info["validation"])])


def _format_property(key: str, value: Any) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{name} {number:,.10g}" for name, number in value.items())
    elif key == "region":
        value = Region(*value)
    return f"{key:12}{value}"
