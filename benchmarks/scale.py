"""How time and memory scale, on the real global grids with simulated tracks.

python benchmarks/scale.py [region] [soundings] [ingest] [gmt] [globe]
"""

from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
from harness import (
    measure_command,
    measure_densenet_rate,
    measure_seconds,
    print_comparison,
    print_memory_per_process,
    run_benchmarks,
    run_shell,
)
from jobs import (
    FIXED_TILE_TOML,
    get_grid_path,
    measure_run_rate,
    train_model,
    write_recipe,
    write_short_cruise,
    write_tracks,
    write_trained_job,
)

import oceangrid as og


def benchmark_region_size(directory: Path) -> None:
    """Compare regions whose areas differ tenfold, with tiles of the same size."""
    train_model(directory)
    for name, east in (("small", -162.0), ("large", 0.0)):
        write_trained_job(directory, name, [-180.0, east, -60.0, -17.0], FIXED_TILE_TOML)
        measure_run_rate(directory, name)
        print_memory_per_process(directory, name)


def benchmark_sounding_count(directory: Path) -> None:
    """Compare sounding counts that differ tenfold, at 1′ with training and validation."""
    # The narrow region clips more of each track, so its files start with more points.
    cases = (("small", -171.0, 11, 745_000), ("large", -90.0, 110, 530_000))
    for name, east, file_count, points_per_file in cases:
        bounds = [-180.0, east, -55.0, 15.0]
        track_directory = directory / f"{name}-tracks"
        track_directory.mkdir()
        for index in range(file_count):
            write_tracks(track_directory / f"{index}-.parquet", bounds, points_per_file, index)
        write_recipe(directory / f"{name}.toml", bounds, track_directory, spacing="1m")
        measure_run_rate(directory, name)
        print(f"{len(og.info(directory / name)['cruises']):,} cruises")
        if name == "small":
            print_memory_per_process(directory, name)


def benchmark_ingest(directory: Path) -> None:
    """Ingest a file of GEBCO's size and layout: 43,200 × 86,400 int16, contiguous, uncompressed."""
    coarse_values = og.read_grid(get_grid_path("reference")).values[:1800].astype("i2")
    noise = np.random.default_rng(0).integers(-20, 20, (24, 86_400), "i2")
    with h5netcdf.File(directory / "gebco.nc", "w") as file:
        sizes = {"lat": 43_200, "lon": 86_400}
        file.dimensions = sizes
        for name, size in sizes.items():
            file.create_variable(name, (name,), data=(np.arange(size) - size / 2 + 0.5) / 240)
        elevation = file.create_variable("elevation", ("lat", "lon"), "i2")
        for index, row in enumerate(coarse_values):
            elevation[24 * index : 24 * (index + 1)] = row.repeat(24) + noise
    usage = measure_command("oceangrid ingest gebco.nc gebco.zarr", directory)
    print(
        f"Ingest of 3.7 billion cells: {usage.seconds:.0f} s, {usage.peak_gibibytes:.2f} GiB",
        flush=True,
    )


def benchmark_gmt(directory: Path) -> None:
    """Compare a whole run, with training and validation, with remove-restore in GMT."""
    bounds = [-150.0, -120.0, -40.0, -10.0]
    write_tracks(directory / "tracks.parquet", bounds, 150_000)
    write_recipe(directory / "job.toml", bounds, "tracks.parquet")
    rate = measure_run_rate(directory, "job")
    points = pd.read_parquet(directory / "tracks.parquet")[["lon", "lat", "elevation"]]
    points.to_numpy().tofile(directory / "points.bin")
    reference = get_grid_path("reference")
    grid_options = "-R{}/{}/{}/{} -I15s".format(*bounds)
    commands = [
        f"gmt grdtrack points.bin -bi3d -bo4d -fg -G{reference} > sampled.bin",
        "gmt math -bi4d sampled.bin -C2 3 COL SUB -bo4d = residuals.bin",
        f"gmt blockmedian residuals.bin -bi4d -i0:2 -bo3d {grid_options} > medians.bin",
        f"gmt surface medians.bin -bi3d {grid_options} -T0.35 -Gresidual.nc",
        f"gmt grdsample {reference} -fg {grid_options} -rg -Greference.nc",
        "gmt grdmath residual.nc reference.nc ADD = restored.nc",
    ]
    gmt_rate = 7200**2 / measure_seconds(lambda: run_shell(" && ".join(commands), directory))
    print_comparison("oceangrid run", rate, "GMT remove-restore", gmt_rate, "cells/s")


def benchmark_globe(directory: Path) -> None:
    """Time the whole globe at 15″, its verification, and the addition of one cruise."""
    train_model(directory)
    write_trained_job(directory, "globe", [-180.0, 180.0, -90.0, 90.0])
    rate = measure_run_rate(directory, "globe")
    print_comparison("The globe", rate, "the DenseNet rate", measure_densenet_rate(), "cells/s")
    print(f"verify: {measure_command('oceangrid verify globe', directory).seconds:.0f} s")
    write_short_cruise(directory / "new.parquet")
    recipe = directory / "globe.toml"
    recipe.write_text(
        recipe.read_text().replace('"globe.parquet"', '["globe.parquet", "new.parquet"]')
    )
    usage = measure_command("oceangrid run globe.toml", directory)
    manifest = og.info(directory / "globe")
    report = directory / "globe" / "versions" / manifest["version"] / "report.html"
    print(
        f"One more cruise: {usage.seconds:.0f} s, tiles {manifest['tiles']}; "
        f"the report has {report.stat().st_size:,} bytes"
    )


BENCHMARKS = {
    "region": benchmark_region_size,
    "soundings": benchmark_sounding_count,
    "ingest": benchmark_ingest,
    "gmt": benchmark_gmt,
    "globe": benchmark_globe,
}


if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)
