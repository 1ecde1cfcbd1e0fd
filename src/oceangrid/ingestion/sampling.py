"""A bounded sample of the accepted points and the reference's measured cells, as one table.

Training and validation work on it. Its column `origin` is "track" or "reference".
"""

import math
from functools import partial

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.ingestion import partitions
from oceangrid.ingestion.batch import PointBatch
from oceangrid.ingestion.levelling import LEVELLED_PART_COLUMNS, apply_source_decisions
from oceangrid.ingestion.state import IngestionState
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import KM_PER_DEGREE
from oceangrid.parallel.executor import Executor
from oceangrid.progress import log
from oceangrid.schema import QualityFlag
from oceangrid.tracks.measurements.records import SourceRecords
from oceangrid.tracks.measurements.reference_cells import ReferenceSource
from oceangrid.validation.sample_blocks import (
    BLOCK_SIDE,
    SampleBlocks,
    choose_sample_blocks,
    count_scored_blocks,
)

MAX_REFERENCE_ROW_COUNT = 100_000
_TRAINING_FRACTION = 0.4  # of a partition's size, for a job of several
_SCORING_FRACTION = 0.2
_MAX_UNTHINNED_COUNT = 100_000
_POINTS_PER_CELL = 4  # to which the swaths of a larger job are thinned
_MAX_WINDOW_COUNT = 24
_MAX_PROBED_WINDOW_COUNT = 96


def choose_sample(state: IngestionState) -> SampleBlocks | None:
    """Set the `sample_fraction` of each part, and return the blocks to sample; None for all."""
    job = state.job
    parts = state.parts
    spec = job.inputs.spec
    cell_km = spec.lat.step * KM_PER_DEGREE
    fractions = (_POINTS_PER_CELL * (parts.spacing_km / cell_km) ** 2).clip(1e-6, 1).fillna(1)
    is_thinned = parts.is_swath & (state.point_count > _MAX_UNTHINNED_COUNT)
    parts["sample_fraction"] = fractions.where(is_thinned, 1.0) * (job.sample_seed is not None)
    probe = state.probe
    weights = probe.expand((parts.probe_weight * parts.sample_fraction * ~parts.is_excluded).values)
    max_count = partitions.MAX_PARTITION_POINTS
    if len(state.boxes) > 1:
        max_count = round(
            max_count * (_TRAINING_FRACTION if job.is_training else _SCORING_FRACTION)
        )
    positions = np.array([probe.lon, probe.lat, weights * (1 - 1e-9)])[:, weights > 0]
    blocks = choose_sample_blocks(positions, spec, job.sample_seed or 0, max_count, job.is_training)
    if blocks and len(state.boxes) == 1:
        is_chosen = blocks.contains(probe.lon, probe.lat)
        if len(set(probe.expand("track_code")[is_chosen])) < min(2, parts.track.nunique()):
            return None  # a split by cruises needs two
    return blocks


def select_sample(points: PointBatch, is_used: Array, blocks: SampleBlocks | None) -> PointBatch:
    """Select the sampled points of a partition, among those that `is_used` masks."""
    rows = np.flatnonzero(is_used & blocks.contains(points.lon, points.lat) if blocks else is_used)
    # An additive recurrence thins evenly, and does not depend on the partitions.
    draws = points.number[rows] * ((math.sqrt(5) - 1) / 2) % 1
    return points[rows[draws < points.expand("sample_fraction")[rows]]]


def build_sample_table(state: IngestionState, includes_reference: bool) -> pd.DataFrame:
    """Tabulate the sample of the accepted points, and with `includes_reference` measured cells."""
    job = state.job
    inputs = job.inputs
    points = apply_source_decisions(state.sample, inputs.task)
    table = points[points.is_accepted].to_table(*LEVELLED_PART_COLUMNS).sort_index()
    table = table.astype(dict.fromkeys(["cruise", "track", "digest", "flag"], "str"))
    table = table.astype({"reference": float}).drop(columns="correction").assign(origin="track")
    if state.sample_blocks and job.is_training:
        log.info("The model is fitted to a sample of %s points", f"{len(table):,}")
    if not (includes_reference and (source := inputs.reference_source)):
        return table
    seed = job.sample_seed or 0
    cells = _sample_reference_cells(source, inputs.spec, job.executor, seed, job.is_training)
    cells = cells.assign(
        reference=source.reference.sample(cells.lon.to_numpy(), cells.lat.to_numpy(), filled=True),
        time=pd.Series(pd.NaT, cells.index, table.time.dtype),
        flag=str(QualityFlag.ACCEPTED),
        is_swath=True,
        **dict.fromkeys(["cruise", "track", "origin"], "reference"),
    )
    cells.index = pd.RangeIndex(-len(cells), 0)  # the labels of ship points are not negative
    return pd.concat([cells, table]) if len(cells) else table


def _read_measured_cells(source: ReferenceSource, spec: GridSpec, window: Window) -> pd.DataFrame:
    cells = source.read(spec, window, SourceRecords.concatenate([]))
    is_direct = cells.count > 0
    return pd.DataFrame(
        {
            "lon": spec.lon.to_degrees(cells.column[is_direct]),
            "lat": spec.lat.to_degrees(cells.row[is_direct]),
            "value": cells.value[is_direct].astype(float),
        }
    )


def _sample_reference_cells(
    source: ReferenceSource, spec: GridSpec, executor: Executor, seed: int, is_training: bool
) -> pd.DataFrame:
    """Sample the measured cells in some windows of the region.

    The rows only locate training windows and serve as scored points: the measurement layer reads
    the cells from the grids. So they can be thinned. A sample that only scores a trained model
    takes fewer windows.
    """
    spec = spec.coarsen(max(round(source.reference.spec.lat.step / spec.lat.step), 1))
    windows = list(spec.window.split(BLOCK_SIDE, BLOCK_SIDE))
    order = np.random.default_rng(seed).permutation(len(windows))[:_MAX_PROBED_WINDOW_COUNT]
    read = partial(_read_measured_cells, source, spec)
    tables: list[pd.DataFrame] = []
    count = _MAX_WINDOW_COUNT if is_training else count_scored_blocks(len(windows))
    for start in range(0, len(order), count):
        batch = [windows[index] for index in order[start : start + count]]
        tables += filter(len, executor.map_partitions(read, batch, "Sampling measured cells"))
        if 2 * len(tables) > count:
            break
    rows = pd.concat(tables or [pd.DataFrame(columns=["lon", "lat", "value"], dtype=float)])
    rows = rows.reset_index(drop=True)
    return rows.sample(min(len(rows), MAX_REFERENCE_ROW_COUNT), random_state=seed).sort_index()


def list_reference_points(
    source: ReferenceSource, spec: GridSpec, executor: Executor
) -> pd.DataFrame:
    """List the measured cells of the whole region, on a grid of at most 4 million cells."""
    coarse = spec.coarsen(math.ceil(math.sqrt(spec.window.size / 4e6)))
    windows = list(coarse.window.split(BLOCK_SIDE, BLOCK_SIDE))
    read = partial(_read_measured_cells, source, coarse)
    return pd.concat(executor.map_partitions(read, windows, "Reading measured cells"))
