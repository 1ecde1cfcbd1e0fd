"""Cruises that occur twice."""

import pytest
from track_support import (
    evaluate_hills,
    get_flags_by_cruise,
    make_constant,
    make_line,
    make_raster,
    screen_tables,
)


@pytest.mark.parametrize("make_survey", [make_line, make_raster])
@pytest.mark.parametrize(("priority", "duplicate"), [(0, "second"), (1, "first")])
def test_copy_of_lower_priority_or_later_copy_is_flagged(make_survey, priority, duplicate):
    first = make_survey("first", evaluate_hills, noise=5)
    second = first.assign(cruise="second", priority=priority)
    expected = {"first": {""}, "second": {""}} | {duplicate: {"repeated cruise"}}
    assert get_flags_by_cruise(screen_tables([first, second])) == expected


@pytest.mark.parametrize("make_survey", [make_line, make_raster])
def test_independent_surveys_of_flat_seafloor_are_no_duplicates(make_survey):
    tables = [make_survey(name, make_constant(-30), noise=0.2) for name in ("first", "second")]
    assert set(screen_tables(tables).flag) == {""}
