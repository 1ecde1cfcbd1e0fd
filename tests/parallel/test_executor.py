"""Executors: results, retries and access to shared storage."""

import pytest
from servers import BUCKET, run_s3_server

import oceangrid as og
from oceangrid.parallel.executor import DaskExecutor, SerialExecutor, TaskFailure
from oceangrid.storage.path import StoragePath


def test_executors_return_results_in_order(client):
    for executor in (SerialExecutor(), DaskExecutor(client)):
        assert executor.map_items(abs, [-3, 2, -1], "Test") == [3, 2, 1]


def test_failing_task_is_reported_by_index(client):
    with pytest.raises(TaskFailure, match=r"block 1 keeps failing.*division by zero"):
        DaskExecutor(client).map_items(lambda value: 1 / value, [1, 0, 2], "Test")


def test_workers_that_cannot_find_output_are_refused(client, tmp_path):
    with pytest.raises(og.ResourceError, match="cannot reach"):
        DaskExecutor(client).validate_shared_storage(StoragePath.from_path(tmp_path / "absent"))


@pytest.mark.parametrize("denied_method", ["HEAD", "PUT"])
def test_workers_that_s3_denies_are_refused(client, denied_method):
    with run_s3_server() as s3:
        marker = StoragePath(f"{BUCKET}/access-{denied_method}/oceangrid.json")
        marker.write_bytes(b"{}")
        DaskExecutor(client).validate_shared_storage(marker)
        assert s3.files.find(marker.parent.url) == [marker.path]
        s3.get_fault = lambda method, path: 403 if method == denied_method else None
        with pytest.raises(og.ResourceError, match="1 of the cluster's workers cannot reach"):
            DaskExecutor(client).validate_shared_storage(marker)
