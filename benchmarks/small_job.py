"""A 2° × 2° job at 15″ from the shell, with training, validation and the report.

    python benchmarks/small_job.py [OTHER_EXECUTABLE]

The argument is the `oceangrid` command of another version, to compare with. Each command first
runs untimed, which compiles its kernels.
"""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from harness import get_data_directory, measure_command, print_machine
from jobs import write_recipe

BOUNDS = [143.0, 145.0, 24.0, 26.0]
_TIMED_RUN_COUNT = 2


def measure_job_seconds(executable: str, directory: Path) -> float:
    """Return the shortest time of `executable` for job.toml, from an empty output."""
    durations = []
    for _ in range(1 + _TIMED_RUN_COUNT):
        shutil.rmtree(directory / "job", ignore_errors=True)
        usage = measure_command(f"{shlex.quote(executable)} run job.toml", directory)
        durations.append(usage.seconds)
    print(f"{executable}: {min(durations[1:]):.1f} s", flush=True)
    return min(durations[1:])


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as scratch_directory:
        directory = Path(scratch_directory)
        soundings = get_data_directory() / "izu_bonin" / "control.txt"
        write_recipe(directory / "job.toml", BOUNDS, soundings)
        seconds = measure_job_seconds("oceangrid", directory)
        for executable in sys.argv[1:]:
            print(f"{measure_job_seconds(executable, directory) / seconds:.2f}× its rate")


if __name__ == "__main__":
    main()
