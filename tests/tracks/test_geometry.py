"""Track order, swath detection and track names."""

import numpy as np
import pandas as pd
import pytest
from track_support import evaluate_hills, make_line, make_raster, make_table

import oceangrid as og
from oceangrid.tracks.geometry import list_track_geometries, split_into_tracks


def get_geometry(table):
    return list_track_geometries(table, "cruise")[0]


def test_split_into_tracks_splits_only_ordered_tracks_at_jumps():
    legs = pd.concat([make_line("all", evaluate_hills).assign(lon=lon) for lon in range(3)])
    assert [len(track.rows) for track in split_into_tracks(get_geometry(legs))] == [201] * 3
    assert len(split_into_tracks(get_geometry(legs.sample(frac=1, random_state=0)))) == 1
    assert len(split_into_tracks(get_geometry(legs.iloc[::20]))) == 1


def test_split_into_tracks_keeps_decimated_soundings_in_few_tracks(data):
    points = og.qc(data / "izu_bonin" / "c*.txt", quantity="elevation").tables["points"]
    assert points.track.nunique() < 25


SWATHS = {
    "raster": lambda: make_raster("a", evaluate_hills),
    "shuffled": lambda: make_raster("a", evaluate_hills).sample(frac=1, random_state=0),
    "three beams": lambda: make_table("a", [0, 0.4, 0.8], 0.4 * np.c_[:200], evaluate_hills),
    "sparse pings": lambda: make_table("a", 0.01 * np.r_[:200], 0.2 * np.c_[:50], evaluate_hills),
    "wide raster": lambda: make_table("a", 0.5 * np.r_[:400], 0.5 * np.c_[:20], evaluate_hills),
}


@pytest.mark.parametrize("layout", SWATHS)
def test_swath_is_one_unordered_track(layout):
    table = SWATHS[layout]()
    assert get_geometry(table).is_swath
    assert not get_geometry(table).is_ordered
    assert len(split_into_tracks(get_geometry(table))) == 1


def test_retraced_lines_and_survey_lines_are_ordered():
    line = make_line("a", evaluate_hills)
    retraced = pd.concat([line, line[::-1], line])
    legs = [make_line("a", evaluate_hills, east_km=5 * index) for index in range(6)]
    survey = pd.concat([leg[:: (-1) ** index] for index, leg in enumerate(legs)])
    assert get_geometry(retraced).is_ordered
    assert get_geometry(survey).is_ordered
