"""The ledger of scores that new cruises had on arrival."""

import pandas as pd
import pytest

import oceangrid as og
from oceangrid.report.text import describe_info


def read_flags(project, cruise):
    tracks = pd.read_parquet(project.get_version_directory() / "tracks.parquet")
    return set(tracks.flag[tracks.cruise == cruise])


def test_new_cruises_are_scored_once_against_the_earlier_grid(project):
    project.add_cruise("sound")
    project.run()
    (project.cruises / "sound.xyz").unlink()
    project.run()
    project.add_cruise("deep", offset=-480.0)
    project.run()
    (project.cruises / "cruise00.xyz").unlink()
    assert "new model" in project.run(model={"method": "kriging"}).changes
    info = og.info(project.output)
    rows = {row["cruise"]: row for row in info["ledger"]}
    assert len(info["ledger"]) == len(rows) == 2
    assert rows["deep"]["bias"] - rows["sound"]["bias"] == pytest.approx(480, abs=1)
    assert "withdrawn: cruise00" in describe_info(info)
    assert "" not in read_flags(project, "deep")
    project.run(tracks={"paths": "cruises/*.xyz", "force": "deep"})
    assert read_flags(project, "deep") == {""}
