"""Projected and sexagesimal positions."""

import numpy as np
import pyproj
import pytest
from format_files import (
    UTM_19N,
    read_text_tracks,
)

import oceangrid as og

X, Y = pyproj.Proj(UTM_19N)(-70.25, 41.5)


@pytest.mark.parametrize(
    "text",
    [
        f"{X} {Y} -30\n",
        f"x,y,z\n{X},{Y},-30\n",
        f"Northing (m),Easting (m),Depth\n{Y},{X},30\n",
        f"x (km),y (km),depth\n{X / 1000},{Y / 1000},30\n",
    ],
)
def test_projected_positions_require_crs(tmp_path, text):
    with pytest.raises(og.InputError, match=r"leg\.1\.txt.*`crs`"):
        read_text_tracks(tmp_path, text)
    tracks = read_text_tracks(tmp_path, text, crs=UTM_19N)
    np.testing.assert_allclose(tracks[["lon", "lat", "elevation"]], [[-70.25, 41.5, -30]], 1e-10)


def test_crs_leaves_columns_labelled_as_degrees(tmp_path):
    assert read_text_tracks(tmp_path, "lon,lat,z\n-70.25,41.5,-30\n", crs=UTM_19N).lon[0] == -70.25


def test_vertical_crs_gives_unit_and_sign(tmp_path):
    tracks = read_text_tracks(tmp_path, f"{X} {Y} 3937\n", crs=f"{UTM_19N}+6358")
    assert tracks.elevation[0] == pytest.approx(-1200)


def test_position_outside_the_crs_domain_is_refused(tmp_path):
    with pytest.raises(og.InputError, match=r"line 2.*outside the domain"):
        read_text_tracks(tmp_path, f"{X} {Y} -30\n1e12 1e12 -30\n", crs=UTM_19N)


@pytest.mark.parametrize(
    "text",
    [
        "Lat (DMS)\tLong (DMS)\tDepth\n48-21-07.2N\t000-52-15.6W\t5\n",
        "48-21-07.2N 000-52-15.6W -5\n",
        "lat,lon,depth\n48°21'07.2\"N,0°52'15.6\"W,5\n",
        "lat (d m s),lon (d m s),depth\n48 21 07.2,-0 52 15.6,5\n",
        "lat;lon;depth\nN 48° 21,12';W 0° 52,26';5\n",
        "lat lon depth\n48:21:07.2 -00:52:15.6 5\n",
        "lat,lon,depth\n48d21m07.2s,0d52m15.6sW,5\n",
        "lat,lon,depth\n48.352N,0.871W,5\n",
        "lat,NS,lon,EW,depth\n48.352,N,0.871,W,5\n",
        "lat_deg,lat_min,lon_deg,lon_min,hemisphere,depth\n48,21.12,0,52.26,W,5\n",
        "Latitude (°N),Longitude (°W),depth\n48.352,0.871,5\n",
    ],
)
def test_angles_in_any_notation_give_the_same_position(tmp_path, text):
    tracks = read_text_tracks(tmp_path, text)
    np.testing.assert_allclose(tracks[["lon", "lat", "elevation"]], [[-0.871, 48.352, -5]])


@pytest.mark.parametrize("angle", ["48-61-00N", "48-21-07E", "-48.5N", "48.5-", "#VALUE!"])
def test_invalid_angle_is_refused(tmp_path, angle):
    with pytest.raises(og.InputError, match=f"line 3: '{angle}' is not a number"):
        read_text_tracks(tmp_path, f"lat,lon,depth\n1,2,3\n{angle},2,3\n")
