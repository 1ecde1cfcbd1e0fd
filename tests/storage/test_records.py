"""Stored records."""

import json
import tarfile
from pathlib import Path

import pytest

import oceangrid as og
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import (
    DamagedRecordError,
    LatestPointer,
    Manifest,
    Metrics,
    PartitionIndex,
    TileIndex,
)

ARCHIVE = Path(__file__).parent.parent / "data/format1/hybrid-gravity.tar.xz"


@pytest.mark.parametrize(
    ("record_type", "name"),
    [
        (Manifest, "manifest.json"),
        (Metrics, "metrics.json"),
        (TileIndex, "tiles.json"),
        (PartitionIndex, "_parts.json"),
    ],
)
def test_format_1_record_keeps_its_keys_and_values(record_type, name):
    with tarfile.open(ARCHIVE) as archive:
        member = next(member for member in archive if member.name.endswith(name))
        data = archive.extractfile(member).read()
    record = record_type.decode(data, StoragePath(name))
    assert {"format": 1} | record.to_dict() == json.loads(data)


@pytest.mark.parametrize("data", [b"", b'{"format": 2, "vers', b'{"format": 2}', b"[]", b"\xff"])
def test_invalid_record_is_damaged(tmp_path, data):
    (file := StoragePath.from_path(tmp_path / "latest.json")).write_bytes(data)
    assert LatestPointer.read_if_valid(file) is None
    with pytest.raises(DamagedRecordError, match=r"latest\.json is damaged"):
        LatestPointer.read(file)


def test_later_format_is_refused(tmp_path):
    (file := StoragePath.from_path(tmp_path / "latest.json")).write_json({"format": 4})
    with pytest.raises(og.OutputError, match=r"has format 4.*Upgrade"):
        LatestPointer.read_if_valid(file)
