"""The sample store."""

import numpy as np
import pytest

from oceangrid.methods.training import dataset
from oceangrid.parallel.executor import DaskExecutor, Workspace
from oceangrid.storage.path import StoragePath


@pytest.mark.parametrize("sample_count", [1, 31, 32, 33, 1000])
@pytest.mark.parametrize("cache_bytes", [0, 10**9])
def test_epoch_yields_each_sample_once_in_seeded_order(
    sample_count, cache_bytes, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(dataset, "CHUNK_BYTES", 700)
    monkeypatch.setattr(dataset, "MAX_CACHE_BYTES", cache_bytes)
    rows, columns = np.random.default_rng(0).uniform(0, 3000, (2, sample_count))

    def gather(rows, columns):
        return np.stack([rows, columns], -1).astype("f4")[:, None, None]

    workspace = Workspace(DaskExecutor(client), StoragePath.from_path(tmp_path))
    with dataset.open_sample_store(workspace, gather, rows, columns, (1, 1, 2), "f4", 0) as stream:
        orders = []
        for epoch in (0, 1, 0):
            batches = list(stream.iterate_batches(32, [epoch]))
            assert {len(batch.ids) for batch in batches[:-1]} <= {32}
            patches, ids = map(np.concatenate, zip(*batches, strict=True))
            np.testing.assert_array_equal(patches, gather(rows[ids], columns[ids]))
            assert sorted(ids) == list(range(sample_count))
            orders.append(list(ids))
    assert orders[0] == orders[2]
    assert orders[0] != orders[1] or sample_count == 1
    assert not list(tmp_path.iterdir())
