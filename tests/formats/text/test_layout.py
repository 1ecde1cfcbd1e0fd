"""Headers, comments and special rows of delimited text."""

import numpy as np
import pandas as pd
import pytest
from format_files import (
    read_text_tracks,
)

import oceangrid as og


def test_pangaea_table_with_long_comment_block_and_empty_cells(tmp_path):
    block = (
        "/* DATA DESCRIPTION:\n" + "Event:\tLATITUDE: -61.2 * LONGITUDE: -40.1\n" * 1500 + "*/\n"
    )
    rows = "2019-04-07T10:00\t-61\t-40\t\n" * 3 + "2019-04-07T10:01\t-61\t-40\t3384.2\n"
    tracks = read_text_tracks(
        tmp_path, f"{block}Date/Time\tLatitude\tLongitude\tBathy depth [m]\n{rows}"
    )
    np.testing.assert_array_equal(tracks.elevation, [np.nan] * 3 + [-3384.2])
    assert tracks.time[3] == pd.Timestamp("2019-04-07T10:01Z")


def test_geocsv_keywords_give_units_missing_value_and_cruise(tmp_path):
    text = (
        "#dataset: GeoCSV 2.0\n#field_unit: ISO_8601,degree_east,degree_north,foot\n"
        "#field_missing: 77\n#cruise_id: XX9901\niso_time,ship_longitude,ship_latitude,depth\n"
        "2019-04-07T10:00:00.00Z,-128.3,44.6,1000\n2019-04-07T10:01:00.00Z,-128.3,44.6,77\n"
    )
    tracks = read_text_tracks(tmp_path, text)
    first_row = [-128.3, 44.6, pd.Timestamp("2019-04-07T10:00Z"), "XX9901", -304.8]
    assert tracks.iloc[0, :5].tolist() == first_row
    assert tracks.elevation.count() == 1


@pytest.mark.parametrize(
    "text",
    [
        "# lon\td(km)\t    lat\td(km)\t    faa\n1\t2\t3\n",
        "lon,lat,faa,comment\n1,2,3\n",
        "# Columns: lat lon faa\n2 1 3\n",
    ],
)
def test_wider_header_is_used_if_its_surplus_labels_are_no_columns(tmp_path, text):
    tracks = read_text_tracks(tmp_path, text, None)
    np.testing.assert_array_equal(tracks[["lon", "lat", "gravity"]], [[1, 2, 3]])


@pytest.mark.parametrize(
    "header", ["id,lon,lat,depth", "lon,lat,speed,depth", "lon,lat,depth,faa", "lat,lon"]
)
def test_header_of_another_width_is_refused_unless_columns_are_indices(tmp_path, header):
    with pytest.raises(og.InputError, match=r"line 1: the header has \d names.*3 columns"):
        read_text_tracks(tmp_path, f"{header}\n1,2,3\n")
    tracks = read_text_tracks(tmp_path, f"{header}\n1,2,3\n", columns=["lon", "lat", "depth"])
    assert tracks.elevation[0] == -3


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["#12", "#12", "A", "#13"], ["#12", "#12", "A", "#13"]),
        (["#12", "#13"], ["#12", "#13"]),
        (["A", "#A", "# a note", "A"], ["A", "A"]),
        (["A", "B", "Total"], ["A", "B"]),
        (["A", "Mean", "Max"], ["A"]),
        (["Total", "Total", "B"], ["Total", "Total", "B"]),
        (['"Leg\n#1"', '"Leg\n\n2"', "B"], ["Leg\n#1", "Leg\n\n2", "B"]),
        (["1.10", "1.1", "007"], ["1.10", "1.1", "007"]),
    ],
)
def test_ids_are_told_from_comments_and_summary_rows(tmp_path, rows, expected):
    text = "cruise,lon,lat,depth\n" + "".join(f"{name},1,2,3\n" for name in rows)
    assert list(read_text_tracks(tmp_path, text).cruise) == expected


@pytest.mark.parametrize(
    "text", ["lon,lat,z\n1,2,-3\nTotal,2,-3\n", "lon,lat,z,cruise\n1,2,-3,A\n1,2,-3,Total\n"]
)
def test_summary_row_is_skipped_and_reported(tmp_path, caplog, text):
    assert len(read_text_tracks(tmp_path, text)) == 1
    assert "'Total' on line 3" in caplog.text


@pytest.mark.parametrize("row", ['1.5,2.5,"2,803.1"', "1,5;2,5;2.803,1", "1,5;2,5;2\u00a0803,1"])
def test_unambiguous_thousands_separators_are_removed(tmp_path, row):
    assert read_text_tracks(tmp_path, f"lon;lat;depth\n{row}\n").elevation[0] == -2803.1


def test_decimal_commas_between_spaces_are_no_separators(tmp_path):
    tracks = read_text_tracks(tmp_path, "1 2,5 -3,5\n2 2,75 -4,5\n")
    np.testing.assert_array_equal(tracks[["lat", "elevation"]], [[2.5, -3.5], [2.75, -4.5]])


def test_point_in_a_file_with_decimal_commas_is_refused(tmp_path):
    with pytest.raises(og.InputError, match=r"'3\.400', whose point may separate thousands"):
        read_text_tracks(tmp_path, "lon;lat;depth\n1,5;2,5;3.400\n")


@pytest.mark.parametrize(
    "cells", ["19820813,13:09", "13/08/82,13:09", "8/13/1982,1:09 PM", "1982/08/13,13:09:00"]
)
def test_date_and_time_columns_are_combined(tmp_path, cells):
    tracks = read_text_tracks(tmp_path, f"date,time,lon,lat,z\n{cells},1,2,-3\n")
    assert tracks.time[0] == pd.Timestamp("1982-08-13T13:09Z")
