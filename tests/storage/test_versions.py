"""Publication of versions."""

import pytest
from servers import BUCKET

import oceangrid as og
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import Manifest
from oceangrid.storage.versions import OutputStore


@pytest.fixture(params=["local", "s3"])
def output(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
    root = tmp_path if request.param == "local" else f"{BUCKET}/{tmp_path.name}"
    return OutputStore(StoragePath.from_path(root))


def write_version(output, second, fingerprint, task="bathymetry"):
    version = output.get_version(f"20300101T0000{second:02}.000Z-abcdef")
    strings = ["created", "oceangrid", "method", "model", "trained_at", "training"]
    values = dict.fromkeys(strings, "") | dict.fromkeys(["follows", "model_from", "held_back"])
    values |= {key: {} for key in ("grids", "cruises", "plan", "cells", "tiles")}
    values |= {"version": version.id, "fingerprint": fingerprint}
    values["recipe"] = {"task": task, "region": [0, 1, 0, 1]}
    Manifest.model_validate(values).write(version.manifest)
    return version


def test_older_run_of_another_job_is_refused(output):
    older = write_version(output, 1, "first job")
    newer = write_version(output, 2, "second job")
    assert output.publish(newer) == newer
    with pytest.raises(og.OutputError, match="Another run"):
        output.publish(older)
    assert output.find_latest() == newer


def test_older_run_of_same_job_yields_to_newer(output):
    older = write_version(output, 1, "job")
    newer = write_version(output, 2, "job")
    output.publish(newer)
    assert output.publish(older) == output.find_latest() == newer


def test_concurrent_first_run_of_another_task_is_refused(output):
    output.publish(first := write_version(output, 1, "first job"))
    with pytest.raises(og.OutputError, match="holds bathymetry"):
        output.publish(write_version(output, 2, "second job", "gravity"))
    assert output.find_latest() == first


@pytest.mark.parametrize("has_pointer", [False, True])
def test_newer_run_that_publishes_between_read_and_write_wins(s3, has_pointer):
    output = OutputStore(StoragePath(f"{BUCKET}/race-{has_pointer}"))
    first, older, newer = (write_version(output, second, f"job {second}") for second in range(3))
    if has_pointer:
        output.publish(first)
    pending = [newer]

    def publish_newer_first(method, path):
        if method == "PUT" and path.endswith("latest.json") and pending:
            output.publish(pending.pop())

    s3.get_fault = publish_newer_first
    with pytest.raises(og.OutputError, match="Another run"):
        output.publish(older)
    assert output.find_latest() == newer


def test_publish_survives_lost_response(s3):
    output = OutputStore(StoragePath(f"{BUCKET}/lost-response"))
    version = write_version(output, 1, "job")
    faults = iter(["lost response"])
    s3.get_fault = lambda method, path: next(faults, None) if method == "PUT" else None
    assert output.publish(version) == output.find_latest() == version


def test_remove_deletes_measurements_and_sources(output):
    version = write_version(output, 1, "job")
    for file in (version.measurements / "part", version.sources, version.directory / "notes.txt"):
        file.write_bytes(b"data")
    version.remove()
    assert list(version.directory.list_files()) == ["notes.txt"]
