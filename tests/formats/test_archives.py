"""Compressed files and archives."""

import bz2
import gzip
import lzma
import zipfile

import pandas as pd
import pytest
from format_files import (
    MGD77T_GMT_HEADER,
    MGD77T_NAMES,
    build_mgd77t_row,
    build_tar,
    write_file,
)

import oceangrid as og
from oceangrid.formats import archives


def test_archives_parquet_and_frames_give_the_same_table(tmp_path):
    text = MGD77T_NAMES + build_mgd77t_row() + build_mgd77t_row(depth="10")
    plain = og.read_tracks(write_file(tmp_path / "a.m77t", text))
    order = {
        "../../x/a.m77t": text,
        "x/a.h77t": MGD77T_GMT_HEADER,
        "readme.txt": "Hello",
        "m.pdf": "%",
    }
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.m77t.gz", gzip.compress(text.encode()))
    plain.to_parquet(tmp_path / "a.parquet")
    sources = [write_file(tmp_path / "a.gz", gzip.compress(text.encode())), tmp_path / "a.zip"]
    sources += [write_file(tmp_path / "a.tar.gz", build_tar(order)), tmp_path / "a.parquet", plain]
    before = set(tmp_path.parent.parent.glob("*"))
    for source in sources:
        pd.testing.assert_frame_equal(og.read_tracks(source), plain)
    assert set(tmp_path.parent.parent.glob("*")) == before


@pytest.mark.parametrize(
    "pack", [lambda t: gzip.compress(t.encode()), lambda t: build_tar({"a": t})]
)
def test_archive_beyond_expansion_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(archives, "MIN_EXPANSION_LIMIT_BYTES", 1000)
    with pytest.raises(og.InputError, match="expands too far"):
        og.read_tracks(write_file(tmp_path / "a.gz", pack("0" * 5_000_000)))


@pytest.mark.parametrize(("module", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
def test_every_compression_gives_the_file_or_its_tar_members(tmp_path, module, suffix):
    path = write_file(tmp_path / f"leg.xyz.{suffix}", module.compress(b"1 2 -3\n"))
    assert og.read_tracks(path, "elevation").loc[0, ["cruise", "elevation"]].tolist() == ["leg", -3]
    names = ["order/2019/depth.xyz", "order/2021/depth.xyz", "order/other.xyz"]
    path = write_file(
        tmp_path / "a.tar", build_tar(dict.fromkeys(names, "1 2 -3\n"), f"w:{suffix}")
    )
    cruises = ["a/2019/depth.xyz", "a/2021/depth.xyz", "a/other"]
    assert list(og.read_tracks(path, "elevation").cruise) == cruises
