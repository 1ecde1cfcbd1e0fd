"""Panel layout, labels and axis ticks that all figures share."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, ScalarFormatter

from oceangrid.report.ticks import select_horizontal_ticks


def create_panels(
    count: int, columns: int = 3, size: tuple[float, float] = (4.6, 3.9)
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` axes in row-major order, each of `size` inches."""
    column_count = min(columns, count)
    row_count = math.ceil(count / column_count)
    figure = Figure((size[0] * column_count, size[1] * row_count), layout="constrained")
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    return figure, axes


def escape_label(text: object) -> str:
    """Escape dollar signs (mathtext), and strip leading underscores (hidden legend entries)."""
    return str(text).replace("$", r"\$").lstrip("_")


class _LongitudeLocator(Locator):
    """Selects the densest round ticks whose labels fit the drawn width of `ax`."""

    def __init__(self, ax: Axes) -> None:
        self.ax = ax

    def __call__(self) -> Sequence[float]:
        return self.tick_values(*self.ax.get_xlim())

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        west, east = sorted((vmin, vmax))
        font_size = self.ax.xaxis.get_major_ticks(1)[0].label1.get_fontproperties().get_size()
        width_em = 72 * self.ax.bbox.width / self.ax.figure.dpi / font_size
        return select_horizontal_ticks(west, east, width_em)


def configure_longitude_axis(ax: Axes) -> None:
    """Label the x axis as longitude, with full tick labels that do not overlap."""
    ax.set_xlabel("longitude")
    ax.xaxis.set_major_locator(_LongitudeLocator(ax))
    ax.xaxis.set_major_formatter(ScalarFormatter(useOffset=False))
