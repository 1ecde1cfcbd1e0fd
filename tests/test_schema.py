"""The documented point schema."""

import re
from pathlib import Path

import pandas as pd

from oceangrid.schema import QualityFlag

FORMAT_1_FLAGS = {
    *("", "no reference", "impossible value", "excluded", "doubted navigation", "no position"),
    *("impossible speed", "on land", "repeated cruise", "spike", "wrong stretch", "held out"),
    *("fathoms for metres", "feet for metres", "doubled depth", "halved depth"),
    "wrapped travel time",
}


def test_stored_flag_values_are_unchanged():
    assert {flag.value for flag in QualityFlag} == FORMAT_1_FLAGS | {"contradicted"}


def test_stored_tracks_match_documented_columns(published):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    rows = re.findall(r"(?m)^\| `(\w+)` \| (\w+) \|.*\| (yes|if present) \|", page)
    dtypes = {name: dtype for name, dtype, _ in rows}
    required = {name for name, _, storage in rows if storage == "yes"}
    version = published.output / "versions" / published.result.version
    stored = pd.read_parquet(version / "tracks.parquet")
    assert required <= set(stored) <= set(dtypes)
    assert all(str(stored[name].dtype).startswith(dtypes[name]) for name in stored)
