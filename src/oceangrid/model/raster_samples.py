"""Bounded samples of gridded surveys and of the reference's measured cells, as rows of points.

Training and validation work on one table. Its column `origin` says where each row came from.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.model.partitions import Partition
from oceangrid.parallel.executor import Executor
from oceangrid.schema import QualityFlag
from oceangrid.tracks.measurements.records import SourceRecords
from oceangrid.tracks.measurements.reference_cells import ReferenceSource
from oceangrid.validation.scored_blocks import BLOCK_SIDE, count_scored_blocks
from oceangrid.validation.splits import subsample_spatial_blocks

MAX_SURVEY_ROW_COUNT = 600_000
MAX_REFERENCE_ROW_COUNT = 100_000
_MAX_SURVEY_PARTITION_COUNT = 8
_MAX_WINDOW_COUNT = 24
_MAX_PROBED_WINDOW_COUNT = 96


def _complete_rows(rows: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Add the columns that a screened point has."""
    return rows.assign(
        time=pd.Series(pd.NaT, rows.index, "datetime64[us, UTC]"),
        cruise=rows.track,
        flag=str(QualityFlag.ACCEPTED),
        origin=origin,
    )


def create_empty_sample() -> pd.DataFrame:
    """Create a sample without rows, for a job that needs no measurement."""
    rows = pd.DataFrame(columns=["lon", "lat", "value", "reference"], dtype=float)
    return _complete_rows(rows.assign(track=pd.Series(dtype="str")), "reference")


def sample_surveys(
    partitions: list[Partition], source_ids: Mapping[str, int], seed: int
) -> list[pd.DataFrame]:
    """Sample whole areas of the surveys' records."""
    names = {source_id: name for name, source_id in source_ids.items()}
    indices = np.random.default_rng(seed).permutation(len(partitions))[:_MAX_SURVEY_PARTITION_COUNT]
    samples = []
    for index in sorted(indices):
        records = partitions[index].read()
        max_count = MAX_SURVEY_ROW_COUNT // len(indices)
        records = records[subsample_spatial_blocks(records, max_count, seed)]
        rows = records[["lon", "lat", "value", "scatter", "count", "priority"]].assign(
            track=records.source_id.map(names).astype("str"), uncertainty=np.sqrt(records.variance)
        )
        samples.append(_complete_rows(rows.astype({"value": float}), "survey"))
    return samples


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


def sample_reference_cells(
    source: ReferenceSource, spec: GridSpec, executor: Executor, seed: int, is_for_training: bool
) -> list[pd.DataFrame]:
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
    count = _MAX_WINDOW_COUNT if is_for_training else count_scored_blocks(len(windows))
    for start in range(0, len(order), count):
        batch = [windows[index] for index in order[start : start + count]]
        tables += filter(len, executor.map_partitions(read, batch, "Sampling measured cells"))
        if 2 * len(tables) > count:
            break
    if not tables:
        return []
    rows = pd.concat(tables, ignore_index=True)
    rows = rows.sample(min(len(rows), MAX_REFERENCE_ROW_COUNT), random_state=seed).sort_index()
    return [_complete_rows(rows.assign(track="reference"), "reference")]


def list_reference_points(
    source: ReferenceSource, spec: GridSpec, executor: Executor
) -> pd.DataFrame:
    """List the measured cells of the whole region, on a grid of at most 4 million cells."""
    coarse = spec.coarsen(math.ceil(math.sqrt(spec.window.size / 4e6)))
    windows = list(coarse.window.split(BLOCK_SIDE, BLOCK_SIDE))
    read = partial(_read_measured_cells, source, coarse)
    return pd.concat(executor.map_partitions(read, windows, "Reading measured cells"))
