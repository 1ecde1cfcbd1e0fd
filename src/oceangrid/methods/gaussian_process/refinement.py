"""Evaluate a field on coarse nodes far from measurements and on every cell next to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oceangrid.grid.window import Window
from oceangrid.methods.gaussian_process.geometry import find_support_window, upsample_nodes
from oceangrid.numerics.block_pyramid import BlockPyramid, find_dense_levels, find_nearby_nodes
from oceangrid.numerics.jit import Array

# Distance to the data, in node spacings, within which the nodes of each level are evaluated.
# Smaller radii leave the side lobes of the cubic interpolation visible around lone soundings.
REFINEMENT_RADII = (2.1, 3.4, 4.0, 4.0)
_BLEND_FRACTION = 0.35  # of the radius, over which evaluated values give way to interpolated ones
_TAP_COUNT = 6
OUT_OF_RANGE = -1
# A coarse node is solved like a finer one, from fewer neighbours, if that level has this many
# blocks within its refinement radius plus the margin. That holds in and beside a swath.
_DENSE_BLOCK_COUNT = 24
_DENSE_MARGIN = 2.0
# Takes absolute cell rows and columns, and for each the level whose neighbourhood it needs, or
# OUT_OF_RANGE. Returns a (field, node_count) array.
type NodeEvaluator = Callable[[Array, Array, Array], Array]


class _Selection(NamedTuple):
    """Flat indices of the nodes to evaluate, and their weights against the interpolated values."""

    nodes: Array
    weights: Array


def build_node_windows(window: Window, top_level: int) -> list[Window]:
    """Return the nodes of each level that the absolute cells of `window` depend on."""
    windows = [window]
    for _ in range(top_level):
        windows.append(find_support_window(windows[-1], 2))
    return windows


def _coarsen_rows(mask: Array, start: int) -> Array:
    """Mark the rows of the next level that interpolate the marked rows, numbered from `start`."""
    even = mask[start % 2 :: 2]
    odd = mask[1 - start % 2 :: 2]
    row_count = (start + len(mask) - 1) // 2 - start // 2 + 1
    coarse = np.zeros((row_count + _TAP_COUNT - 1, mask.shape[1]), bool)
    coarse[2 + start % 2 :][: len(even)] = even
    for tap in range(_TAP_COUNT):
        coarse[tap:][: len(odd)] |= odd
    return coarse


@dataclass(frozen=True, eq=False)
class FieldRefiner:
    """Evaluates the coarsest nodes, then interpolates and re-evaluates near data, level by level.

    Attributes
    ----------
    pyramid : BlockPyramid
        The measurements.
    pyramid_window : Window
        Absolute cells of the pyramid's level 0.
    windows : list of Window
        The result of `build_node_windows`.
    search_radius : float
        Distance in rows beyond which a measurement has no weight.
    """

    pyramid: BlockPyramid
    pyramid_window: Window
    windows: list[Window]
    search_radius: float

    def _find_nodes(self, level: int, mask: Array, radius: float) -> tuple[Array, Array]:
        first_node = (
            self.windows[level].row_start - (self.pyramid_window.row_start >> level),
            self.windows[level].column_start - (self.pyramid_window.column_start >> level),
        )
        return find_nearby_nodes(self.pyramid, level, first_node, mask, radius)

    def _evaluate_nodes(
        self, evaluate: NodeEvaluator, nodes_by_level: list[Array], distant_count: int
    ) -> list[Array]:
        """Evaluate the nodes of all levels, and duplicates once. The last are out of range."""
        outer = self.pyramid_window
        radii = np.array(REFINEMENT_RADII, np.float32) + np.float32(_DENSE_MARGIN)
        parts = []
        for level, (window, nodes) in enumerate(zip(self.windows, nodes_by_level, strict=True)):
            rows, columns = np.divmod(nodes, window.shape[1])
            rows = ((rows + window.row_start) << level) - outer.row_start
            columns = ((columns + window.column_start) << level) - outer.column_start
            levels = np.full(len(nodes), OUT_OF_RANGE)
            near = slice(len(nodes) - distant_count * (level == len(self.windows) - 1))
            levels[near] = find_dense_levels(
                self.pyramid, rows[near], columns[near], radii[:level], _DENSE_BLOCK_COUNT
            )
            parts.append(levels * outer.size + rows * outer.shape[1] + columns)
        keys, inverse = np.unique(np.concatenate(parts), return_inverse=True)
        levels, cells = np.divmod(keys, outer.size)
        rows, columns = np.divmod(cells, outer.shape[1])
        results = evaluate(rows + outer.row_start, columns + outer.column_start, levels)
        bounds = np.cumsum([len(part) for part in parts])
        return np.split(results.take(inverse, axis=1), bounds[:-1], axis=1)

    def compute_fields(self, evaluate: NodeEvaluator, mask: Array) -> list[Array]:
        """Return each field on the finest window, where `mask` is set. `mask` is overwritten.

        The first field is interpolated cubically. The others, which are positive, linearly.
        """
        top_level = len(self.windows) - 1
        selections = []
        for level, window in enumerate(self.windows[:-1]):
            radius = REFINEMENT_RADII[level]
            nodes, distances = self._find_nodes(level, mask, radius)
            weights = np.minimum((1 - distances / radius) / _BLEND_FRACTION, 1)
            selections.append(_Selection(nodes, weights))
            mask.put(nodes[weights == 1], False)
            mask = _coarsen_rows(mask, window.row_start)
            mask = np.ascontiguousarray(_coarsen_rows(mask.T, window.column_start).T)

        near, _ = self._find_nodes(top_level, mask, self.search_radius / 2**top_level)
        mask.put(near, False)
        distant = np.flatnonzero(mask)
        nodes_by_level = [*(selection.nodes for selection in selections), np.r_[near, distant]]
        results = self._evaluate_nodes(evaluate, nodes_by_level, len(distant))
        coarsest = np.zeros((len(results[-1]), mask.size), np.float32)
        coarsest[:, nodes_by_level[-1]] = results[-1]
        fields = list(coarsest.reshape(-1, *mask.shape))

        for level in reversed(range(top_level)):
            coarse, fine = self.windows[level + 1], self.windows[level]
            fields = [
                upsample_nodes(field, coarse, fine, 2, is_cubic=index == 0)
                for index, field in enumerate(fields)
            ]
            nodes, weights = selections[level]
            for field, result in zip(fields, results[level], strict=True):
                field.put(nodes, weights * result + (1 - weights) * field.take(nodes))
        return fields
