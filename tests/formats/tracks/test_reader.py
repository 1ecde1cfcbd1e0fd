"""Finding and combining track files."""

import gzip

import pytest
from format_files import (
    MGD77T_GMT_HEADER,
    build_mgd77t_row,
    write_file,
)

import oceangrid as og
from oceangrid.formats.tracks.reader import TrackFile, assign_cruise_names
from oceangrid.storage.path import StoragePath


def test_read_tracks_skips_sidecar_files(tmp_path):
    (tmp_path / "order").mkdir()
    write_file(tmp_path / "order/a.m77t", build_mgd77t_row())
    write_file(tmp_path / "order/a.h77t", MGD77T_GMT_HEADER)
    write_file(tmp_path / "README.txt", "Hello")
    write_file(tmp_path / "b.xyz.gz", gzip.compress(b"1 2 -3\n"))
    assert list(og.read_tracks(tmp_path, "elevation").cruise) == ["b", "0042"]


def test_globs_and_directories_list_each_file_once_with_distinct_cruises(tmp_path):
    for directory in ("a", "b [old]"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "leg.xyz").write_text("1 2 -3\n")
    tracks = og.read_tracks([tmp_path / "*/*.xyz", tmp_path / "b [old]"], "elevation")
    assert list(tracks.cruise) == ["a/leg.xyz", "b [old]/leg.xyz"]
    with pytest.raises(og.InputError, match="No track file matches"):
        og.read_tracks(tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("formats/dme28.m77t", {}, (3945, 3885, 3943)),
        ("formats/dme28.xyz", {"quantity": "gravity"}, (None, 0, 3943)),
        ("formats/ew0112.m77t", {}, (23838, 23710, 23719)),
        ("formats/rc2107.*", {}, (9421, 6848, 3258)),
        ("formats/elt03.m77t", {}, (1599, 440, 0)),
        ("formats/ncei_order.tar.gz", {}, (1599, 440, 0)),
        ("flemish_cap/ew0007.m77t", {}, (49006, 43646, 48986)),
        ("hawaii/01010221.mgd77", {}, (10178, 4407, 709)),
        ("hawaii/c2308.txt", {"quantity": "gravity"}, (10178, 0, 709)),
        ("guinea/guinea.txt", {"quantity": "elevation"}, (118280, 118280, 0)),
        (
            "guinea/points_13col.csv",
            {"columns": {"lon": 0, "lat": 1, "elevation": 12}},
            (13450, 13450, 0),
        ),
        ("izu_bonin/c*.txt", {"quantity": "elevation"}, (8419, 8419, 0)),
        ("izu_bonin/mb1.csv", {"quantity": "elevation"}, (5000, 5000, 0)),
        ("indian_ocean/tracks", {"quantity": "gravity"}, (403623, 0, 403623)),
    ],
)
def test_real_tracks_have_their_stated_counts(data, name, options, counts):
    tracks = og.read_tracks(data / name, **options)
    assert (counts[0] and len(tracks), tracks.elevation.count(), tracks.gravity.count()) == counts


def test_urls_that_differ_in_their_query_are_distinct_cruises():
    files = [TrackFile(StoragePath(f"memory://ship.xyz?id={number}")) for number in (1, 2)]
    names = [file.cruise for file in assign_cruise_names(files)]
    assert len(set(names)) == 2
    assert all(name.startswith("ship-") for name in names)
