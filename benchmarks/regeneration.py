"""Adding one short cruise to a result of 100 tiles, and loopback S3 against a local disk."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import measure_seconds, print_machine, run_shell
from jobs import (
    FIXED_TILE_TOML,
    TRAINED_MODEL_TOML,
    train_model,
    write_recipe,
    write_short_cruise,
    write_tracks,
)

import oceangrid as og
from oceangrid.storage.integrity import Verification, find_version_faults
from oceangrid.storage.path import StoragePath
from oceangrid.storage.versions import find_version

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import run_s3_server

EXTRA_TOML = TRAINED_MODEL_TOML + FIXED_TILE_TOML
BOUNDS = [-175.0, -90.0, -65.0, 20.0]
S3_BOUNDS = [-140.0, -123.0, -30.0, -13.0]


def measure_run_seconds(recipe: Path) -> float:
    return measure_seconds(lambda: run_shell(f"oceangrid run {recipe.name}", recipe.parent))


def benchmark_added_cruise(directory: Path) -> None:
    """Time a full run, a run with no change, and a run with one more cruise."""
    recipe = directory / "incremental.toml"
    write_recipe(recipe, BOUNDS, "cruises-*.parquet", EXTRA_TOML)
    full_seconds = measure_run_seconds(recipe)
    unchanged_seconds = measure_run_seconds(recipe)
    write_short_cruise(directory / "cruises-new.parquet")
    update_seconds = measure_run_seconds(recipe)
    tile_counts = og.info(directory / recipe.stem)["tiles"]
    version = find_version(StoragePath(str(directory / recipe.stem)))
    verify_seconds = measure_seconds(lambda: find_version_faults(version, Verification.CHECKSUM))
    print(
        f"Full run {full_seconds:.1f} s; unchanged {unchanged_seconds:.1f} s; one more cruise "
        f"{update_seconds:.1f} s, with tiles {tile_counts}. Apart from {verify_seconds:.1f} s of "
        f"verification, the ratio is {(update_seconds - verify_seconds) / full_seconds:.3f}",
        flush=True,
    )


def benchmark_s3(directory: Path) -> None:
    """Time a run of 4 tiles on a local disk and on S3, and count the S3 requests."""
    recipe = directory / "small.toml"
    write_recipe(recipe, S3_BOUNDS, "cruises-old.parquet", EXTRA_TOML)
    local_seconds = measure_run_seconds(recipe)
    recipe.write_text(recipe.read_text().replace('"small"', '"s3://oceangrid/small"'))
    with run_s3_server() as s3:
        s3_seconds = measure_run_seconds(recipe)
    request_counts = Counter(request.method for request in s3.requests)
    print(
        f"4 tiles: local disk {local_seconds:.1f} s; loopback S3 {s3_seconds:.1f} s; "
        f"requests {dict(request_counts)}"
    )


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as scratch_directory:
        directory = Path(scratch_directory)
        train_model(directory)
        write_tracks(directory / "cruises-old.parquet", BOUNDS, 400_000)
        benchmark_added_cruise(directory)
        benchmark_s3(directory)


if __name__ == "__main__":
    main()
