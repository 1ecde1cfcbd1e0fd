"""Recognition of columns and of the units in their labels."""

import numpy as np
import pytest
from format_files import read_text_tracks, write_file

import oceangrid as og


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("lon,lat,Depth (km),FAA [m/s²]\n1,2,0.3048,2e-4\n", {}),
        ("lon,lat,depth_ft,gravity_gal\n1,2,1000,0.02\n", {}),
        ("lon,lat,depth,faa\ndeg,deg,feet,um/s2\n1,2,1000,200\n", {}),
        ("20 2 1 7 1000\n", {"columns": ["gravity", "lat", "lon", "", "depth"], "units": "ft"}),
        (
            "E,N,Tiefe,dg\n1,2,304.8,20\n",
            {"columns": {"lon": "e", "lat": 1, "depth": "Tiefe", "gravity": "dg"}},
        ),
    ],
)
def test_label_units_and_column_selection(tmp_path, text, options):
    tracks = og.read_tracks(write_file(tmp_path / "a.txt", text), **options)
    np.testing.assert_allclose(tracks[["lon", "lat", "elevation", "gravity"]], [[1, 2, -304.8, 20]])


@pytest.mark.parametrize(
    ("label", "metres"),
    [
        *((label, 0.3048) for label in ("Depth (ft MLLW)", "depth_ft_mllw", "DepthFeet")),
        *((label, 1200 / 3937) for label in ("depth [US survey feet]", "depth_US_survey_foot")),
        ("Depth (ft (US))", 1200 / 3937),
        *((label, 1.8288) for label in ("Depth (ftm)", "depth_fathoms", "Depth in fathoms")),
        *((label, 1) for label in ("Depth (MLLW)", "Depth (m below LAT)", "Bathy depth [m]")),
    ],
)
@pytest.mark.parametrize("separator", [",", " "])
def test_depth_label_gives_the_unit(tmp_path, label, metres, separator):
    text = f"lon,lat,{label}\n1,2,100\n".replace(",", separator)
    assert read_text_tracks(tmp_path, text).elevation[0] == pytest.approx(-100 * metres, rel=1e-9)


@pytest.mark.parametrize("header", ["lon,lat,depth (cubits)", "lon,lat,depth (m)\ndeg,deg,ft"])
def test_unknown_or_conflicting_unit_is_refused_unless_overridden(tmp_path, header):
    with pytest.raises(og.InputError, match=r"leg\.1\.txt has the unknown unit.*`units`"):
        read_text_tracks(tmp_path, f"{header}\n1,2,100\n")
    assert read_text_tracks(tmp_path, f"{header}\n1,2,100\n", units="cm").elevation[0] == -1


def test_unit_in_both_label_and_unit_row_counts_once(tmp_path):
    assert read_text_tracks(tmp_path, "lon,lat,depth (m)\n-,-,m\n1,2,100\n").elevation[0] == -100


@pytest.mark.parametrize("other", ["Height", "Elevation", "Height,Elevation"])
def test_depth_takes_precedence_over_height_and_elevation(tmp_path, other):
    heights = ",12.5" * len(other.split(","))
    tracks = read_text_tracks(
        tmp_path, f"lon,lat,Depth,{other}\n1,2,30{heights}\n1,3,40{heights}\n"
    )
    assert list(tracks.elevation) == [-30, -40]


def test_instrument_depth_beside_seafloor_elevation_is_refused(tmp_path):
    text = "lon,lat,Depth,Elevation\n1,2,5,-3000\n1,3,6,-3100\n"
    with pytest.raises(og.InputError, match=r"both Depth and a deeper Elevation.*`columns`"):
        read_text_tracks(tmp_path, text)
    tracks = read_text_tracks(tmp_path, text, columns={"elevation": "Elevation"})
    assert list(tracks.elevation) == [-3000, -3100]
