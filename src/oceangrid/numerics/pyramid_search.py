"""Multi-scale, direction-balanced neighbourhoods from a block pyramid.

Distances are in rows. Every position is an integer cell plus a fraction, and only differences of
the integers are converted to float, so no result depends on where the pyramid's window starts.
"""

import math
from typing import NamedTuple

import numpy as np

from oceangrid.numerics import simd
from oceangrid.numerics.block_pyramid import (
    COLUMN,
    COSINE_SUM,
    COUNT,
    GRADIENT_SUM,
    PAIR_COUNT,
    QUAD_COUNT,
    ROW,
    SINE_SUM,
    SLOPE_SUM,
    SOURCE,
    SPREAD,
    TEXTURE_WIDTH,
    VALUE,
    BlockPyramid,
)
from oceangrid.numerics.jit import Array, jit_fma_kernel
from oceangrid.numerics.simd import LANE_COUNT, load, store

# Columns of `SearchTargets.details`. Blocks in the hole or from the hidden source are ignored.
ROW_OFFSET, COLUMN_OFFSET, HOLE_NORTH, HOLE_EAST, HOLE_RADIUS, HIDDEN_SOURCE = range(6)
# Rows of the result of `summarise_neighbours`.
NEAREST, MEAN, DISPERSION, PLANE_COSINE, PLANE_SINE = range(5)
FABRIC_SCALE_COUNT = 5  # fine texture within three radii, then coarse texture within two

_POOL_RADIUS = 4  # in blocks
_SECTOR_COUNT = 12
_FAR = np.float32(1e30)
_ROWS_PER_WORD = 64 // LANE_COUNT
_ABSENT = np.float32(1e20)  # the squared distance of a block that is not selected
# A key is a non-negative float32 whose lowest bits contain an index, so it sorts like the float.
_CANDIDATE_MASK = np.uint32(2**13 - 1)  # a search near a pole has up to 6,700 candidates
_RANK_MASK = np.uint32(2**8 - 1)


class SearchTargets(NamedTuple):
    """Integer cells of the pyramid's grid, and a (target_count, 6) float32 array of details."""

    rows: Array
    columns: Array
    details: Array


class SearchPattern(NamedTuple):
    """The size of a neighbourhood.

    Attributes
    ----------
    neighbour_count : int
        Number of blocks to select; at most `LANE_COUNT` - 1 come from each sector.
    half_width : int
        Each level offers the blocks within `half_width` of their parents from the target.
    level_count : int
        Number of levels to search. The pyramid's top level extends to `radius`.
    radius : float
        Blocks whose centroid is farther than this, in rows, are ignored.
    """

    neighbour_count: int
    half_width: int
    level_count: int
    radius: float


