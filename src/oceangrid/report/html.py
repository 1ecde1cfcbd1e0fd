"""HTML rendering from Jinja templates, with autoescaping."""

import math
from functools import cache
from typing import Any

import jinja2

from oceangrid.report.verdict import describe_verdict, rename_masked_baseline

type Rows = list[dict[str, Any]]

_SCORE_LABELS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "bias",
    "covered": "within error bars",
    "n": "points",
}


def _format_cell(value: object) -> object:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 1000 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else value


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oceangrid.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["format_cell"] = _format_cell
    return environment


def render_template(template_name: str, **variables: Any) -> str:
    """Render a file of the `templates` directory."""
    return _get_environment().get_template(template_name).render(**variables)


def format_score_rows(rows: Rows, class_column: str | None = None) -> Rows:
    """Select `class_column`, the grid name and the main scores of each row, for display."""
    formatted_rows = []
    for row in rows:
        coverage = None if row.get("covered") is None else f"{row['covered']:.1%}"
        values = row | {"covered": coverage}
        scores = {label: values[key] for key, label in _SCORE_LABELS.items()}
        formatted_rows.append({key: row[key] for key in (class_column, "grid") if key} | scores)
    return formatted_rows


def format_overall_rows(validation: dict[str, Any] | None) -> Rows:
    """Format the main scores of each grid on all withheld points."""
    scores_by_grid = rename_masked_baseline(validation)["scores"] if validation else {}
    return format_score_rows([{"grid": grid} | scores for grid, scores in scores_by_grid.items()])


def render_summary_card(
    title: str,
    properties: dict[str, Any],
    validation: dict[str, Any] | None,
    verdict: list[str] | None = None,
) -> str:
    """Render the notebook representation of a model or a run. `verdict` replaces the default."""
    return render_template(
        "card.html",
        title=title,
        properties=properties,
        rows=format_overall_rows(validation),
        verdict=verdict or (describe_verdict(validation) if validation else []),
    )
