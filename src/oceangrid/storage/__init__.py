"""Paths and URLs, Zarr and Parquet files, the grid cache and versioned outputs."""
