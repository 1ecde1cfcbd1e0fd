"""Executors, the Dask cluster, the tile writer and overviews."""
