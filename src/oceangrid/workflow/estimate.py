"""Estimates of a job's duration, and of the bytes that it reads and writes."""

import timeit

import numpy as np

from oceangrid.grid.working_grid import build_working_spec
from oceangrid.ingestion.partitions import MAX_PARTITION_POINTS
from oceangrid.methods.base import CostEstimate
from oceangrid.tasks import CODE_ROLES
from oceangrid.workflow.coverage import MEASURED_RADIUS, JobCoverage
from oceangrid.workflow.plan import JobPlan

# Seconds on the machine of docs/performance.md. The first four are spent on the driver.
STARTUP_SECONDS = 3.0
TORCH_IMPORT_SECONDS = 1.5
SCORING_SECONDS = 1.2
SECONDS_PER_INGESTED_CELL = 1e-8
SECONDS_PER_CELL = 3.5e-8
SECONDS_PER_SEA_CELL = 3.5e-8
SECONDS_PER_POINT = 1.3e-6
REFERENCE_BENCHMARK_SECONDS = 0.040
# Stored bytes. Cells finer than the working grid are smooth, and compress better.
BYTES_PER_CELL = 2.6
BYTES_PER_SEA_CELL = 4.2
BYTES_PER_WORKING_CELL = 0.8
BYTES_PER_POINT = 35.0
BYTES_PER_INGESTED_CELL = 1.8
BYTES_PER_INGESTED_CODE = 0.1


def measure_cpu_time_ratio() -> float:
    """Return this machine's time for a NumPy benchmark, over that of the reference machine."""
    values = np.random.default_rng(0).random(2**18)

    def run_benchmark() -> None:
        np.fft.rfft(np.sin(values)[np.argsort(values, kind="stable")])

    return min(timeit.repeat(run_benchmark, number=1, repeat=7)) / REFERENCE_BENCHMARK_SECONDS


def _is_scored(plan: JobPlan) -> bool:
    return plan.recipe.validation.split != "none" and bool(plan.track_loader.files)


def _count_fits(plan: JobPlan) -> float:
    """Return the training cost in fits to all points. A fit for validation counts as 0.9."""
    validation = plan.recipe.validation
    needs_measurements = plan.method.needs_measurements(plan.recipe.task, plan.roles)
    # A real compilation with its TID grid is left to the prior.
    if plan.trained or ("tid" in plan.roles and not needs_measurements):
        return 0.0
    if not _is_scored(plan):
        return 1.0
    return 0.9 + (plan.method.refit if validation.refit is None else validation.refit)


def _estimate_tile_seconds(plan: JobPlan, cost: CostEstimate, coverage: JobCoverage) -> float:
    """Estimate the core-seconds of all tiles."""
    spacing = plan.spec.lat.step
    halo_factor = (1 + plan.method.get_halo_degrees(spacing) / spacing / plan.tile_size) ** 2
    working_fraction = build_working_spec(plan.spec).window.size / plan.spec.window.size
    sea_seconds = SECONDS_PER_SEA_CELL + cost.cell + halo_factor * working_fraction * cost.working
    seconds = SECONDS_PER_CELL + coverage.sea_fraction * sea_seconds
    measured = coverage.compute_near_fraction(MEASURED_RADIUS)
    seconds += halo_factor * measured * cost.measured
    seconds += coverage.compute_ship_fraction(MEASURED_RADIUS) * cost.kriged
    for radius, cell_seconds in cost.near:
        seconds += (coverage.compute_near_fraction(radius) - measured) * cell_seconds
    return plan.spec.window.size * seconds


def estimate_job_cost(plan: JobPlan, point_count: int, core_count: int) -> dict[str, int]:
    """Estimate "seconds", "read_bytes" and "written_bytes" on CPUs, if no tile is reused."""
    coverage = JobCoverage(plan)
    cell_count = plan.spec.window.size
    working_cell_count = build_working_spec(plan.spec).window.size
    ingested_count = plan.ingested_cell_count
    uses_cells = plan.method.uses_measurement_layer
    target_count = coverage.count_measured_cells() if uses_cells else point_count
    cost = plan.method.estimate_cost(plan.spec.lat.step, min(target_count, MAX_PARTITION_POINTS))

    tile_seconds = _estimate_tile_seconds(plan, cost, coverage)
    partition_count = 1 + 2 * point_count // MAX_PARTITION_POINTS
    seconds = (
        STARTUP_SECONDS
        + ingested_count * SECONDS_PER_INGESTED_CELL
        + (_count_fits(plan) > 0) * TORCH_IMPORT_SECONDS
        + _is_scored(plan) * SCORING_SECONDS
        + _count_fits(plan) * cost.fit
        + tile_seconds / min(core_count, plan.tile_count)
        + point_count * SECONDS_PER_POINT / min(core_count, partition_count)
    )
    ingested_bytes = sum(
        grid.window.size
        * (BYTES_PER_INGESTED_CODE if role in CODE_ROLES else BYTES_PER_INGESTED_CELL)
        for role, grid in plan.grids.items()
        if grid.window
    )
    sea_bytes = cell_count * BYTES_PER_SEA_CELL + working_cell_count * BYTES_PER_WORKING_CELL
    written_bytes = (
        cell_count * BYTES_PER_CELL
        + ingested_bytes
        + point_count * BYTES_PER_POINT
        + coverage.sea_fraction * sea_bytes
    )
    track_bytes = sum(file.path.size for file in plan.track_files if not file.path.is_directory())
    return {
        "seconds": round(seconds * measure_cpu_time_ratio()),
        "read_bytes": 4 * ingested_count + track_bytes,
        "written_bytes": int(written_bytes),
    }
