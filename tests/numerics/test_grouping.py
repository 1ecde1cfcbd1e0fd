"""Grouping and labelling, against pandas and explicit enumeration."""

import numpy as np
import pandas as pd
import pytest

from oceangrid.numerics.grouping import (
    expand_ranges,
    group_by_block,
    group_by_key,
    label_components,
    sort_points_by_block,
)


def get_pandas_groups(**keys):
    indices = pd.DataFrame(keys).groupby(list(keys)).indices
    return [indices[key].tolist() for key in sorted(indices)]


@pytest.mark.parametrize("multiplier", [1, 1000, 10**12])
def test_group_by_key_matches_pandas(multiplier):
    keys = np.random.default_rng(0).integers(-20, 20, 300) * multiplier
    assert [group.tolist() for group in group_by_key(keys)] == get_pandas_groups(key=keys)


def test_group_by_block_matches_pandas_for_negative_indices():
    rows, columns = np.random.default_rng(0).integers(-50, 50, (2, 500))
    actual = [group.tolist() for group in group_by_block(rows, columns, 16)]
    assert actual == get_pandas_groups(row=rows // 16, column=columns // 16)


def test_empty_input_has_no_groups():
    empty = np.empty(0, int)
    assert group_by_key(empty) == []
    assert group_by_block(empty, empty, 4) == []


def test_sort_points_by_block_partitions_selected_points_with_tight_bounds():
    rng = np.random.default_rng(0)
    rows, columns = rng.uniform(-0.5, 70, (2, 500))
    is_selected = rng.random(500) < 0.7
    nodes = np.rint([rows, columns]).astype(int)
    blocks = sort_points_by_block(rows, columns, is_selected, 16)
    expected = get_pandas_groups(row=nodes[0, is_selected] // 16, col=nodes[1, is_selected] // 16)
    selected = np.flatnonzero(is_selected)
    assert [sorted(group) for group, _ in blocks] == [selected[g].tolist() for g in expected]
    for group, bounds in blocks:
        row, column = nodes[:, group]
        assert bounds == [row.min(), row.max() + 1, column.min(), column.max() + 1]
        assert (np.diff(row) >= 0).all()


@pytest.mark.parametrize(("is_periodic", "expected_count"), [(False, 3), (True, 2)])
def test_label_components_joins_diagonals_and_periodic_edges(is_periodic, expected_count):
    mask = np.array([[1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 1, 0], [0, 1, 0, 0, 0]], bool)
    labels = label_components(mask, is_periodic)
    np.testing.assert_array_equal(labels > 0, mask)
    assert labels.max() == expected_count
    assert labels[1, 4] == labels[2, 3]
    assert (labels[0, 0] == labels[1, 4]) == is_periodic


def test_expand_ranges_skips_empty_and_reversed_ranges():
    range_indices, values = expand_ranges(np.array([3, 5, 9, -2]), np.array([6, 5, 7, 0]))
    assert range_indices.tolist() == [0, 0, 0, 3, 3]
    assert values.tolist() == [3, 4, 5, -2, -1]