@jit_fma_kernel
def pool_fabric(pyramid: BlockPyramid, targets: SearchTargets, typical_slopes: Array) -> Array:
    """Average the texture of the blocks around each target.

    Parameters
    ----------
    pyramid : BlockPyramid
        The blocks.
    targets : SearchTargets
        Where to average.
    typical_slopes : (2,) float32 array
        Prior means of the fine and the coarse slope, in the values' unit per row.

    Returns
    -------
    fabric : (4, FABRIC_SCALE_COUNT, target_count) float32 array
        The slope relative to the prior, the support in [0, 1), and the two components of the
        gradients' orientation tensor, whose norm is below 1.
    """
    indices, level_offsets, table, texture, aspects, column_count = pyramid
    cell_count = len(table) - len(texture)
    top_level = len(level_offsets) - 2
    fabric = np.empty((4, FABRIC_SCALE_COUNT, len(targets.rows)), np.float32)
    sums = np.empty(LANE_COUNT, np.float32)
    slopes = np.empty(2, np.float32)
    for target in range(len(targets.rows)):
        target_row = targets.rows[target]
        target_column = targets.columns[target]
        row_offset, column_offset, hole_north, hole_east, hole_radius, hidden = targets.details[
            target
        ]
        aspect = aspects[target_row]
        column_radius = math.ceil(_POOL_RADIUS / aspect)
        slopes[0] = typical_slopes[0]
        slopes[1] = typical_slopes[1]
        for scale, depth in enumerate((0, 1, 3)):
            level = max(top_level - depth, 1)
            width = column_count >> level
            inverse_square = np.float32(1 / (_POOL_RADIUS << level) ** 2)
            centre_row = target_row >> level
            centre_column = target_column >> level
            first_column = max(centre_column - column_radius, 0)
            last_column = min(centre_column + column_radius + 1, width)
            total = simd.broadcast(0)
            last_row = min(centre_row + _POOL_RADIUS + 1, len(aspects) >> level)
            for row in range(max(centre_row - _POOL_RADIUS, 0), last_row):
                north = np.float32((row << level) - target_row) - row_offset
                row_start = level_offsets[level] + row * width
                for column in range(first_column, last_column):
                    signed_block = indices[np.uint64(row_start + column)]
                    if signed_block < 0:
                        continue
                    block = np.uint64(signed_block)
                    dy = north + table[block, ROW]
                    east = np.float32((column << level) - target_column) - column_offset
                    dx = (east + table[block, COLUMN]) * aspect
                    weight = np.float32(1) - (dx * dx + dy * dy) * inverse_square
                    if weight <= 0:
                        continue
                    if hole_radius > 0:
                        margin = hole_radius + np.sqrt(table[block, SPREAD])
                        is_inside = (dy - hole_north) ** 2 + (dx - hole_east) ** 2 < margin**2
                        if is_inside or table[block, SOURCE] == hidden:
                            continue
                    weight *= weight * weight
                    total += weight * load(texture, (signed_block - cell_count, 0))
            store(sums, (0,), total)
            # Each radius shrinks toward the next larger one, and the largest toward the prior.
            for kind in range(2 if scale < 2 else 1):
                start = kind * TEXTURE_WIDTH
                index = 3 * kind + scale
                slope = (sums[start + SLOPE_SUM] + slopes[kind]) / (sums[start + PAIR_COUNT] + 1)
                slopes[kind] = slope
                norm = sums[start + GRADIENT_SUM] + 3 * slope + 1e-9
                support = sums[start + QUAD_COUNT]
                fabric[0, index, target] = slope / typical_slopes[kind]
                fabric[1, index, target] = support / (support + 10)
                fabric[2, index, target] = sums[start + COSINE_SUM] / norm
                fabric[3, index, target] = sums[start + SINE_SUM] / norm
    return fabric


@jit_fma_kernel
def _set_bits(start: int, stop: int) -> int:
    """Return a mask of the lanes from `start` to before `stop`, which may be out of range."""
    return (1 << min(max(stop, 0), LANE_COUNT)) - 1 & (-1 << min(max(start, 0), LANE_COUNT))


