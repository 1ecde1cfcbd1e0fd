"""Text in other encodings than UTF-8."""

import numpy as np
import pytest
from format_files import (
    MGD77_HEADER,
    MGD77T_NAMES,
    build_mgd77_row,
    build_mgd77t_row,
    read_text_tracks,
    write_file,
)

import oceangrid as og


@pytest.mark.parametrize(
    "text",
    [
        "# Bjørn's cruise\nlon,lat,faa\n1.5,2.5,3\n",
        "Lon (°E),Lat (°N),faa (mGal),observer\n1.5,2.5,3,Bjørn\n",
        "lon;lat;faa\n1°30'E;2°30'N;3\n",
    ],
)
def test_windows_bytes_outside_units_and_ids_are_harmless(tmp_path, text):
    tracks = read_text_tracks(tmp_path, text.encode("cp1252"), None)
    np.testing.assert_array_equal(tracks[["lon", "lat", "gravity"]], [[1.5, 2.5, 3]])


@pytest.mark.parametrize(
    ("text", "line_number", "column", "expected"),
    [
        ("Title\nlon,lat,faa (µGal)\n1,2,3000\n", 2, "gravity", [3]),
        ("lon,lat,faa_µGal\n1,2,3000\n", 1, "gravity", [3]),
        ("lon,lat,faa\n°,°,µGal\n1,2,3000\n", 2, "gravity", [3]),
        ("cruise,lon,lat,faa\nBjørn,1,2,3\nBjörn,1,2,3\n", 2, "cruise", ["Bjørn", "Björn"]),
        ("> Bjørn\n1 2 3\n> Björn\n1 2 3\n", 1, "cruise", ["Bjørn", "Björn"]),
        (MGD77T_NAMES + build_mgd77t_row(name="Bjørn"), 2, "cruise", ["Bjørn"]),
        (MGD77_HEADER + build_mgd77_row().replace("TEST0", "Bjørn"), 25, "cruise", ["Bjørn001"]),
    ],
)
def test_windows_bytes_in_units_and_ids_require_encoding(
    tmp_path, text, line_number, column, expected
):
    content = text.encode("cp1252")
    with pytest.raises(og.InputError, match=rf"leg\.1\.txt, line {line_number}:.*`encoding`"):
        read_text_tracks(tmp_path, content, "gravity")
    tracks = read_text_tracks(tmp_path, content, "gravity", encoding="cp1252")
    assert list(tracks[column]) == expected


def test_text_grid_unit_requires_encoding(tmp_path):
    text = "lon,lat,faa (µGal)\n1,1,1000\n2,1,1000\n1,2,1000\n2,2,1000\n"
    path = write_file(tmp_path / "a.csv", text.encode("cp1252"))
    with pytest.raises(og.InputError, match=r"a\.csv, line 1:.*`encoding`"):
        og.read_grid(path)
    np.testing.assert_allclose(og.read_grid(path, encoding="cp1252"), 1)


@pytest.mark.parametrize(
    "text", ["lon\tlat\tfaa\n1\t2\t-12.3\n", MGD77T_NAMES + build_mgd77t_row()]
)
def test_utf16_is_read_with_its_encoding(tmp_path, text):
    content = text.encode("utf-16")
    with pytest.raises(og.InputError, match='encoding = "utf-16"'):
        read_text_tracks(tmp_path, content)
    assert read_text_tracks(tmp_path, content, encoding="UTF16").gravity[0] == -12.3


@pytest.mark.parametrize("encoding", ["klingon", "base64", 8])
def test_invalid_encoding_is_a_parameter_error(tmp_path, encoding):
    with pytest.raises(og.ParameterError, match=f"encoding={encoding!r}"):
        read_text_tracks(tmp_path, "1 2 3\n", encoding=encoding)
