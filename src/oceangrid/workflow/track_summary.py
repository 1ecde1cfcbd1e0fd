"""A summary of a model's stored points, for the report."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import pandas as pd

from oceangrid.numerics.grouping import group_by_key
from oceangrid.parallel.executor import Executor
from oceangrid.storage.partitions import Partition

_MAX_DRAWN_COUNT = 40_000  # points of each flag, on a map


@dataclass(frozen=True, eq=False)
class TrackSummary:
    """The `counts` of points by cruise and flag, and a subset of the points to be `drawn`."""

    counts: pd.DataFrame
    drawn: pd.DataFrame

    @classmethod
    def from_points(cls, points: pd.DataFrame, max_count: int) -> Self:
        """Summarise points, keeping at most `max_count` of each flag."""
        cruises, flags = pd.Categorical(points.cruise), pd.Categorical(points.flag)
        groups = group_by_key(flags.codes)
        counts = pd.DataFrame(
            (cruise, flags[rows[0]], count)
            for rows in groups
            for cruise, count in cruises.take(rows).value_counts().items()
            if count
        ).set_axis(["cruise", "flag", "points"], axis=1)
        rows = [row for group in groups for row in group[:: len(group) // max_count + 1]]
        drawn = points[["lon", "lat", "flag"]].take(rows)
        return cls(counts, drawn.astype({"flag": "str"}))


def _summarise_partition(max_count: int, partition: Partition) -> TrackSummary:
    names = ["cruise", "flag"]
    return TrackSummary.from_points(partition.read(["lon", "lat", *names], names), max_count)


def summarise_tracks(tracks: list[Partition], executor: Executor) -> TrackSummary | None:
    """Summarise stored points; None if there are none."""
    if not tracks:
        return None
    summarise = partial(_summarise_partition, -(-_MAX_DRAWN_COUNT // len(tracks)))
    summaries = executor.map_partitions(summarise, tracks, "Summarising tracks")
    return TrackSummary(
        pd.concat([summary.counts for summary in summaries]),
        pd.concat([summary.drawn for summary in summaries]),
    )
