"""Speed of reading MGD77T and finding crossovers against GMT, and its scaling with row count."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from harness import (
    generate_straight_tracks,
    get_data_directory,
    measure_seconds,
    print_comparison,
    print_machine,
    run_shell,
)

import oceangrid as og
from oceangrid.tracks.crossovers import find_crossovers
from oceangrid.tracks.geometry import list_track_geometries


def benchmark_reading(directory: Path) -> None:
    """Time MGD77T at two sizes, against `gmt mgd77list`."""
    header = (get_data_directory() / "formats" / "rc2107.h77t").read_text()
    rows = (get_data_directory() / "flemish_cap" / "ew0007.m77t").read_text().partition("\n")[2]
    durations = []
    for copy_count in (4, 40):
        path = directory / f"big{copy_count}.m77t"
        path.write_text(header + copy_count * rows)
        durations.append(measure_seconds(lambda path=path: og.read_tracks(path), 3))
    row_count = len(og.read_tracks(path))
    for output_format, option in (("text", ""), ("binary", "-bo")):
        command = f"gmt mgd77list {path.name} -Flon,lat,atime,depth,faa {option} > /dev/null"
        gmt_rate = row_count / measure_seconds(
            lambda command=command: run_shell(command, directory)
        )
        print_comparison(
            "MGD77T",
            row_count / durations[1],
            f"gmt mgd77list to {output_format}",
            gmt_rate,
            "rows/s",
        )
    duration = measure_seconds(
        lambda: run_shell(f"oceangrid info {path.name} --quantity gravity", directory)
    )
    print(f"{row_count:,} rows through `oceangrid info`, start-up included: {duration:.2f} s")
    print(f"Ten times the rows take {durations[1] / durations[0]:.1f} times as long to read")


def benchmark_crossovers(directory: Path) -> None:
    """Time the crossover search, reading included, against `gmt x2sys_cross`."""
    sources = (get_data_directory() / "indian_ocean/tracks").iterdir()
    paths = [Path(shutil.copy(source, directory)) for source in sources]

    def count_crossovers() -> int:
        tracks = og.read_tracks(paths, "gravity")
        return len(find_crossovers(list_track_geometries(tracks, "cruise")))

    duration = measure_seconds(count_crossovers, 2)
    names = " ".join(path.name for path in paths)
    run_shell("X2SYS_HOME=. gmt x2sys_init T -Dgeoz -Exyz -Gd -R0/180/-80/80 -Ndk -Wd15", directory)
    command = f"X2SYS_HOME=. gmt x2sys_cross -TT {names} > crossovers.txt"
    gmt_duration = measure_seconds(lambda: run_shell(command, directory))
    gmt_lines = (directory / "crossovers.txt").read_text().splitlines()
    gmt_count = sum(line[0] not in "#>" for line in gmt_lines)
    print(
        f"Crossovers, reading included: {count_crossovers():,} in {duration:.2f} s; "
        f"gmt x2sys_cross: {gmt_count:,} in {gmt_duration:.1f} s; {gmt_duration / duration:.0f}×"
    )


def benchmark_qc_scaling() -> None:
    """Time quality control on ten times the area, at the same track density."""
    row_durations = []
    for width in (20, 20, 200):  # the first run compiles the kernels
        tracks = generate_straight_tracks([0, width, -30, 30], 15_000 * width)
        tracks = tracks.assign(gravity=30 * np.sin(3 * tracks.lon) * np.cos(2 * tracks.lat))
        row_durations.append(measure_seconds(lambda tracks=tracks: og.qc(tracks)) / len(tracks))
    ratio = 10 * row_durations[2] / row_durations[1]
    print(f"qc of {len(tracks):,} rows takes {ratio:.1f} times that of a tenth")


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark_reading(Path(scratch))
        benchmark_qc_scaling()
        benchmark_crossovers(Path(scratch))
