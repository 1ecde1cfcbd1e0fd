"""Lazy arrays of independent tiles."""

from oceangrid.parallel.tile_map import build_tile_array


def test_global_graph_has_one_task_per_tile():
    array = build_tile_array(print, (2, 43_200, 86_400), 2048, "float32", "globe")
    assert len(array.dask) == 22 * 43 + 1
