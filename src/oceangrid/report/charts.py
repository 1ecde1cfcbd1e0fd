"""Charts of errors, training curves and network structure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oceangrid.numerics.jit import Array
from oceangrid.report import chart_data
from oceangrid.report.layout import create_panels, escape_label
from oceangrid.tasks import Task
from oceangrid.validation.breakdown import get_predictions

_LEGEND_WIDTH_CHARACTERS = 60


def plot_error_histograms(withheld: pd.DataFrame, task: Task) -> Figure:
    """Plot each grid's errors on shared bins, with the normal density of equal mean and STD."""
    histograms = chart_data.compute_error_histograms(withheld, task)
    figure, axes = create_panels(len(histograms), 4, (4.2, 3.4))
    for ax, (name, histogram) in zip(axes, histograms.items(), strict=True):
        ax.sharey(axes[0])
        ax.stairs(histogram.percentages, histogram.edges, fill=True)
        ax.plot(histogram.edges, histogram.normal_curve, color="C3")
        notes = "\n".join(histogram.notes)
        ax.text(0.03, 0.97, notes, transform=ax.transAxes, va="top", fontsize=9)
        ax.set(title=escape_label(name), xlabel=f"grid − ship ({task.units})", ylabel="% of points")
    return figure


def plot_errors_by_class(table: pd.DataFrame, units: str) -> Figure:
    """Plot bar charts of each grid's RMSE and MAE, grouped by the table's first column."""
    figure, axes = create_panels(2, size=(4.9, 3.2))
    for ax, metric in zip(axes, ("rmse", "mae"), strict=True):
        draw_metric_bars(table, metric, units, ax)
    return figure


def draw_metric_bars(table: pd.DataFrame, metric: str, units: str, ax: Axes) -> Axes:
    """Draw a bar chart of each grid's `metric`, grouped by the table's first column."""
    values = chart_data.pivot_metric(table, metric)
    bar_width = 0.8 / values.shape[1]
    positions = np.arange(len(values))
    for index, (name, heights) in enumerate(values.items()):
        centres = positions - 0.4 + bar_width * (index + 0.5)
        ax.bar(centres, heights, bar_width, label=escape_label(name))
    labels = [escape_label(name).replace(" (", "\n(") for name in values.index]
    ax.set_xticks(positions, labels, fontsize=8)
    ax.set(xlabel=table.columns[0], ylabel=f"{metric.upper()} ({units})")
    entry_width = 3 + max(len(str(name)) for name in values)
    column_count = max(1, _LEGEND_WIDTH_CHARACTERS // entry_width)
    ax.legend(
        fontsize=8, ncols=column_count, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False
    )
    return ax


def plot_training_curves(histories: Mapping[str, list[dict[str, float]]]) -> Figure:
    """Plot each network's training loss and early-stopping metric by epoch."""
    figure, axes = create_panels(len(histories), size=(4.9, 3.2))
    for ax, (name, history) in zip(axes, histories.items(), strict=True):
        curves = chart_data.build_training_curves(history)
        ax.plot(curves, marker=".", label=list(curves))
        scale = "log" if chart_data.needs_log_scale(curves) else "linear"
        ax.set(title=name, xlabel="epoch", yscale=scale)
        ax.legend()
    return figure


def plot_network_layers(layers: pd.DataFrame) -> Figure:
    """Plot the output width of each layer, from input to output."""
    figure, (ax,) = create_panels(1, size=(8, 1.2 + 0.27 * len(layers)))
    bars = ax.barh(layers.layer, layers.outputs, left=-layers.outputs / 2)
    ax.bar_label(bars, [f"{row.inputs} → {row.outputs}" for row in layers.itertuples()], padding=4)
    ax.set(xticks=[], xlim=np.array([-0.55, 0.75]) * layers.outputs.max(), title="Layers")
    ax.invert_yaxis()
    return figure


def plot_input_patch(channels: Mapping[str, Array], title: str) -> Figure:
    """Plot the input channels of a network for one point."""
    figure, axes = create_panels(len(channels), size=(3.5, 2.8))
    for ax, (name, values) in zip(axes, channels.items(), strict=True):
        figure.colorbar(ax.imshow(values, origin="lower"), ax=ax)
        ax.set_title(name)
    figure.suptitle(title)
    return figure


def plot_profile(samples: pd.DataFrame, points: pd.DataFrame, task: Task) -> Figure:
    """Plot grid `samples` and ship `points` along a line, above each grid's errors."""
    figure, (value_ax, error_ax) = create_panels(2, 1, (10, 3.5))
    for index, (name, values) in enumerate(get_predictions(samples).items()):
        style: dict[str, Any] = {"color": f"C{index}", "label": escape_label(name)}
        value_ax.plot(samples.km, values, **style)
        errors = get_predictions(points)[name] - points.value
        error_ax.plot(points.km, errors, ".", markersize=4, **style)
    for is_withheld, label, face_color in ((True, "withheld", "k"), (False, "trained on", "none")):
        if len(subset := points[points.withheld == is_withheld]):
            style = {"markersize": 3.5, "mfc": face_color, "mew": 0.6, "label": f"ship, {label}"}
            value_ax.plot(subset.km, subset.value, "ko", **style)
    value_ax.set_ylabel(f"{task.quantity} ({task.units})")
    value_ax.legend(fontsize=8, ncols=2)
    error_ax.sharex(value_ax)
    error_ax.axhline(0, color="k", linewidth=0.5)
    error_ax.set(xlabel="km along the line", ylabel=f"grid − ship ({task.units})")
    return figure


def plot_coherence(spectra: pd.DataFrame) -> Figure:
    """Plot each grid's coherence with withheld tracks, and its error-to-signal power ratio."""
    figure, (coherence_ax, power_ax) = create_panels(2, size=(5.6, 3.9))
    for name, spectrum in spectra.groupby("grid", sort=False):
        coherence_ax.semilogx(spectrum.wavelength_km, spectrum.coherence, label=escape_label(name))
        power_ax.loglog(spectrum.wavelength_km, spectrum.error_to_signal)
    panels = (coherence_ax, "coherence", 0.5), (power_ax, "error ÷ signal power", 1)
    for ax, label, threshold in panels:
        ax.axhline(threshold, color="k", linewidth=0.5)
        ax.set(xlabel="wavelength along track (km)", ylabel=label)
    coherence_ax.legend()
    return figure
