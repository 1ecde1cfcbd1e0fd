"""Shard encoding, and reading Zarr groups."""

import numpy as np
import pytest
import zarr
from servers import BUCKET, SECRET, run_static_server
from support import evaluate_test_field, make_grid

import oceangrid as og
from oceangrid.storage import zarr_arrays
from oceangrid.storage.path import StoragePath
from oceangrid.storage.zarr_arrays import create_array, encode_shard

GRID = make_grid(evaluate_test_field, np.arange(10, 20, 0.25), np.arange(-5, 5, 0.25))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "uint32"])
@pytest.mark.parametrize("shape", [(96, 96), (33, 70), (1, 1)])
def test_partly_constant_shard_matches_zarr(shape, dtype, tmp_path):
    values = np.zeros(shape, dtype)
    values[5:9, 40:45] = 7
    values[32:, :32] = np.nan if dtype == "float32" else 1
    sizes = dict(zip(("lat", "lon"), shape, strict=True))
    create_array(StoragePath.from_path(tmp_path), "z", sizes, dtype, (32, 32), (96, 96))
    array = zarr.open_array(tmp_path / "z").with_config({"write_empty_chunks": True})
    array[:] = values
    shard = tmp_path / "z/c/0/0"
    expected_size = shard.stat().st_size
    shard.write_bytes(encode_shard(values, 96, 32))
    assert shard.stat().st_size == expected_size
    np.testing.assert_array_equal(array[:], values, strict=True)


def test_constant_chunks_are_compressed_once(monkeypatch):
    encoded_shapes = []

    class RecordingBlosc(zarr_arrays.Blosc):
        def encode(self, buffer):
            encoded_shapes.append(buffer.shape)
            return super().encode(buffer)

    monkeypatch.setattr(zarr_arrays, "Blosc", RecordingBlosc)
    values = np.zeros((256, 256), "uint32")
    values[100, 100] = 3
    encode_shard(values, 256, 32)
    assert encoded_shapes == [(32, 32)] * 2


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("has_index_pages", [True, False])
def test_zarr_is_read_from_static_host(tmp_path, zarr_format, has_index_pages):
    """A host without index pages needs consolidated metadata, and here also a token."""
    encoding = {"chunks": (8, 8)} | ({"shards": (16, 16)} if zarr_format == 3 else {})
    GRID.to_dataset().to_zarr(
        tmp_path / "grid",
        zarr_format=zarr_format,
        consolidated=not has_index_pages,
        encoding={"z": encoding},
    )

    def deny_all_but_files(method, path):
        name, _, query = path.partition("?")
        return None if query == f"token={SECRET}" and (tmp_path / name[1:]).is_file() else 403

    with run_static_server(tmp_path) as server:
        url = f"{server.url}/grid"
        if not has_index_pages:
            server.get_fault = deny_all_but_files
            url += f"?token={SECRET}"
        np.testing.assert_allclose(og.read_grid(url), GRID, rtol=1e-6)
        store = StoragePath(url).open_zarr_store(read_only=True)
        array = zarr.open_array(store, path="z", mode="r", zarr_format=zarr_format)
        np.testing.assert_array_equal(array[9:20, 3:12], GRID[9:20, 3:12])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_is_read_without_s3_list_permission(s3, tmp_path):
    GRID.to_dataset().to_zarr(tmp_path / "grid.zarr", consolidated=True)
    s3.files.put(str(tmp_path / "grid.zarr"), "oceangrid/grid.zarr", recursive=True)
    keys = {f"/{key}" for key in s3.files.find("oceangrid/grid.zarr")}
    s3.get_fault = lambda method, path: None if path in keys else 403
    np.testing.assert_allclose(og.read_grid(f"{BUCKET}/grid.zarr"), GRID, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_omitted_chunks_of_an_xarray_copy_are_empty(tmp_path):
    masked = GRID.where(GRID.lat > 0)
    dataset = masked.to_dataset().assign_attrs(source="oceangrid 0.1")
    dataset.to_zarr(tmp_path / "copy.zarr", encoding={"z": {"chunks": (8, 8)}})
    assert not (tmp_path / "copy.zarr/z/c/0/0").exists()
    np.testing.assert_allclose(og.read_grid(tmp_path / "copy.zarr"), masked, rtol=1e-6)
