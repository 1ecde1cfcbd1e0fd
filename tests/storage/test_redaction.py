"""Secrets in URLs and messages."""

import pytest

import oceangrid as og
from oceangrid.storage.path import StoragePath
from oceangrid.storage.redaction import redact_secrets


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:hunter2@127.0.0.1/grid.nc?token=hunter2", "https://127.0.0.1/grid.nc"),
        ("https://127.0.0.1/grid.nc?hunter2", "https://127.0.0.1/grid.nc"),
        ("https://127.0.0.1/grid.nc?hunter2.x/y", "https://127.0.0.1/grid.nc"),
        ("https://127.0.0.1/grid.nc?q=a b&token=hunter2", "https://127.0.0.1/grid.nc"),
        ("https://127.0.0.1/my grid.nc?hunter2.x", "https://127.0.0.1/my grid.nc"),
        ("https://127.0.0.1/grid.nc?q=it's&token=hunter2", "https://127.0.0.1/grid.nc"),
        ("https://127.0.0.1:80/grid.nc?user=me@hunter2", "https://127.0.0.1:80/grid.nc"),
        ("zip://a.nc::https://127.0.0.1/a.zip?hunter2", "zip://a.nc::https://127.0.0.1/a.zip"),
        ("s3://me:hunter2/hunter2@bucket/grid.nc", "s3://bucket/grid.nc"),
        ("s3://bucket/grid.nc?token=hunter2.x", "s3://bucket/grid.nc"),
        ("s3://bucket/grid.nc?hunter2", "s3://bucket/grid.nc"),
    ],
)
def test_url_secrets_reach_no_text(url, expected):
    path = StoragePath.from_path(url)
    assert str(path) == expected
    with pytest.raises(og.InputError) as caught, path.translate_read_errors():
        raise OSError(f"403 for url='{url}'")
    assert "hunter2" not in f"{caught.value} {path!r} {path.name} {path / 'a'} {path.parent}"


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/cruise0?.xyz",
        "s3://bucket/cruise??/*.xyz",
        "https://127.0.0.1:80/@team/grid.nc",
        "/data/what?.nc",
        "There is no version at https://127.0.0.1/out. Did you mean 'a'? Choose one.",
    ],
)
def test_text_without_secrets_is_unchanged(text):
    assert redact_secrets(text) == text


def test_query_tag_identifies_parameters_but_not_credentials():
    def get_tag(query):
        return StoragePath(f"https://127.0.0.1/ship.xyz{query}").query_tag

    assert get_tag("") == get_tag("?token=a") == get_tag("?hunter2") == ""
    assert get_tag("?id=1&X-Amz-Signature=a") == get_tag("?id=1&X-Amz-Signature=b") != ""
    assert get_tag("?id=1") != get_tag("?id=2")
    assert get_tag("?survey_key=1") != get_tag("?survey_key=2")
