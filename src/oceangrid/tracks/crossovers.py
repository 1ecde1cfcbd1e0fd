"""Crossover search, in earth-centred coordinates so that the antimeridian is no special case."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from oceangrid.numerics.jit import Array, jit_kernel
from oceangrid.numerics.sphere import EARTH_RADIUS_KM
from oceangrid.tracks.geometry import GAP_KM, TrackGeometry

MAX_SEGMENT_KM = 15.0  # values are not interpolated over a longer step
MIN_LOOP_KM = 5.0  # a self-crossing within this along-track distance is a manoeuvre
_MIN_VERTEX_SPACING_KM = 0.05  # without decimation a ship on station crosses itself repeatedly
_LEAF_SEGMENT_COUNT = 8  # consecutive segments in one leaf of the bounding box tree
# A leaf is saturated at either count, and two saturated leaves are not intersected.
_MAX_LEAF_CROSSOVER_COUNT = 12
_MAX_LEAF_OVERLAP_COUNT = 128


@dataclass(frozen=True, eq=False)
class Crossovers:
    """Track crossings. Every attribute has shape (crossover_count, 2), one column per side.

    Attributes
    ----------
    before, after : int array
        Positional indices in the point table of the segment's end points.
    fraction : array
        Position of the crossing between `before` and `after`, in [0, 1].
    """

    before: Array
    after: Array
    fraction: Array

    def __len__(self) -> int:
        return len(self.fraction)

    def interpolate(self, values: Array) -> Array:
        """Interpolate per-point `values` linearly to both sides of each crossover."""
        fraction = self.fraction.reshape(self.fraction.shape + (1,) * (values.ndim - 1))
        return values[self.before] * (1 - fraction) + values[self.after] * fraction

    def compute_differences(self, values: Array) -> Array:
        """Compute `values` on the first side minus `values` on the second."""
        return -np.diff(self.interpolate(values), axis=1)[:, 0]


def find_crossovers(tracks: list[TrackGeometry]) -> Crossovers:
    """Find the crossings between ordered tracks, self-crossings included.

    Where many tracks overlap, only some of the crossings are returned, so that their number is
    linear in the number of points.
    """
    rows, xyz, distances_km, starts_segment = [], [], [], []
    start_km = 0.0
    for track in (track for track in tracks if track.is_ordered):
        along_km = track.along_track_km
        is_vertex = np.r_[True, np.diff(along_km // _MIN_VERTEX_SPACING_KM) > 0]
        rows.append(track.rows[is_vertex])
        xyz.append(track.xyz[is_vertex])
        distances_km.append(start_km + along_km[is_vertex])
        starts_segment.append(np.r_[np.diff(along_km[is_vertex]) < MAX_SEGMENT_KM, False])
        start_km += along_km[-1] + GAP_KM
    if not rows:
        return Crossovers(np.empty((0, 2), int), np.empty((0, 2), int), np.empty((0, 2)))
    vertex_rows = np.concatenate(rows)
    vertices = np.concatenate(xyz)
    leaves = _build_leaves(vertices, np.flatnonzero(np.concatenate(starts_segment)))
    boxes = _build_bounding_boxes(vertices, leaves)
    matches = _find_intersections(boxes, leaves, vertices, np.concatenate(distances_km))
    matches = matches[np.lexsort((matches[:, 1], matches[:, 0]))]
    segments = matches[:, :2].astype(int)
    return Crossovers(vertex_rows[segments], vertex_rows[segments + 1], matches[:, 2:])


def _build_leaves(vertices: Array, segments: Array) -> Array:
    """Group consecutive `segments` into half-open ranges, in k-d tree order for locality."""
    is_first = (segments % _LEAF_SEGMENT_COUNT == 0) | (np.diff(segments, prepend=-2) > 1)
    starts = np.flatnonzero(is_first)
    leaves = np.c_[segments[starts], segments[starts] + np.diff(starts, append=len(segments))]
    return leaves[KDTree(vertices[leaves[:, 0]], leafsize=1).indices]


@jit_kernel
def _build_bounding_boxes(vertices: Array, leaves: Array) -> Array:
    """Build an implicit binary tree of bounding boxes; node n has children 2n and 2n + 1.

    Parameters
    ----------
    vertices : (vertex_count, 3) array
        Earth-centred positions, in km. Segment i joins vertices i and i + 1.
    leaves : (leaf_count, 2) int array
        Half-open range of segments in each leaf.

    Returns
    -------
    boxes : (node_count, 2, 3) array
        Lower and upper bounds, in km. The second half of the nodes are the leaves.
    """
    first_leaf = 1
    while first_leaf < len(leaves):
        first_leaf *= 2
    boxes = np.empty((2 * first_leaf, 2, 3))
    boxes[:, 0] = np.inf
    boxes[:, 1] = -np.inf
    sagitta_km = MAX_SEGMENT_KM**2 / (8 * EARTH_RADIUS_KM)
    for leaf in range(len(leaves)):
        for vertex in range(leaves[leaf, 0], leaves[leaf, 1] + 1):
            for axis in range(3):
                bounds = boxes[first_leaf + leaf, :, axis]
                bounds[0] = min(bounds[0], vertices[vertex, axis] - sagitta_km)
                bounds[1] = max(bounds[1], vertices[vertex, axis] + sagitta_km)
    for node in range(first_leaf - 1, 0, -1):
        for axis in range(3):
            boxes[node, 0, axis] = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
            boxes[node, 1, axis] = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])
    return boxes


@jit_kernel
def _compute_orientation(vertices: Array, segment: int, vertex: int) -> float:
    """Compute the signed offset of a vertex from the great circle through a segment.

    Parameters
    ----------
    vertices : (vertex_count, 3) array
        Earth-centred positions, in km.
    segment, vertex : int
        Indices of the segment's first vertex and of the vertex to test.

    Returns
    -------
    triple_product : float
        Proportional to the offset, in km³; 0 within rounding error.
    """
    triple_product = 0.0
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        step_j = vertices[segment + 1, j] - vertices[segment, j]
        step_k = vertices[segment + 1, k] - vertices[segment, k]
        normal = vertices[segment, j] * step_k - vertices[segment, k] * step_j
        triple_product += normal * (vertices[vertex, i] - vertices[segment, i])
    return triple_product if abs(triple_product) > 1e-6 else 0.0


@jit_kernel
def _find_intersections(boxes: Array, leaves: Array, vertices: Array, along_km: Array) -> Array:
    """Find intersecting segments by a dual traversal of the bounding box tree.

    Parameters
    ----------
    boxes, leaves, vertices : array
        As in `_build_bounding_boxes`.
    along_km : (vertex_count,) array
        Cumulative distance over all tracks, in km.

    Returns
    -------
    matches : (crossover_count, 4) array
        Both segment indices, the lower first, then the fractional position on each.
    """
    first_leaf = len(boxes) // 2
    matches = [(0.0, 0.0, 0.0, 0.0)]  # fixes the list's type for numba
    crossover_counts = np.zeros(len(boxes), np.int64)
    overlap_counts = np.zeros(len(boxes), np.int64)
    is_saturated = np.zeros(len(boxes), np.bool_)
    stack = [(1, 1)]
    while stack:
        node, other = stack.pop()
        if is_saturated[node] and is_saturated[other]:
            continue
        is_disjoint = False
        for axis in range(3):
            is_disjoint |= boxes[node, 0, axis] > boxes[other, 1, axis]
            is_disjoint |= boxes[other, 0, axis] > boxes[node, 1, axis]
        if is_disjoint:
            continue
        if node < first_leaf:
            stack.append((2 * node, 2 * other))
            stack.append((2 * node, 2 * other + 1))
            stack.append((2 * node + 1, 2 * other + 1))
            if node != other:
                stack.append((2 * node + 1, 2 * other))
            continue
        other_start, other_stop = leaves[other - first_leaf]
        for i in range(leaves[node - first_leaf, 0], leaves[node - first_leaf, 1]):
            for j in range(i if node == other else other_start, other_stop):
                if abs(along_km[i] - along_km[j]) < MIN_LOOP_KM or abs(i - j) < 2:
                    continue
                a, b = min(i, j), max(i, j)
                b0 = _compute_orientation(vertices, a, b)
                b1 = _compute_orientation(vertices, a, b + 1)
                if (b0 > 0) != (b1 > 0):
                    a0 = _compute_orientation(vertices, b, a)
                    a1 = _compute_orientation(vertices, b, a + 1)
                    if (a0 > 0) != (a1 > 0):
                        matches.append((float(a), float(b), a0 / (a0 - a1), b0 / (b0 - b1)))
                        crossover_counts[node] += 1
                        crossover_counts[other] += 1
        for leaf in (node, other):
            overlap_counts[leaf] += 1
            is_saturated[leaf] = (
                crossover_counts[leaf] >= _MAX_LEAF_CROSSOVER_COUNT
                or overlap_counts[leaf] >= _MAX_LEAF_OVERLAP_COUNT
            )
            while leaf > 1 and is_saturated[leaf] and is_saturated[leaf ^ 1]:
                leaf //= 2
                is_saturated[leaf] = True
    return np.array(matches)[1:]
