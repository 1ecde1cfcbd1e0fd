"""The declared point schema."""

import pandas as pd

from oceangrid.schema import POINT_SCHEMA, QualityFlag, format_schema_table

FORMAT_1_FLAGS = {
    *("", "no reference", "impossible value", "excluded", "doubted navigation", "no position"),
    *("impossible speed", "on land", "repeated cruise", "spike", "wrong stretch", "held out"),
    *("fathoms for metres", "feet for metres", "doubled depth", "halved depth"),
    "wrapped travel time",
}


def test_stored_flag_values_are_unchanged():
    assert {flag.value for flag in QualityFlag} == FORMAT_1_FLAGS | {"contradicted"}


def test_stored_tracks_match_schema(published):
    version = published.output / "versions" / published.result.version
    stored = pd.read_parquet(version / "tracks.parquet")
    columns = {column.name: column for column in POINT_SCHEMA if column.is_stored}
    required = {name for name, column in columns.items() if not column.is_optional}
    assert required <= set(stored) <= set(columns)
    assert all(str(stored[name].dtype).startswith(columns[name].dtype) for name in stored)


def test_schema_table_has_one_row_per_column():
    rows = format_schema_table().splitlines()[2:]
    assert [row.split("`")[1] for row in rows] == [column.name for column in POINT_SCHEMA]
    assert {row.count("|") for row in rows} == {7}
