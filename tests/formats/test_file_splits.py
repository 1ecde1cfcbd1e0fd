"""Reading a file in splits and batches."""

import numpy as np
import pandas as pd
import pytest
from format_files import (
    write_file,
)

import oceangrid as og
from oceangrid.formats.file_splits import find_file_splits
from oceangrid.formats.text import lines
from oceangrid.formats.tracks.reader import TrackFile, read_track_file
from oceangrid.storage.path import StoragePath

TEXTS = {
    "segments": (
        "".join(f"> {name}\n" + "1 2 -3\n" * 9 for name in ("XX01", '-L"XX 02" -Z3', "Segment 3")),
        ["XX01", "XX 02", "a"],
    ),
    "quoted line breaks": (
        "lon,lat,z,cruise\n" + "".join(f'1,2,-3,"Leg\n{n}"\n' * 9 for n in range(3)),
        ["Leg\n0", "Leg\n1", "Leg\n2"],
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_cruises_do_not_depend_on_splits_or_batches(tmp_path, monkeypatch, name):
    text, cruises = TEXTS[name]
    path = StoragePath.from_path(write_file(tmp_path / "a.txt", text))
    expected = list(np.repeat(cruises, 9))
    assert list(og.read_tracks(path, "elevation").cruise) == expected
    files = [TrackFile(path, cruise="a", split=split) for split in find_file_splits(path, 40)]
    assert len(files) > 3
    assert list(pd.concat(read_track_file(file, "elevation") for file in files).cruise) == expected
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", 40)
    assert list(og.read_tracks(path, "elevation").cruise) == expected
