"""MGD77, MGD77T and MGD77+."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from format_files import (
    MGD77_HEADER,
    MGD77T_GMT_HEADER,
    MGD77T_NAMES,
    build_mgd77_row,
    build_mgd77t_row,
    read_text_tracks,
    run_gmt,
    write_file,
)

import oceangrid as og


@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_mgd77_reads_both_revisions_with_any_line_ending(tmp_path, end):
    rows = [
        build_mgd77_row(),
        build_mgd77_row("3TEST0001+05009912312130500", "009999", "+9999"),
        build_mgd77_row("3TEST0001+00050112312130500", "999999", "+0999"),
        build_mgd77_row("5TEST0001+99198512312130500", quality="6"),
    ]
    tracks = og.read_tracks(
        write_file(tmp_path / "a.dat", (MGD77_HEADER + "".join(rows)).replace("\n", end))
    )
    times = ["1986-01-01 02", "2000-01-01 02", "2002-01-01 02", "1985-12-31 21"]
    assert list(tracks.time) == [pd.Timestamp(f"{time}:30:30Z") for time in times]
    expected = [[-2987.6, -12.3], [-999.9, np.nan], [np.nan, 99.9], [-2987.6, -12.3]]
    assert list(tracks.doubted) == [False, False, False, True]
    np.testing.assert_array_equal(tracks[["elevation", "gravity"]], expected)
    assert tracks.loc[0, ["lon", "lat", "cruise"]].tolist() == [-90.12345, 25.12345, "TEST0001"]


@pytest.mark.parametrize(
    "header", ["", MGD77T_NAMES, MGD77T_GMT_HEADER, f"Leg 1\n\n{MGD77T_NAMES.lower()}"]
)
def test_mgd77t_keeps_ids_and_times_and_honours_codes(tmp_path, header):
    rows = [
        build_mgd77t_row(),
        build_mgd77t_row("5.5", "", "0"),
        build_mgd77t_row("", codes=("1", "4", "3")),
        build_mgd77t_row(codes=("", "", "6"), gravity="1e1", name="B"),
        build_mgd77t_row(codes=("4", "", ""), gravity=""),
    ]
    tracks = og.read_tracks(write_file(tmp_path / "a.txt", header + "".join(rows)))
    assert list(tracks.cruise) == ["0042", "0042", "0042", "B", "0042"]
    assert list(tracks.time[:2]) == [
        pd.Timestamp(t) for t in ("1986-01-01T05:00:15Z", "1985-12-31T05:35:30Z")
    ]
    assert tracks.time.isna()[2]
    np.testing.assert_array_equal(tracks.elevation, [-2987.6, np.nan, np.nan, -2987.6, np.nan])
    np.testing.assert_array_equal(tracks.gravity, [-12.3, 0, -12.3, np.nan, np.nan])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (MGD77T_NAMES + build_mgd77t_row() + build_mgd77t_row(depth="12x"), "line 3: '12x'"),
        (MGD77T_NAMES + build_mgd77t_row() + build_mgd77t_row()[:22], "line 3.*cut off"),
        (MGD77T_GMT_HEADER, "header"),
        (MGD77_HEADER + build_mgd77_row() + build_mgd77_row()[:60], "line 26.*cut off"),
        (MGD77_HEADER + build_mgd77_row(depth="02x876"), "line 25: '02x876'"),
        (gzip.compress(b"1 2 3\n" * 1000)[:-20], "cut off"),
        ("lon,lat,depth (mGal)\n1,2,3\n", "is in mGal"),
    ],
)
def test_malformed_row_error_names_file_and_line(tmp_path, content, cause):
    with pytest.raises(og.InputError, match=rf"bad.*{cause}"):
        og.read_tracks(write_file(tmp_path / "bad", content), "elevation")


@pytest.mark.parametrize("name", ["hawaii/01010221.mgd77", "formats/rc2107.m77t"])
def test_real_tracks_agree_with_gmt(data, gmt, tmp_path, name):
    copy = shutil.copy(data / name, tmp_path)
    if name.endswith("m77t"):  # GMT wants the header in the same file
        rows = (data / name).read_text().partition("\n")[2]
        write_file(tmp_path / "rc2107.m77t", (data / name).with_suffix(".h77t").read_text() + rows)
    expected = run_gmt(f"gmt mgd77list {copy} -Flon,lat,atime,depth,faa -bo", tmp_path)
    expected, tracks = expected.reshape(-1, 5), og.read_tracks(copy)
    seconds = (tracks.time - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    table = np.c_[tracks.lon % 360, tracks.lat, seconds, -tracks.elevation, tracks.gravity]
    expected = np.c_[expected[:, 0] % 360, expected[:, 1:]]
    # GMT reads an empty MGD77T field as 0.
    np.testing.assert_allclose(np.nan_to_num(table), np.nan_to_num(expected), rtol=0, atol=1e-3)


@pytest.mark.parametrize("fixed_width", [False, True])
def test_uncorrected_and_interpolated_depths_get_an_uncertainty(tmp_path, caplog, fixed_width):
    rows = [
        build_mgd77t_row(depth="2000", travel_time="4", depth_codes=("63", "1")),
        build_mgd77t_row(depth="", travel_time="4"),
        build_mgd77t_row(depth="2000", depth_codes=("97", "1")),
        build_mgd77t_row(depth="2000", depth_codes=("63", "3")),
    ]
    if fixed_width:
        rows = [
            build_mgd77_row(depth="020000", travel_time="040000", depth_codes="631"),
            build_mgd77_row(depth="999999", travel_time="040000"),
            build_mgd77_row(depth="020000", depth_codes="971"),
            build_mgd77_row(depth="020000", depth_codes="633"),
        ]
    path = write_file(tmp_path / "a.dat", "".join(rows))
    tracks = og.read_tracks(path, "elevation")
    np.testing.assert_array_equal(tracks.elevation, [-2000, -3000, -2000, -2000])
    np.testing.assert_allclose(tracks.uncertainty, [np.nan, 45, 30, 40])
    for cause in ("travel time", "BAT_CPCO 97", "BAT_TYPCO 3"):
        assert cause in caplog.text
    unspecified = og.read_tracks(path)
    pd.testing.assert_frame_equal(og.read_tracks(unspecified, "elevation"), tracks)
    assert "uncertainty" not in og.read_tracks(unspecified, "gravity")


@pytest.mark.parametrize(
    "text",
    [
        "SURVEY_ID,TIMEZONE,LAT,LON,CORR_DEPTH,BAT_QUALCO\nA,0,2,1,30,1\nA,0,2,1,40,4\nTotal,0,4,2,70\n",
        "Bat Qualco;Corr Depth;Lon;Lat;Survey Id\r\n1;30,0;1;2;A\r\n4;40;1;2;A\r\n",
    ],
)
def test_mgd77t_with_deleted_or_moved_columns_is_read_by_label(tmp_path, text):
    tracks = read_text_tracks(tmp_path, text)
    assert list(tracks.cruise) == ["A", "A"]
    expected = [[1, 2, -30], [1, 2, np.nan]]
    np.testing.assert_array_equal(tracks[["lon", "lat", "elevation"]], expected)


def test_mgd77_plus_applies_errata_flags_and_corrections(tmp_path):
    variables = {
        "lon": ("time", [1.0, 2, 3]),
        "lat": 20.0,
        "depth": ("time", [100.0, 200, 300]),
        "twt": ("time", [0.1, 0.2, 0.4]),
        "faa": ("time", [10.0, np.nan, 30], {"corr_factor": 0.1}),
        "MGD77_flags": ("time", np.array([0, 1 << 7, 1 << 18], "i4")),
    }
    dataset = xr.Dataset(variables, {"time": [0.0, 60, 120]}, {"Survey_Identifier": "XX01"})
    dataset.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    tracks = og.read_tracks(tmp_path / "a.nc")
    expected = [[1, 20, -100, 1], [2, 20, np.nan, np.nan], [3, 20, -300, np.nan]]
    np.testing.assert_array_equal(tracks[["lon", "lat", "elevation", "gravity"]], expected)
    assert tracks.loc[1, ["time", "cruise"]].tolist() == [pd.Timestamp("1970-01-01T00:01Z"), "XX01"]


def test_mgd77_plus_written_by_gmt_equals_its_source(data, gmt, tmp_path):
    source = shutil.copy(data / "hawaii/01010221.mgd77", tmp_path)
    run_gmt("gmt mgd77convert 01010221 -Fa -Tc", tmp_path)
    pd.testing.assert_frame_equal(og.read_tracks(tmp_path / "01010221.nc"), og.read_tracks(source))