@jit_fma_kernel
def gather_neighbours(
    pyramid: BlockPyramid, targets: SearchTargets, warp: Array, pattern: SearchPattern
) -> Array:
    """Select cells near each target and larger blocks farther away, from every direction.

    The candidates partition the plane: each level offers a square around the target, less the
    square of the level below. They are ranked by distance within sectors, and the k-th of a sector
    competes with its squared distance multiplied by k³. The search ends at the first level at
    which every sector contains its share of the neighbours.

    Parameters
    ----------
    pyramid : BlockPyramid
        The blocks.
    targets : SearchTargets
        Where to search.
    warp : (2, target_count) float32 array
        Orientation tensor; distances are stretched along the direction that it describes.
    pattern : SearchPattern
        The size of the search.

    Returns
    -------
    neighbours : (column_count, neighbour_count + 1, target_count) float32 array
        The table rows of the selected blocks, nearest first. ROW and COLUMN contain the distances
        north and east of the target, in rows. Unused entries and the last one are 0.
    """
    indices, level_offsets, table, _, aspects, column_count = pyramid
    neighbour_count, half_width, level_count, radius = pattern
    squared_radius = np.float32(radius * radius)
    share = (neighbour_count - 1) // _SECTOR_COUNT
    shape = (table.shape[1], neighbour_count + 1, len(targets.rows))
    neighbours = np.zeros(shape, np.float32)
    capacity = level_count * (4 * half_width) ** 2
    capacity += int((2 * radius / (1 << (len(level_offsets) - 2)) + 3) ** 2 / aspects.min())
    blocks = np.empty(capacity, np.uint32)
    norths = np.empty(capacity, np.float32)
    easts = np.empty(capacity, np.float32)
    keys = np.empty(capacity, np.float32)
    key_bits = keys.view(np.uint32)
    sectors = np.empty(capacity, np.uint32)
    ranked = np.empty(_SECTOR_COUNT * LANE_COUNT, np.float32)
    ranked_bits = ranked.view(np.uint32)
    scores = np.empty(len(ranked), np.float32)
    score_bits = scores.view(np.uint32)
    ranks = np.arange(LANE_COUNT)
    factors = load(((ranks + 1) ** 3).astype(np.float32), (0,))
    depth = min(max(neighbour_count // 6, 3), LANE_COUNT - 1)
    floors = _ABSENT * load((ranks >= depth).astype(np.float32), (0,))
    heads = np.full(LANE_COUNT, _FAR, np.float32)
    for target in range(len(targets.rows)):
        target_row = targets.rows[target]
        target_column = targets.columns[target]
        row_offset = targets.details[target, ROW_OFFSET]
        column_offset = targets.details[target, COLUMN_OFFSET]
        hole_north = targets.details[target, HOLE_NORTH]
        hole_east = targets.details[target, HOLE_EAST]
        hole_radius = targets.details[target, HOLE_RADIUS]
        hidden = targets.details[target, HIDDEN_SOURCE]
        aspect = aspects[target_row]
        cosine = warp[0, target]
        sine = warp[1, target]
        diagonal = np.sqrt(np.float32(1) + cosine * cosine + sine * sine)
        for sector in range(_SECTOR_COUNT):
            store(ranked, (sector * LANE_COUNT,), simd.broadcast(_ABSENT))
        count = np.uint64(0)
        inner = (0, 0, 0, 0)
        for level in range(level_count):
            width = column_count >> level
            parent_row = (target_row + (1 << level)) >> (level + 1)
            parent_column = (target_column + (1 << level)) >> (level + 1)
            first_row = 2 * (parent_row - half_width)
            last_row = 2 * (parent_row + half_width)
            first_column = 2 * (parent_column - half_width)
            last_column = 2 * (parent_column + half_width)
            if level == len(level_offsets) - 2:
                first_row = (target_row - math.ceil(radius)) >> level
                last_row = ((target_row + math.ceil(radius)) >> level) + 1
                first_column = (target_column - math.ceil(radius / aspect)) >> level
                last_column = ((target_column + math.ceil(radius / aspect)) >> level) + 1
            start = count
            stop_row = min(last_row, len(aspects) >> level)
            for left in range(max(first_column, 0), min(last_column, width), LANE_COUNT):
                outer_bits = _set_bits(0, min(last_column, width) - left)
                ring_bits = outer_bits & ~_set_bits(inner[2] - left, inner[3] - left)
                corner = level_offsets[level] + left
                for bottom in range(max(first_row, 0), stop_row, _ROWS_PER_WORD):
                    occupied = 0
                    for row in range(bottom, min(bottom + _ROWS_PER_WORD, stop_row)):
                        bits = ring_bits if inner[0] <= row < inner[1] else outer_bits
                        bits &= ~simd.load_sign_bits(indices, (corner + row * width,))
                        occupied |= bits << LANE_COUNT * (row - bottom)
                    while occupied:
                        bit = simd.find_lowest_bit(occupied)
                        occupied &= occupied - 1
                        row = bottom + bit // LANE_COUNT
                        column = bit % LANE_COUNT
                        block = np.uint32(indices[np.uint64(corner + row * width + column)])
                        north = np.float32((row << level) - target_row) - row_offset
                        east = np.float32((left + column << level) - target_column) - column_offset
                        blocks[count] = block
                        norths[count] = north + table[block, ROW]
                        easts[count] = (east + table[block, COLUMN]) * aspect
                        if hidden >= 0 and table[block, SOURCE] == hidden:
                            continue
                        count += np.uint64(1)
            inner = (first_row >> 1, last_row >> 1, first_column >> 1, last_column >> 1)

            for k in range(start, count):
                dy = norths[k]
                dx = easts[k]
                x = (diagonal + cosine) * dx + sine * dy
                y = sine * dx + (diagonal - cosine) * dy
                is_outside = dx * dx + dy * dy > squared_radius
                is_hidden = (dy - hole_north) ** 2 + (dx - hole_east) ** 2 < hole_radius**2
                square = _FAR if is_outside | is_hidden else x * x + y * y + np.float32(1e-9)
                key_bits[k] = np.float32(square).view(np.uint32) & ~_CANDIDATE_MASK | np.uint32(k)
                # A pseudo-angle in [0, 4], which is monotonic in the true angle.
                angle = y / (abs(x) + abs(y) + np.float32(1e-9))
                angle = np.float32(1) + angle if x >= 0 else np.float32(3) - angle
                owner = np.int32(angle * np.float32(_SECTOR_COUNT / 4) + np.float32(0.5))
                sectors[k] = 0 if owner == _SECTOR_COUNT else owner * LANE_COUNT
            # Consecutive blocks often share a sector, so two runs alternate to avoid waiting.
            middle = count - ((count - start) >> np.uint64(1))
            for step in range(count - start):
                position = (middle if step & np.uint64(1) else start) + (step >> np.uint64(1))
                index = (sectors[position],)
                store(ranked, index, simd.insert_sorted(load(ranked, index), keys[position]))
            farthest = np.float32(0)
            for sector in range(_SECTOR_COUNT):
                farthest = max(farthest, ranked[np.uint64(sector * LANE_COUNT + share)])
            if farthest < _ABSENT:
                break

        for slot in range(0, len(ranked), LANE_COUNT):
            store(scores, (slot,), load(ranked, (slot,)) * factors + floors)
        for slot in range(len(ranked)):
            score_bits[slot] = score_bits[slot] & ~_RANK_MASK | np.uint32(slot)
        for sector in range(_SECTOR_COUNT):
            heads[sector] = scores[sector * LANE_COUNT]
        head_scores = load(heads, (0,))
        for neighbour in range(neighbour_count):
            best = simd.find_minimum(head_scores)
            if best > _ABSENT / 2:
                break
            chosen = np.float32(best).view(np.uint32) & _RANK_MASK
            head_scores = simd.replace_value(head_scores, best, scores[chosen + np.uint32(1)])
            candidate = ranked_bits[chosen] & _CANDIDATE_MASK
            neighbours[ROW, neighbour, target] = norths[candidate]
            neighbours[COLUMN, neighbour, target] = easts[candidate]
            for channel in range(COUNT, table.shape[1]):
                neighbours[channel, neighbour, target] = table[blocks[candidate], channel]
    return neighbours


@jit_fma_kernel
def summarise_neighbours(neighbours: Array, radius: float) -> Array:
    """Compute inverse-distance-weighted statistics of each neighbourhood.

    Parameters
    ----------
    neighbours : float32 array
        The result of `gather_neighbours`.
    radius : float
        NEAREST of an empty neighbourhood, in rows.

    Returns
    -------
    summary : (5, target_count) float32 array
        The distance to the nearest block in rows, the mean and the mean absolute deviation of
        VALUE, and the orientation tensor of the gradient of a fitted plane.
    """
    point_count, target_count = neighbours.shape[1:]
    summary = np.zeros((5, target_count), np.float32)
    weights = np.empty((point_count, target_count), np.float32)
    nearest = np.full(target_count, radius * radius, np.float32)
    total = np.full(target_count, 1e-20, np.float32)
    north = neighbours[ROW]
    east = neighbours[COLUMN]
    value = neighbours[VALUE]
    for i in range(point_count):
        for n in range(target_count):
            square = north[i, n] ** 2 + east[i, n] ** 2 if neighbours[COUNT, i, n] > 0 else _FAR
            nearest[n] = min(nearest[n], square)
            weights[i, n] = np.float32(1) / (np.float32(1) + square)
            total[n] += weights[i, n]
    means = np.zeros((3, target_count), np.float32)
    for i in range(point_count):
        for n in range(target_count):
            weights[i, n] /= total[n]
        for index, channel in enumerate((COLUMN, ROW, VALUE)):
            for n in range(target_count):
                means[index, n] += weights[i, n] * neighbours[channel, i, n]
    for n in range(target_count):
        xx = xy = yy = xz = yz = deviation = np.float32(0)
        for i in range(point_count):
            x = east[i, n] - means[0, n]
            y = north[i, n] - means[1, n]
            z = value[i, n] - means[2, n]
            xx += weights[i, n] * x * x
            xy += weights[i, n] * x * y
            yy += weights[i, n] * y * y
            xz += weights[i, n] * x * z
            yz += weights[i, n] * y * z
            deviation += weights[i, n] * abs(z)
        trace = xx + yy + 0.1
        ridge = 0.05 * trace
        determinant = (xx + ridge) * (yy + ridge) - xy * xy
        dx = ((yy + ridge) * xz - xy * yz) / determinant
        dy = ((xx + ridge) * yz - xy * xz) / determinant
        norm = dx * dx + dy * dy + 3 * deviation * deviation / trace + 1e-9
        summary[NEAREST, n] = np.sqrt(nearest[n])
        summary[MEAN, n] = means[2, n]
        summary[DISPERSION, n] = deviation
        summary[PLANE_COSINE, n] = (dx * dx - dy * dy) / norm
        summary[PLANE_SINE, n] = 2 * dx * dy / norm
    return summary


@jit_fma_kernel
def measure_neighbours(neighbours: Array, channel: int, default: float) -> Array:
    """Measure each neighbourhood with weights that fall with the fourth power of the distance.

    Parameters
    ----------
    neighbours : float32 array
        The result of `gather_neighbours`. Blocks whose COUNT was set to 0 since are included.
    channel : int
        The column of the pyramid's table to average.
    default : float
        Its mean in an empty neighbourhood.

    Returns
    -------
    measures : (2, target_count) float32 array
        The RMS distance of the measurements from their centroid, in rows, and the channel's mean.
    """
    point_count, target_count = neighbours.shape[1:]
    sums = np.zeros((5, target_count), np.float32)
    sums[0] = 1e-14
    sums[4] = 1e-14 * default
    for i in range(point_count - 1):
        for n in range(target_count):
            north = neighbours[ROW, i, n]
            east = neighbours[COLUMN, i, n]
            square = north * north + east * east
            is_present = square + neighbours[COUNT, i, n] > 0
            weight = np.float32(is_present) / (np.float32(1) + square) ** 2
            sums[0, n] += weight
            sums[1, n] += weight * north
            sums[2, n] += weight * east
            sums[3, n] += weight * (square + neighbours[SPREAD, i, n])
            sums[4, n] += weight * neighbours[channel, i, n]
    sums[1:] /= sums[:1]
    sums[3] = np.sqrt(np.maximum(sums[3] - sums[1] ** 2 - sums[2] ** 2, 0))
    return sums[3:]
